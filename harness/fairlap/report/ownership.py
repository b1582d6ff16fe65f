"""Tells fairlap's files in a report's folder from the user's own, which it never replaces."""

import re
from collections.abc import Iterable
from pathlib import Path

from fairlap.errors import FairlapError

FIRST_PAGE = {".md": "report.md", ".html": "index.html"}
DETAILS, EXPERIMENTS = "details/", "experiments/"  # the folders of the other pages
SIGNATURE = "Written by fairlap, which replaces this file."
_OURS = re.compile(rf"(<!doctype html>\n)?<!-- {SIGNATURE} -->\n")
_FIGURE_LINK = re.compile(r"\]\((?:\.\./)?(figures/[\w.-]+)\.svg\)$", re.MULTILINE)


def safe_stem(*parts: str) -> str:
    """Safe as a path and as a link, and different for different names."""
    return ".".join(re.sub(r"\W", _hexadecimal, part, flags=re.ASCII) for part in parts)


def refuse_foreign(folder: Path, others: Iterable[Path] = ()) -> None:
    """Refuses a folder in which writing the first page and `others` would replace a user's file."""
    if folder.is_file():
        raise FairlapError(f"--out {folder} is a file. Give a folder.")
    own = own_files(folder)
    for path in (*(folder / name for name in FIRST_PAGE.values()), *others):
        is_empty_page = path.suffix in FIRST_PAGE and path.is_file() and not path.stat().st_size
        if path.exists() and path not in own and not is_empty_page:
            raise FairlapError(
                f"{path} is not part of a report that fairlap wrote, so it is not replaced. "
                "Move it, or give another --out."
            )


def own_files(folder: Path) -> set[Path]:
    """The pages that carry our signature, and the figures that those show."""
    pages = [folder / name for name in FIRST_PAGE.values()]
    pages += [path for part in (DETAILS, EXPERIMENTS) for path in folder.glob(f"{part}*")]
    own = set()
    for page in pages:
        if page.suffix in FIRST_PAGE and page.is_file():
            text = page.read_text(encoding="utf-8", errors="replace")
            if _OURS.match(text):
                stems = _FIGURE_LINK.findall(text)
                own |= {
                    page,
                    *(folder / f"{one}.{kind}" for one in stems for kind in ("svg", "png")),
                }
    return own


def _hexadecimal(character: re.Match[str]) -> str:
    return f"-{ord(character[0]):x}-"
