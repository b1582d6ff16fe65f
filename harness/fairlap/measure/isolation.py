"""An object in a child process, whose death or hang can be traced to what it was doing.

The parent sleeps while the child works, and learns what is under way from shared memory. So the
child makes no system call for it, and nothing competes with the code being timed.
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

from fairlap.errors import FairlapError, one_line

# `with guard(name):` runs code that may hang or crash, and that is to answer for it.
Guard = Callable[[str], AbstractContextManager[None]]

_POLL_S = 0.5
_UNGUARDED_PATIENCE = 10  # times the limit, for work such as generating a large input
_PR_SET_PDEATHSIG = 1


def unguarded(name: str) -> AbstractContextManager[None]:
    return nullcontext()


class Lost(Exception):
    """The child is gone. `culprit` is the name that it was guarding, or empty."""

    def __init__(self, culprit: str, reason: str, hung: bool = False) -> None:
        super().__init__(culprit, reason, hung)
        self.culprit, self.reason, self.hung = culprit, reason, hung


class _Pulse(ctypes.Structure):
    _fields_ = (("beats", ctypes.c_uint64), ("culprit", ctypes.c_char * 4096))


class Isolated:
    """Calls methods of `make(request, guard)`, which a new child process builds."""

    def __init__(self, make: Callable[[Any, Guard], object], request: object) -> None:
        # Spawned, because neither CUDA nor OpenMP survives a fork.
        context = multiprocessing.get_context("spawn")
        self._pulse = context.RawValue(_Pulse)
        self._pipe, far_end = context.Pipe()
        self._child = context.Process(target=_serve, args=(far_end, self._pulse, make, request))
        self._child.start()
        far_end.close()

    def call(self, method: str, *arguments: object, limit_s: float | None = None) -> Any:
        """`limit_s` is how long one guarded step may take."""
        with suppress(ConnectionError):  # a child that has died is seen below
            self._pipe.send((method, arguments))
        try:
            self._wait(limit_s)
            succeeded, result = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._child.join(_POLL_S * 10)
            succeeded, result = False, Lost(self._culprit(), _cause_of_death(self._child.exitcode))
        if succeeded:
            return result
        raise result

    def close(self) -> None:
        assert self._child.pid
        with suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal.SIGKILL)  # its compilers too
        self._child.kill()
        self._child.join()
        self._pipe.close()

    def _wait(self, limit_s: float | None) -> None:
        # Polls are counted and no clock is read, so a suspended job is not taken for a hang.
        beats, still_s = self._pulse.beats, 0.0
        while not self._pipe.poll(_POLL_S):
            if not self._child.is_alive() and not self._pipe.poll():
                raise EOFError  # something that it forked holds the pipe open
            still_s = still_s + _POLL_S if self._pulse.beats == beats else 0.0
            beats, culprit = self._pulse.beats, self._culprit()
            if limit_s and still_s >= (
                allowed := limit_s * (1 if culprit else _UNGUARDED_PATIENCE)
            ):
                raise Lost(culprit, f"it hung for {allowed:g} s (see --timeout)", hung=True)

    def _culprit(self) -> str:
        return str(self._pulse.culprit.decode(errors="replace"))


def _cause_of_death(exit_code: int | None) -> str:
    if exit_code == -signal.SIGKILL:
        return "its process was killed, perhaps for want of memory"
    if exit_code and exit_code < 0:
        return f"its process died of {signal.Signals(-exit_code).name}"
    return f"it ended its process, with status {exit_code}"


def _serve(
    pipe: Connection, pulse: _Pulse, make: Callable[[Any, Guard], object], request: object
) -> None:
    os.setpgid(0, 0)  # Ctrl-C is for the parent, which then kills this group
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # or printing from it could stop it
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    faulthandler.enable()

    def reply(succeeded: bool, result: object) -> None:
        sys.stdout.flush()
        pipe.send((succeeded, result))

    def give_up(name: str, error: Exception) -> NoReturn:
        reply(False, Lost(name, one_line(error)))
        os._exit(1)  # destructors would meet the same error

    @contextmanager
    def guard(name: str) -> Iterator[None]:
        pulse.culprit = name.encode()
        pulse.beats += 1
        try:
            yield
        except Exception as error:
            if _spoils_cuda(error):
                give_up(name, error)
            pulse.culprit = b""
            raise
        pulse.culprit = b""
        pulse.beats += 1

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


def _spoils_cuda(error: Exception) -> bool:
    """A fault in a kernel stays with the context, and a failed capture with torch."""
    import torch

    if isinstance(error, torch.AcceleratorError):
        return True
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False
