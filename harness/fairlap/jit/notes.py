"""The one-line notes that are kept in the build cache."""

import tempfile
from contextlib import suppress
from pathlib import Path

from fairlap.common.paths import cache_folder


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
