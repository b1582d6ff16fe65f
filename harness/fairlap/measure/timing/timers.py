"""The `cold`, `warm` and `wall` timers. docs/method.md says what each is for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import torch

from fairlap.jit import Library
from fairlap.launch import NativeLaunch
from fairlap.measure.timing.device import DEVICE_LIBRARY, Stage, count_nodes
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
        """A function that resets the outputs and times one call."""


class ColdTimer:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self.resolution_us = stage.resolution_us

    def bind(self, subject: Subject) -> Sampler:
        instance = subject.new_instance()

        def sample() -> Sample:
            instance.reset()
            return Sample(self._stage.device_time_us(instance.launch, flush=True))

        return sample


class WarmTimer:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._capture_stream = torch.cuda.Stream()
        self.resolution_us = stage.resolution_us / CALLS_PER_GRAPH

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
            elapsed = self._stage.device_time_us(graph.replay, flush=False)
            return Sample(elapsed / CALLS_PER_GRAPH, launches=launches)

        return sample


class WallTimer:
    def __init__(self, stage: Stage | None) -> None:
        self._stage = stage
        self.resolution_us = clock_resolution_us()

    def bind(self, subject: Subject) -> Sampler:
        instance = subject.new_instance()
        launch = instance.launch
        stopwatch = Stopwatch(launch, subject.device)
        stage = self._stage if subject.device.type == "cuda" else None

        def sample() -> Sample:
            instance.reset()
            if stage:
                stage.empty_l2()
            elapsed = stopwatch.time_us()
            return Sample(elapsed, launch.parts() if isinstance(launch, NativeLaunch) else {})

        return sample


def timer_libraries(gpu: bool) -> list[Library]:
    return [CLOCK_LIBRARY, DEVICE_LIBRARY] if gpu else [CLOCK_LIBRARY]


def make_timers(gpu: bool) -> dict[str, Timer]:
    if not gpu:
        return {"wall": WallTimer(None)}
    stage = Stage()
    return {"cold": ColdTimer(stage), "warm": WarmTimer(stage), "wall": WallTimer(stage)}
