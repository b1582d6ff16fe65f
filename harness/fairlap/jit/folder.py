"""The cache's folder, and the one-line notes that are kept in it."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path


def cache_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("FAIRLAP_CACHE") or user_cache / "fairlap").absolute()


def read_note(name: str) -> str | None:
    try:
        return (cache_folder() / "notes" / name).read_text(encoding="ascii", errors="replace")
    except OSError:
        return None


def write_note(name: str, text: str) -> None:
    """Does nothing in a cache that is read-only."""
    if read_note(name) == text:
        return
    notes = cache_folder() / "notes"
    with suppress(OSError):
        notes.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=notes) as staging:
            Path(staging, name).write_text(text, encoding="ascii")
            Path(staging, name).replace(notes / name)
