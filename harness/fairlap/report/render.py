"""Sections -> files."""

import base64
import re
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from fairlap.report.blocks import Figure
from fairlap.report.sections import hardware, sections
from fairlap.results.records import Run

# An underscore inside a word is no markup, and names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?=\s|$)")


def write_report(run: Run, folder: Path) -> list[Path]:
    """Returns the pages. index.html holds its own figures, and report.md links to the files."""
    content = list(sections(run))
    (folder / "figures").mkdir(parents=True, exist_ok=True)
    for block in (block for section in content for block in section.blocks):
        if isinstance(block, Figure):
            (folder / block.file).write_bytes(block.svg)

    templates = Environment(
        loader=PackageLoader("fairlap.report"),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {
        "markdown": _escape_markdown,
        "base64": lambda data: base64.b64encode(data).decode(),
        "kind": lambda block: type(block).__name__,
    }
    pages = [folder / "report.md", folder / "index.html"]
    for page in pages:
        text = templates.get_template(page.name).render(hardware=hardware(run), sections=content)
        page.write_text(text, encoding="utf-8")
    return pages


def _escape_markdown(text: str) -> str:
    return _LIST_NUMBER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", " ".join(text.split())))
