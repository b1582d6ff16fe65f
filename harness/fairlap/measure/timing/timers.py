"""The `cold`, `warm` and `wall` timers. docs/method.md says what each is for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import torch

from fairlap.jit import Library
from fairlap.launch import NativeLaunch
from fairlap.measure.timing.device import DEVICE_LIBRARY, DeviceTimer, count_nodes
from fairlap.measure.timing.host import CLOCK_LIBRARY, Stopwatch, clock_resolution_us
from fairlap.measure.verify import Subject

CALLS_PER_GRAPH = 32


@dataclass(frozen=True)
class Sample:
    us: float
    parts: Mapping[str, float] = field(default_factory=dict)
    launches: int | None = None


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
        with torch.cuda.stream(self._capture_stream):
            graph.capture_begin()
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
    def __init__(self, device_timer: DeviceTimer | None) -> None:
        self._device_timer = device_timer
        self.resolution_us = clock_resolution_us()

    def bind(self, subject: Subject) -> Sampler:
        instance = subject.new_instance()
        launch = instance.launch
        stopwatch = Stopwatch(launch, subject.device)
        device_timer = self._device_timer if subject.device.type == "cuda" else None

        def sample() -> Sample:
            instance.reset()
            if device_timer:
                device_timer.empty_l2()
            elapsed = stopwatch.time_us()
            return Sample(elapsed, launch.parts() if isinstance(launch, NativeLaunch) else {})

        return sample


def timer_libraries(gpu: bool) -> list[Library]:
    return [CLOCK_LIBRARY, DEVICE_LIBRARY] if gpu else [CLOCK_LIBRARY]


def make_timers(gpu: bool) -> dict[str, Timer]:
    if not gpu:
        return {"wall": WallTimer(None)}
    device_timer = DeviceTimer()
    return {
        "cold": ColdTimer(device_timer),
        "warm": WarmTimer(device_timer),
        "wall": WallTimer(device_timer),
    }
