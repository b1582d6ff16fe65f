"""Builds candidates in the background, several to a library."""

import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from fairlap.benchmarks.topk.axes import Axes
from fairlap.benchmarks.topk.policy import SubPolicy
from fairlap.benchmarks.topk.tuned import under
from fairlap.common.watchdog import abandon, core_count, watched
from fairlap.jit import Library
from fairlap.jit.cache import BuildError, build
from fairlap.jit.toolchain import Compiler
from fairlap.tune.trials import Group

_BUILT_AHEAD = 2  # so that no core idles during a measurement

Libraries = dict[Axes, Path]


class Batch(NamedTuple):
    """Policies that are built together."""

    group: Group
    policies: list[SubPolicy]


class Builds:
    """Uses all cores but one. A batch takes a build for each of its group's stock libraries."""

    def __init__(self, batches: Iterator[Batch], compiler: Compiler) -> None:
        self._batches, self._compiler = batches, compiler
        self._workers = max(core_count() - 1, 1)
        self._under_way: list[tuple[Batch, dict[Library, Future[Path]]]] = []
        self.durations_s: list[float] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        with watched() as scratch, ThreadPoolExecutor(self._workers) as self._pool:
            self._folder = scratch.folder
            try:
                self._top_up()
                yield
            finally:
                abandon(self._pool)

    def take(self, timeout_s: float) -> tuple[Batch, Libraries | BuildError] | None:
        """None if the time or the batches run out. An error is that of a batch of one policy."""
        end = time.monotonic() + timeout_s
        self._top_up()
        while self._under_way and (left_s := end - time.monotonic()) > 0:
            unfinished = {
                job for _, jobs in self._under_way for job in jobs.values() if not job.done()
            }
            ready = (one for one in self._under_way if unfinished.isdisjoint(one[1].values()))
            if not (finished := next(ready, None)):
                wait(unfinished, left_s, FIRST_COMPLETED)
                continue
            self._under_way.remove(finished)
            batch, jobs = finished
            try:
                return batch, {axes: jobs[one].result() for axes, one in batch.group.cases.items()}
            except BuildError as error:
                if len(batch.policies) == 1:
                    return batch, error
                for policy in batch.policies:  # to see which is at fault
                    self._start(Batch(batch.group, [policy]))
        return None

    def _top_up(self) -> None:
        while sum(len(jobs) for _, jobs in self._under_way) < self._workers + _BUILT_AHEAD:
            if not (batch := next(self._batches, None)):
                return
            self._start(batch)

    def _start(self, batch: Batch) -> None:
        jobs = {
            stock: self._pool.submit(self._build, under(batch.policies, stock))
            for stock in set(batch.group.cases.values())
        }
        self._under_way.append((batch, jobs))

    def _build(self, library: Library) -> Path:
        started = time.monotonic()
        built = build(library.source, self._compiler, library.defines, self._folder)
        self.durations_s.append(time.monotonic() - started)
        return built
