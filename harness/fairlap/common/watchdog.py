"""Runs programs so that neither they nor their temporary files outlive this process.

A `finally` clause cannot promise that: it does not run after SIGTERM or SIGKILL. So a small shell
process waits on a pipe, which closes however this process ends, and cleans up then.
"""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

# A line means that the programs have finished. Otherwise, stop the group, and let it exit.
_SCRIPT = 'trap "" TERM; read -r _ || { kill 0; command -p sleep 0.3; }; command -p rm -rf "$0"'
_PR_SET_PDEATHSIG = 1

K = TypeVar("K")
V = TypeVar("V")


class Watchdog:
    def __init__(self, parent: Path | None) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="tmp-fairlap-", dir=parent)).resolve()
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, self.folder], stdin=subprocess.PIPE, process_group=0
        )

    def run(
        self, command: Sequence[str | Path], env: Mapping[str, str] = os.environ, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        """Takes the options of `subprocess.run`."""
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            text=True,
            errors="replace",
            env=env,
            process_group=self._process.pid,
            **options,
        )

    def run_quietly(self, command: Sequence[str | Path]) -> subprocess.CompletedProcess[str]:
        """Keeps the program's temporary files in `folder`, and all that it prints in `stdout`."""
        env = os.environ | {"TMPDIR": str(self.folder)}
        return self.run(command, env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    def stop(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()

    def finish(self, *, cleanly: bool) -> None:
        with suppress(ValueError):  # it was stopped
            self._process.communicate(b"\n" * cleanly)
        self._process.wait()


_WATCHING: set[Watchdog] = set()


@contextmanager
def watched(parent: Path | None = None) -> Iterator[Watchdog]:
    """Its `folder` is a new one in `parent` or in $TMPDIR, and is removed afterwards."""
    watchdog, finished = Watchdog(parent), False
    _WATCHING.add(watchdog)
    try:
        yield watchdog
        finished = True
    finally:
        _WATCHING.discard(watchdog)
        watchdog.finish(cleanly=finished)


def core_count() -> int:
    return len(os.sched_getaffinity(0))


def on_every_core(function: Callable[[K], V], jobs: Iterable[K]) -> dict[K, V]:
    """Does each distinct job. If one fails, the programs that the others wait for are stopped."""
    distinct = list(dict.fromkeys(jobs))
    with ThreadPoolExecutor(core_count()) as pool:
        try:
            return dict(zip(distinct, pool.map(function, distinct), strict=True))
        except BaseException:
            abandon(pool)
            raise


def abandon(pool: ThreadPoolExecutor) -> None:
    """Drops its waiting jobs, and stops every program that is being watched."""
    pool.shutdown(wait=False, cancel_futures=True)
    for watchdog in list(_WATCHING):
        watchdog.stop()


def die_with_parent() -> None:
    """For a child of `multiprocessing`, which no watchdog starts."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    parent = multiprocessing.parent_process()
    if parent and parent.pid != os.getppid():  # it died before that call
        os._exit(1)
