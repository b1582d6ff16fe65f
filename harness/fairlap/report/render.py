"""Writes sections as Markdown and HTML."""

import base64
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from fairlap.common.output import write_whole
from fairlap.report.blocks import Block, Figure, Page, Section
from fairlap.report.ownership import FIRST_PAGE, SIGNATURE, own_files, refuse_foreign

# Underscores inside a word are not markup, so they stay. URLs are escaped, or GitHub links them.
_MARKUP = re.compile(
    r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|:(?=//)|(?<=www)\.", re.IGNORECASE
)
_MENTION_OR_EMOJI = re.compile(r"@(?=\w)|:(?=[a-z]\w*:)")  # a backslash does not stop these
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?=\s|$)")


def _escape_markdown(text: str) -> str:
    escaped = _LIST_NUMBER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", " ".join(text.split())))
    return _MENTION_OR_EMOJI.sub(r"\g<0><!-- -->", escaped)


_TEMPLATES = Environment(
    loader=PackageLoader("fairlap.report"),
    autoescape=select_autoescape(["html"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.globals["is_subpage"] = False
_TEMPLATES.filters |= {
    "markdown": _escape_markdown,
    "base64": lambda data: base64.b64encode(data).decode(),
    "address": lambda target, suffix: target if target.startswith("https:") else target + suffix,
    "kind": lambda block: type(block).__name__,
}


def to_comment(section: Section) -> str:
    """Markdown for a pull request or a job summary."""
    return _TEMPLATES.get_template("comment.md").render(section=section)


def to_markdown(blocks: Iterable[Block]) -> str:
    """Markdown to paste into another page."""
    return _TEMPLATES.get_template("blocks.md").render(section=Section("", list(blocks))).lstrip()


def write_pages(
    title: str, sections: Iterable[Section], folder: Path, others: Sequence[Page] = ()
) -> list[Path]:
    """Returns the first page's files. HTML holds its own figures, and Markdown links to them."""
    refuse_foreign(folder)  # before `sections` draws anything
    pages = [Page("", title, list(sections)), *others]
    figures = {
        folder / f"{block.stem}.{suffix}": data
        for page in pages
        for section in page.sections
        for block in section.blocks
        if isinstance(block, Figure)
        for suffix, data in (("svg", block.svg), ("png", block.png))
    }
    texts = {
        folder / (page.stem + suffix if page.stem else name): _TEMPLATES.get_template(name).render(
            title=page.title, sections=page.sections, is_subpage=page.stem, signature=SIGNATURE
        )
        for page in pages
        for suffix, name in FIRST_PAGE.items()
    }
    refuse_foreign(folder, [*texts, *figures])
    stale = own_files(folder).difference(texts, figures)
    # The pages go first. They are the record of which figures are fairlap's.
    write_whole({**texts, **figures})
    for path in stale:
        path.unlink(missing_ok=True)
    return [folder / name for name in FIRST_PAGE.values()]
