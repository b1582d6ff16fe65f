"""Writes files and prints, so that a full disk or a closed pipe does no harm."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO


def write_whole(files: Mapping[Path, str | bytes]) -> None:
    """Writes every file, or if the disk fills up, leaves them all as they were."""
    staged: dict[Path, Path] = {}
    try:
        for path, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_symlink() or (path.exists() and not path.is_file()):
                path.write_bytes(data)  # such as /dev/stdout, which a rename would replace
                continue
            staged[path] = staging_path(path)
            staged[path].write_bytes(data)
            if path.exists():
                shutil.copymode(path, staged[path])
        for path, whole in staged.items():
            whole.replace(path)
    finally:
        for leftover in staged.values():
            leftover.unlink(missing_ok=True)


def staging_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def ignore_closed_pipes() -> None:
    """Once a reader such as `head` has gone, the work goes on, and what is printed is dropped."""
    sys.stdout, sys.stderr = _Unbreakable(sys.stdout), _Unbreakable(sys.stderr)


class _Unbreakable:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except BrokenPipeError:
            self._discard_the_rest()
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except BrokenPipeError:
            self._discard_the_rest()

    def _discard_the_rest(self) -> None:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), self._stream.fileno())
