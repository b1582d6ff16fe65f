"""Tells fairlap's files in a report's folder from the user's own, which it never replaces."""

import re
from collections.abc import Iterable
from pathlib import Path

from fairlap.errors import FairlapError

PAGES = ("report.md", "index.html")
SIGNATURE = "Written by fairlap, which replaces this file."
_OURS = re.compile(rf"(<!doctype html>\n)?<!-- {SIGNATURE} -->\n")
_FIGURE_LINK = re.compile(r"\]\((figures/[\w.-]+)\.svg\)$", re.MULTILINE)


def refuse_foreign(folder: Path, figures: Iterable[Path] = ()) -> None:
    """Refuses a folder in which writing the pages and `figures` would replace a user's file."""
    if folder.is_file():
        raise FairlapError(f"--out {folder} is a file. Give a folder.")
    pages = (folder / name for name in PAGES if (folder / name).exists())
    foreign = [page for page in pages if (text := _text(page)) and not _OURS.match(text)]
    own = own_figures(folder)
    foreign += [path for path in figures if path.exists() and path not in own]
    if foreign:
        raise FairlapError(
            f"{foreign[0]} is not part of a report that fairlap wrote, so it is not replaced. "
            "Move it, or give another --out."
        )


def own_figures(folder: Path) -> set[Path]:
    """The files of the figures that the folder's report.md shows."""
    page = folder / PAGES[0]
    stems = _FIGURE_LINK.findall(_text(page)) if page.is_file() else []
    return {folder / f"{stem}.{suffix}" for stem in stems for suffix in ("svg", "png")}


def _text(page: Path) -> str:
    return page.read_text(encoding="utf-8", errors="replace")
