"""Runs on one GPU take turns."""

import fcntl
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def turn_on(card: str | None) -> Iterator[None]:
    """Waits until no other fairlap holds the card. The kernel frees a dead holder's lock."""
    if card is None:
        yield
        return
    # A folder, because every user can lock one that another has made in /tmp.
    lock = Path(tempfile.gettempdir(), f"fairlap-gpu-{card}")
    with suppress(FileExistsError):
        lock.mkdir()
        lock.chmod(0o755)
    handle = os.open(lock, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("fairlap: waiting for another fairlap on this GPU.", file=sys.stderr, flush=True)
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)
