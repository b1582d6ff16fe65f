"""A lock per GPU, so that two fairlap processes never measure on one GPU at once."""

import fcntl
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def gpu_lock(gpu_id: str | None) -> Iterator[None]:
    """Waits for the GPU's lock. The operating system releases it if its holder dies."""
    if gpu_id is None:
        yield
        return
    # Lock a folder: unlike a file in /tmp, any user can open one that another user made.
    lock = Path(tempfile.gettempdir(), f"fairlap-gpu-{gpu_id}")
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
