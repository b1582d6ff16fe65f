"""Runs a compiler so that neither it nor its temporary files outlive this process.

A `finally` clause cannot promise that: it does not run after SIGTERM or SIGKILL. So a small shell
process waits on a pipe, which closes however this process ends, and cleans up then.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

# A line means that the compiler has finished. Otherwise, stop the group, and let it exit.
_SCRIPT = 'trap "" TERM; read -r _ || { kill 0; command -p sleep 0.3; }; command -p rm -rf "$0"'


class Watchdog:
    def __init__(self, parent: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=parent))
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, self.folder], stdin=subprocess.PIPE, process_group=0
        )

    def run(self, command: Sequence[str | Path]) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            env=os.environ | {"TMPDIR": str(self.folder)},
            process_group=self._process.pid,
        )

    def stop(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()

    def finish(self, *, cleanly: bool) -> None:
        with suppress(ValueError):  # it was stopped
            self._process.communicate(b"\n" * cleanly)
        self._process.wait()


_WATCHING: set[Watchdog] = set()


@contextmanager
def watched(parent: Path) -> Iterator[Watchdog]:
    """Its `folder` is a new one in `parent`, and is removed afterwards."""
    watchdog, finished = Watchdog(parent), False
    _WATCHING.add(watchdog)
    try:
        yield watchdog
        finished = True
    finally:
        _WATCHING.discard(watchdog)
        watchdog.finish(cleanly=finished)


def stop_compilers() -> None:
    """Stops those that other threads are waiting for."""
    for watchdog in list(_WATCHING):
        watchdog.stop()
