"""Writes sections as Markdown and HTML."""

import base64
import re
from collections.abc import Iterable
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from fairlap.report.blocks import Figure, Section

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
    "kind": lambda block: type(block).__name__,
}


def to_comment(section: Section) -> str:
    """Markdown for a pull request or a job summary."""
    return _TEMPLATES.get_template("comment.md").render(section=section)


def write_pages(title: str, sections: Iterable[Section], folder: Path) -> list[Path]:
    """Returns the pages. index.html holds its own figures, and report.md links to the files."""
    content = list(sections)
    (folder / "figures").mkdir(parents=True, exist_ok=True)
    for block in (block for section in content for block in section.blocks):
        if isinstance(block, Figure):
            (folder / f"{block.stem}.svg").write_bytes(block.svg)
            (folder / f"{block.stem}.png").write_bytes(block.png)
    pages = [folder / "report.md", folder / "index.html"]
    for page in pages:
        text = _TEMPLATES.get_template(page.name).render(title=title, sections=content)
        page.write_text(text, encoding="utf-8")
    return pages
