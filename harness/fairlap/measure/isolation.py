"""Runs an object in a child process, and blames a crash or a hang on the code that was running.

The child writes the name of its current step to shared memory, and the parent sleeps. So the
bookkeeping makes no system call, and nothing competes with the code being timed.
"""

import ctypes
import faulthandler
import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from fairlap.common.output import ignore_closed_pipes
from fairlap.common.watchdog import die_with_parent
from fairlap.errors import FairlapError, one_line

# A crash or a hang inside `with guard(name):` is blamed on `name`.
Guard = Callable[[str], AbstractContextManager[None]]

NO_CULPRIT = ""  # the culprit of a loss that happened outside every guard

_POLL_S = 0.5
_UNGUARDED_PATIENCE = 10  # unguarded work, such as generating inputs, gets 10 times the limit


def unguarded(name: str) -> AbstractContextManager[None]:
    return nullcontext()


class Lost(Exception):
    """The child crashed or hung. `culprit` is the name of the guard that it was in."""

    def __init__(self, culprit: str, reason: str, hung: bool = False) -> None:
        super().__init__(culprit, reason, hung)
        self.culprit, self.reason, self.hung = culprit, reason, hung


class _Heartbeat(ctypes.Structure):
    _fields_ = (("beats", ctypes.c_uint64), ("culprit", ctypes.c_char * 4096))


class Isolated:
    """Calls methods of `make(request, guard)`, which is built in a child process.

    When a call raises Lost, the child is killed, and the next call starts a new one. Until its
    first call, a child only imports torch, and so leaves the GPU alone.
    """

    def __init__(self, make: Callable[[Any, Guard], object], request: object) -> None:
        self._make, self._request = make, request
        self._start()

    def call(self, method: str, *arguments: object, limit_s: float | None = None) -> Any:
        """`limit_s` is how long one guarded step may take."""
        if self._pipe.closed:
            self._start()
        with suppress(ConnectionError):  # a dead child is noticed below
            self._pipe.send((method, arguments))
        try:
            succeeded, result = self._receive(limit_s)
        except (EOFError, ConnectionError):
            self._process.join(_POLL_S * 10)
            cause = _cause_of_death(self._process.exitcode)
            succeeded, result = False, Lost(self._culprit(), cause)
        if succeeded:
            return result
        if isinstance(result, Lost):
            self.close()
        raise result

    def close(self) -> None:
        if self._pipe.closed:
            return
        assert self._process.pid
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)  # its compilers too
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def _start(self) -> None:
        # Spawned, because CUDA does not survive a fork.
        context = multiprocessing.get_context("spawn")
        heartbeat, (pipe, far_end) = context.RawValue(_Heartbeat), context.Pipe()
        process = context.Process(
            target=_serve, args=(far_end, heartbeat, self._make, self._request)
        )
        process.start()
        far_end.close()
        self._heartbeat, self._pipe, self._process = heartbeat, pipe, process

    def _receive(self, limit_s: float | None) -> Any:
        """Whether the call succeeded, and its result or its error."""
        # Count polls and not clock time, so that a suspended job does not look like a hang.
        beats, still_s = self._heartbeat.beats, 0.0
        while not self._pipe.poll(_POLL_S):
            if not self._process.is_alive() and not self._pipe.poll():
                raise EOFError  # the child died, but a process that it forked keeps the pipe open
            still_s = still_s + _POLL_S if self._heartbeat.beats == beats else 0.0
            beats, culprit = self._heartbeat.beats, self._culprit()
            allowed = limit_s and limit_s * (1 if culprit else _UNGUARDED_PATIENCE)
            if allowed and still_s >= allowed:
                return False, Lost(culprit, f"it hung for {allowed:g} s (see --timeout)", hung=True)
        return self._pipe.recv()

    def _culprit(self) -> str:
        return str(self._heartbeat.culprit.decode(errors="replace"))


def ask(child: Isolated, method: str, limit_s: float | None = None, advice: str = "Try") -> Any:
    """For a step that runs no implementation, so that nothing can go on if it is lost."""
    try:
        return child.call(method, limit_s=limit_s)
    except Lost as loss:
        raise FairlapError(f"cannot set up: {loss.reason}. {advice} `fairlap doctor`.") from None


def _cause_of_death(exit_code: int | None) -> str:
    if exit_code == -signal.SIGKILL:
        return "its process was killed, perhaps for want of memory"
    if exit_code and exit_code < 0:
        return f"its process died of {signal.Signals(-exit_code).name}"
    return f"it ended its process, with status {exit_code}"


def _serve(
    pipe: Connection, heartbeat: _Heartbeat, make: Callable[[Any, Guard], object], request: object
) -> None:
    os.setpgid(0, 0)  # Ctrl-C is for the parent, which then kills this group
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # a background group may be stopped for printing
    die_with_parent()
    ignore_closed_pipes()  # or a plug-in that prints would fail
    faulthandler.enable()

    def reply(succeeded: bool, result: object) -> None:
        sys.stdout.flush()
        pipe.send((succeeded, result))

    def give_up(name: str, error: Exception) -> NoReturn:
        reply(False, Lost(name, one_line(error)))
        os._exit(1)  # skip the destructors, which would hit the same error

    @contextmanager
    def guard(name: str) -> Iterator[None]:
        heartbeat.culprit = name.encode()
        heartbeat.beats += 1
        try:
            yield
        except Exception as error:
            if _leaves_cuda_unusable(error):
                give_up(name, error)
            heartbeat.culprit = b""
            raise
        heartbeat.culprit = b""
        heartbeat.beats += 1

    with suppress(Exception):  # the first call reports it
        import torch  # noqa: F401

    served = None
    with suppress(EOFError, ConnectionError):  # the parent has gone
        while True:
            method, arguments = pipe.recv()
            try:
                served = served or make(request, guard)
                reply(True, getattr(served, method)(*arguments))
            except (FairlapError, OSError) as error:
                reply(False, error)
            except Exception as error:
                traceback.print_exc()
                reply(False, FairlapError(one_line(error)))


def _leaves_cuda_unusable(error: Exception) -> bool:
    """A kernel fault is sticky in the CUDA context, and a failed graph capture in torch."""
    import torch

    if isinstance(error, torch.AcceleratorError):
        return True
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False
