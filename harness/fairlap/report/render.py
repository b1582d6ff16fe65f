"""Writes sections as Markdown and HTML."""

import base64
import re
from collections.abc import Iterable
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from fairlap.common.output import write_whole
from fairlap.report.blocks import Block, Figure, Section
from fairlap.report.ownership import PAGES, SIGNATURE, own_figures, refuse_foreign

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
_TEMPLATES.filters |= {
    "markdown": _escape_markdown,
    "base64": lambda data: base64.b64encode(data).decode(),
    "anchor": lambda title: re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-"),  # as GitHub
    "kind": lambda block: type(block).__name__,
}


def to_comment(section: Section) -> str:
    """Markdown for a pull request or a job summary."""
    return _TEMPLATES.get_template("comment.md").render(section=section)


def to_markdown(blocks: Iterable[Block]) -> str:
    """Markdown to paste into another page."""
    return _TEMPLATES.get_template("blocks.md").render(section=Section("", list(blocks))).lstrip()


def write_pages(title: str, sections: Iterable[Section], folder: Path) -> list[Path]:
    """Returns the pages. index.html holds its own figures, and report.md links to the files."""
    refuse_foreign(folder)  # before the slow part, which is drawing
    content = list(sections)
    figures = {
        folder / f"{block.stem}.{suffix}": data
        for section in content
        for block in section.blocks
        if isinstance(block, Figure)
        for suffix, data in (("svg", block.svg), ("png", block.png))
    }
    refuse_foreign(folder, figures)
    pages = {
        folder / name: _TEMPLATES.get_template(name).render(
            title=title, sections=content, signature=SIGNATURE
        )
        for name in PAGES
    }
    stale = own_figures(folder) - figures.keys()
    # The pages go first. They are the record of which figures are fairlap's.
    write_whole({**pages, **figures})
    for path in stale:
        path.unlink(missing_ok=True)
    return list(pages)
