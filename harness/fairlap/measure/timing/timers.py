"""The `cold`, `warm`, `wall`, `call` and `host` timers. docs/method.md says what each is for."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

import torch

from fairlap.common.garbage import collection_paused
from fairlap.jit import Library
from fairlap.launch import NativeLaunch
from fairlap.measure.timing.device import DEVICE_LIBRARY, DeviceTimer, count_nodes
from fairlap.measure.timing.host import CLOCK_LIBRARY, Stopwatch, clock_resolution_us, one_thread
from fairlap.measure.verify import Subject

CALLS_PER_GRAPH = 32
CALLS_BACK_TO_BACK = 50  # too few to fill the driver's queue, which would make the host wait
# Threads are slower than one thread only past this factor, so that noise does not decide.
_SLOWER_THAN_SERIAL = 1.25
_SERIAL_TRIALS, _LONG_SERIAL_US = 3, 1_000


@dataclass(frozen=True)
class Sample:
    us: float
    parts: Mapping[str, float] = field(default_factory=dict)
    launches: int | None = None
    with_python: bool = False
    serial: bool = False  # taken on one thread, because more were slower


Sampler = Callable[[], Sample]


class Timer(Protocol):
    resolution_us: float

    def bind(self, subject: Subject) -> Sampler:
        """Returns a function that resets the outputs and times one call."""


class ColdTimer:
    def __init__(self, device_timer: DeviceTimer) -> None:
        self._device_timer = device_timer
        self.resolution_us = device_timer.resolution_us

    def bind(self, subject: Subject) -> Sampler:
        instance = subject.new_instance()

        def sample() -> Sample:
            instance.reset()
            return Sample(self._device_timer.device_time_us(instance.launch, flush=True))

        return sample


class WarmTimer:
    def __init__(self, device_timer: DeviceTimer) -> None:
        self._device_timer = device_timer
        self._capture_stream = torch.cuda.Stream()
        self.resolution_us = device_timer.resolution_us / CALLS_PER_GRAPH

    def bind(self, subject: Subject) -> Sampler:
        count = 1 if subject.idempotent else CALLS_PER_GRAPH
        instances = [subject.new_instance() for _ in range(count)]
        graph = torch.cuda.CUDAGraph(keep_graph=True)
        # torch.cuda.graph() would also empty the allocator's cache, for every capture.
        # Collecting an unreachable graph would destroy it, which invalidates the capture.
        with torch.cuda.stream(self._capture_stream), collection_paused():
            # The default mode fails if any other thread synchronises, as one of JAX's does.
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                for call in range(CALLS_PER_GRAPH):
                    instances[call % count].launch()
            finally:
                graph.capture_end()
        graph.replay()  # the first replay uploads the graph
        launches = count_nodes(graph) // CALLS_PER_GRAPH

        def sample() -> Sample:
            for instance in instances:
                instance.reset()
            elapsed = self._device_timer.device_time_us(graph.replay, flush=False)
            return Sample(elapsed / CALLS_PER_GRAPH, launches=launches)

        return sample


class WallTimer:
    """With `unprepared`, the `call` timer: the public call, with its validation and allocations."""

    def __init__(self, device_timer: DeviceTimer | None, *, unprepared: bool = False) -> None:
        self._device_timer, self._unprepared = device_timer, unprepared
        self.resolution_us = clock_resolution_us()

    def bind(self, subject: Subject) -> Sampler:
        instance = subject.new_instance(unprepared=self._unprepared)
        launch = instance.launch
        native = launch if isinstance(launch, NativeLaunch) and not self._unprepared else None
        stopwatch = Stopwatch(launch, subject.device, from_python=self._unprepared)
        on_gpu = subject.device.type == "cuda"
        with_python = not (native or self._unprepared)

        def sample() -> Sample:
            instance.reset()
            if on_gpu and self._device_timer:
                self._device_timer.empty_l2()
            elapsed = stopwatch.time_us()
            return Sample(elapsed, native.parts() if native else {}, with_python=with_python)

        return sample if on_gpu else _no_slower_than_serial(sample)


class HostTimer:
    """What a call costs the host, among many in a row. It does not wait for their results."""

    def __init__(self) -> None:
        self.resolution_us = clock_resolution_us() / CALLS_BACK_TO_BACK

    def bind(self, subject: Subject) -> Sampler:
        instance = subject.new_instance()
        launch = instance.launch

        def sample() -> Sample:
            if subject.device.type == "cuda":
                torch.cuda.synchronize()
            start = time.perf_counter_ns()
            for _ in range(CALLS_BACK_TO_BACK):
                launch()
            elapsed_us = (time.perf_counter_ns() - start) / 1000
            instance.reset()
            launch()  # the call that is verified, since an op may update its outputs
            return Sample(elapsed_us / CALLS_BACK_TO_BACK)

        return sample


def _no_slower_than_serial(threaded: Sampler) -> Sampler:
    """Takes a sample again on one thread if the threads made it slower.

    On a busy host, a parallel loop waits milliseconds for a thread that has lost its core. That
    would make a CPU baseline look a thousand times slower than its code is.
    """

    def serial() -> Sample:
        with one_thread():
            return replace(threaded(), serial=True)

    serial_us = serial().us
    if serial_us < _LONG_SERIAL_US:
        serial_us = statistics.median(serial().us for _ in range(_SERIAL_TRIALS))

    def sample() -> Sample:
        found = threaded()
        if found.us <= _SLOWER_THAN_SERIAL * serial_us:
            return found
        again = serial()
        return again if _SLOWER_THAN_SERIAL * again.us < found.us else found

    return sample


def timer_libraries(gpu: bool) -> list[Library]:
    return [CLOCK_LIBRARY, DEVICE_LIBRARY] if gpu else [CLOCK_LIBRARY]


def make_timers(gpu: bool) -> dict[str, Timer]:
    device_timer = DeviceTimer() if gpu else None
    timers: dict[str, Timer] = {
        "wall": WallTimer(device_timer),
        "call": WallTimer(device_timer, unprepared=True),
        "host": HostTimer(),
    }
    if device_timer:
        timers |= {"cold": ColdTimer(device_timer), "warm": WarmTimer(device_timer)}
    return timers
