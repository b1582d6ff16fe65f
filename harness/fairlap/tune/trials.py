"""Verifies candidates, and times them beside CUB's default. It runs in a child process."""

import ctypes
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import torch

from fairlap.benchmarks.topk.axes import Axes
from fairlap.benchmarks.topk.calls import variant_of
from fairlap.benchmarks.topk.family import TOPK, tuned_cub
from fairlap.benchmarks.topk.policy import Bucket
from fairlap.benchmarks.topk.tuned import STOCK, TUNED, kernel_in, place_of
from fairlap.errors import FairlapError, Skipped, WrongResult, one_line
from fairlap.family import Implementation
from fairlap.jit import Library, build_all
from fairlap.jit.toolchain import Compiler
from fairlap.measure.isolation import Guard
from fairlap.measure.timing.device import DeviceTimer, why_no_gpu
from fairlap.measure.timing.sampling import Series, sample_in_rounds
from fairlap.measure.timing.timers import ColdTimer
from fairlap.measure.verify import Originals, Subject
from fairlap.results.records import STOCK_CUB, Header, Sampling
from fairlap.run.failure import Failure
from fairlap.run.plan import plan_for
from fairlap.run.request import RunRequest


@dataclass
class Group:
    """The cases that share a tuning, each with stock CUB's library for it."""

    bucket: Bucket
    backend: str
    cases: dict[Axes, Library] = field(default_factory=dict)

    @property
    def place(self) -> tuple[Bucket, str]:
        return self.bucket, self.backend

    @property
    def has_short_rows(self) -> bool:
        """Whether a row may have at most k keys, which CUB only copies."""
        return not all(one.has_full_rows or one.lengths == "at_least_k" for one in self.cases)


@dataclass(frozen=True)
class Survey:
    header: Header
    architecture: str
    compiler: Compiler
    groups: list[Group]
    left_out: list[str]  # why, for each case that stock CUB cannot run


@dataclass(frozen=True)
class _Built(Library):
    """`source` is a shared library already."""

    def load(self, device: torch.device | None = None) -> ctypes.CDLL:
        return ctypes.CDLL(str(self.source))


class Trials:
    def __init__(self, request: RunRequest, guard: Guard) -> None:
        request.enter()
        if no_gpu := why_no_gpu():
            raise FairlapError(f"{no_gpu}. Tune on a GPU machine.")
        self._plan, self._guard = plan_for(replace(request, only=[STOCK_CUB])), guard
        self._defaults: dict[Axes, tuple[Originals, Series]] = {}

    def survey(self) -> Survey:
        groups, left_out = self._grouped_cases
        if not groups:
            raise FairlapError(f"there is no case to tune on: {left_out[0]}. Try topk_tuning.")
        stock, *_ = groups[0].cases.values()
        return Survey(self._plan.header(), stock.target(), stock.compiler(), groups, left_out)

    @cached_property
    def _grouped_cases(self) -> tuple[list[Group], list[str]]:
        """With the reason for each case that is left out."""
        groups: dict[tuple[Bucket, str], Group] = {}
        left_out = []
        for _, case in self._plan.cases:
            variant = variant_of(case.axes, padded=False)
            if reason := "it needs a file" if case.axes.scores else STOCK.why_not(variant):
                left_out.append(reason)
                continue
            (stock,), place = STOCK.libraries_for(variant), place_of(variant)
            groups.setdefault(place, Group(*place)).cases[case.axes] = stock
        return [*groups.values()], left_out

    def set_up(self) -> float:
        """Verifies the default. Returns the seconds that this took, apart from the builds."""
        self._plan.refuse_oversized()
        if errors := build_all(self._plan.libraries):
            raise FairlapError(next(iter(errors.values())))
        started, (default, *_) = time.monotonic(), self._plan.implementations
        self._timer = ColdTimer(DeviceTimer())
        groups, _ = self._grouped_cases
        for axes in (axes for group in groups for axes in group.cases):
            try:
                originals = Originals(TOPK.workload(axes, self._plan.settings.seed, {}))
                self._defaults[axes] = originals, self._series(Subject(default, originals))
            except (Skipped, WrongResult) as error:
                raise FairlapError(f"CUB's default fails: {one_line(error)}.") from None
        return time.monotonic() - started

    def speedups(
        self, libraries: Mapping[Axes, Path], number: int, sampling: Sampling
    ) -> list[float] | Failure:
        """Over the default, of the policy that has this number in each case's library."""
        try:
            return [
                self._speedup(axes, _running(path, number), sampling)
                for axes, path in libraries.items()
            ]
        except Exception as error:
            return Failure.of(error)

    def _speedup(self, axes: Axes, candidate: Implementation, sampling: Sampling) -> float:
        originals, default = self._defaults[axes]
        with self._guard(candidate.name):
            subject = Subject(candidate, originals)
            both = replace(default, rounds=[]), self._series(subject)
            sample_in_rounds(both, sampling, self._plan.settings.seed, after_round=lambda: None)
            for series in both:
                if series.failure:
                    raise series.failure
            subject.verify()
        before, after = (one.time_us().median for one in both)
        return round(before / after, 4)

    def _series(self, subject: Subject) -> Series:
        return Series(self._timer.bind(subject), self._timer.resolution_us, subject.verify_kept)


def _running(library: Path, number: int) -> Implementation:
    kernel = kernel_in(_Built(library), number)
    return tuned_cub(replace(TUNED, binder=lambda _: kernel, why_not=STOCK.why_not))
