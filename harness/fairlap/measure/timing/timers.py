"""The timers, but for `step`. docs/method.md says what each is for."""

import secrets
import statistics
import time
from dataclasses import replace
from typing import Protocol

import torch

from fairlap.jit import Library
from fairlap.launch import NativeLaunch
from fairlap.measure.timing.device import DEVICE_LIBRARY, DeviceTimer, device_sampler
from fairlap.measure.timing.graph import CallGraph
from fairlap.measure.timing.host import CLOCK_LIBRARY, Stopwatch, clock_resolution_us, one_thread
from fairlap.measure.timing.sampling import Sample, Sampler
from fairlap.measure.timing.step import StepTimer
from fairlap.measure.verify import Subject

CALLS_PER_GRAPH = 32
CALLS_BACK_TO_BACK = 50  # too few to fill the driver's queue, which would make the host wait
# Threads are slower than one thread only past this factor, so that noise does not decide.
_SLOWER_THAN_SERIAL = 1.25
_SERIAL_TRIALS, _LONG_SERIAL_US = 3, 1_000


class Timer(Protocol):
    resolution_us: float

    def bind(self, subject: Subject) -> Sampler:
        """Returns a function that times one call on edited inputs, and keeps its outputs."""


class ColdTimer:
    def __init__(self, device_timer: DeviceTimer) -> None:
        self._device_timer = device_timer
        self.resolution_us = device_timer.resolution_us

    def bind(self, subject: Subject) -> Sampler:
        return device_sampler(self._device_timer, subject, "cold", self._device_timer.flush_l2)


class WarmTimer:
    def __init__(self, device_timer: DeviceTimer) -> None:
        self._device_timer = device_timer
        self._capture_stream = torch.cuda.Stream()
        self.resolution_us = device_timer.resolution_us / CALLS_PER_GRAPH

    def bind(self, subject: Subject) -> Sampler:
        count = 1 if subject.idempotent else CALLS_PER_GRAPH
        instances = [subject.new_instance("warm") for _ in range(count)]
        calls = [instances[call % count].launch for call in range(CALLS_PER_GRAPH)]
        graph = CallGraph(calls, self._capture_stream)
        launches = graph.node_count // CALLS_PER_GRAPH

        def sample() -> Sample:
            subject.edit_inputs()
            checked = secrets.randbelow(CALLS_PER_GRAPH)
            instance = instances[checked % count]
            graph.show_results_of(-1 if subject.idempotent else checked)
            for one in instances:
                one.reset()
            keep = subject.keeper(instance.collect)
            elapsed = self._device_timer.device_time_us(graph.replay, after=keep)
            # Where the calls share their outputs, any one of them could have written those.
            if subject.idempotent and (replay := graph.alone(checked)):
                subject.edit_inputs()  # or it could copy what an earlier call has kept
                graph.show_results_of(checked)
                instance.reset()
                replay()
                subject.keeper(instance.collect)()
            return Sample(elapsed / CALLS_PER_GRAPH, launches=launches, calls=CALLS_PER_GRAPH)

        return sample


class WallTimer:
    """With `unprepared`, the `call` timer: the public call, with its validation and allocations."""

    def __init__(self, device_timer: DeviceTimer | None, *, unprepared: bool = False) -> None:
        self._device_timer, self._unprepared = device_timer, unprepared
        self.resolution_us = clock_resolution_us()

    def bind(self, subject: Subject) -> Sampler:
        instance = subject.new_instance("call" if self._unprepared else "wall")
        launch = instance.launch
        native = launch if isinstance(launch, NativeLaunch) and not self._unprepared else None
        stopwatch = Stopwatch(launch, subject.device, from_python=self._unprepared)
        on_gpu = subject.device.type == "cuda"
        with_python = not (native or self._unprepared)

        def sample() -> Sample:
            subject.edit_inputs()
            instance.reset()
            keep = subject.keeper(instance.collect)
            if on_gpu and self._device_timer:
                self._device_timer.empty_l2()
            elapsed = stopwatch.time_us()
            keep()
            return Sample(elapsed, native.parts() if native else {}, with_python=with_python)

        return sample if on_gpu else no_slower_than_serial(sample)


class HostTimer:
    """What a call costs the host, among many in a row. It does not wait for their results."""

    def __init__(self) -> None:
        self.resolution_us = clock_resolution_us() / CALLS_BACK_TO_BACK

    def bind(self, subject: Subject) -> Sampler:
        instance = subject.new_instance("host")
        launch = instance.launch

        def time_ns(calls: int) -> int:
            start = time.perf_counter_ns()
            for _ in range(calls):
                launch()
            return time.perf_counter_ns() - start

        def sample() -> Sample:
            subject.edit_inputs()
            keep = subject.keeper(instance.collect)
            if subject.device.type == "cuda":
                torch.cuda.synchronize()
            # The clock is stopped around one call, whose outputs are verified.
            earlier = secrets.randbelow(CALLS_BACK_TO_BACK)
            elapsed_ns = time_ns(earlier)
            instance.reset()
            elapsed_ns += time_ns(1)
            keep()
            elapsed_ns += time_ns(CALLS_BACK_TO_BACK - 1 - earlier)
            return Sample(elapsed_ns / 1000 / CALLS_BACK_TO_BACK)

        return sample


def no_slower_than_serial(threaded: Sampler) -> Sampler:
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
        timers["step"] = StepTimer(device_timer)
    return timers
