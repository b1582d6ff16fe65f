"""Python's side of kernels/timing/host_clock.cpp."""

import ctypes
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fairlap.common.paths import KERNELS
from fairlap.common.torch_private import current_stream
from fairlap.jit import Library
from fairlap.launch import Launch, NativeLaunch, raise_for
from fairlap.measure.timing.device import DEVICE_LIBRARY

CLOCK_LIBRARY = Library(KERNELS / "timing/host_clock.cpp")


class _Stopwatch(ctypes.Structure):
    _fields_ = (
        ("launch", ctypes.c_void_p),
        ("arguments", ctypes.c_void_p),
        ("wait", ctypes.c_void_p),
        ("elapsed_us", ctypes.c_double),
    )


def clock_resolution_us() -> float:
    resolution = ctypes.c_double()
    raise_for(CLOCK_LIBRARY.entry("fairlap_clock_resolution")(ctypes.byref(resolution), None))
    return resolution.value


@contextmanager
def one_thread() -> Iterator[None]:
    """Runs OpenMP code on one thread. torch may carry an OpenMP runtime of its own, so set both."""
    swap, torch_threads = CLOCK_LIBRARY.entry("fairlap_swap_threads"), torch.get_num_threads()
    threads = ctypes.c_int(1)
    swap(ctypes.byref(threads), None)
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(torch_threads)
        swap(ctypes.byref(threads), None)


class Stopwatch:
    """Host time from a call to its result being ready."""

    def __init__(self, launch: Launch, device: torch.device, *, from_python: bool = False) -> None:
        self._launch = launch
        self._time_call = CLOCK_LIBRARY.entry("fairlap_time_call")
        on_gpu = device.type == "cuda"
        self._stream = current_stream(device.index) if on_gpu else None
        self._wait = DEVICE_LIBRARY.entry("fairlap_wait_for_stream", device) if on_gpu else None
        self._native = None
        if isinstance(launch, NativeLaunch) and not from_python:
            wait = ctypes.cast(self._wait or 0, ctypes.c_void_p)
            self._native = _Stopwatch(
                ctypes.cast(launch.entry, ctypes.c_void_p), launch.address, wait
            )

    def time_us(self) -> float:
        if self._native is not None:
            raise_for(self._time_call(ctypes.byref(self._native), self._stream))
            return float(self._native.elapsed_us)
        # For a launch written in Python, the Python is part of the time.
        start = time.perf_counter_ns()
        self._launch()
        if self._wait:
            raise_for(self._wait(None, self._stream))
        return (time.perf_counter_ns() - start) / 1000
