"""Tries implementations on their family's trials, and shrinks a failing input."""

import re
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from fairlap.benchmarks.catalog import is_built_in
from fairlap.check.display import show
from fairlap.check.outcome import Failure, Outcome
from fairlap.common.spelling import resolve
from fairlap.errors import FairlapError, Skipped, WrongResult, one_line
from fairlap.family import Family, Implementation, Trial, Workload
from fairlap.jit import Library, build_all
from fairlap.measure.isolation import Guard, unguarded
from fairlap.measure.timing.device import why_no_gpu
from fairlap.measure.timing.telemetry import current_gpu_id
from fairlap.measure.verify import Originals, Subject
from fairlap.run.experiment import load_experiments
from fairlap.run.plugins import load_catalog
from fairlap.run.request import CheckRequest

_MOST_SHRINK_ATTEMPTS = 2000
_MANY_CALLS, _SMALL_BYTES = 32, 1 << 16


class Checker:
    def __init__(self, request: CheckRequest, guard: Guard = unguarded) -> None:
        self._request, self._guard = request, guard
        self._families = load_catalog(request.plugins).families
        self._unbuilt: dict[Library, str | None] = {}

    def targets(self) -> list[tuple[str, str]]:
        """(family, implementation). Default: the plug-ins' if there are any, else all built-in."""
        request, families = self._request, list(self._families.values())
        if request.family:
            families = [self._families[resolve("family", request.family, self._families)]]
        pairs = [(family.name, impl) for family in families for impl in family.implementations]
        if request.implementations:
            known = dict.fromkeys(impl.name for _, impl in pairs)
            named = {resolve("implementation", name, known) for name in request.implementations}
            return [(family, impl.name) for family, impl in pairs if impl.name in named]
        return [
            (family, impl.name)
            for family, impl in pairs
            if impl.runs_by_default and not impl.reference
            if not (request.plugins and is_built_in(impl))
        ]

    def card(self) -> str | None:
        return None if why_no_gpu() else current_gpu_id()

    def build(self, family: str, name: str) -> None:
        impl = self._implementation(family, name)
        if impl.device == "cpu" or not why_no_gpu():
            self._build(impl, (trial for _, trial in self._trials(family)))

    def check(self, family: str, name: str) -> Outcome:
        impl, outcome = self._implementation(family, name), Outcome()
        for case, trial in self._trials(family):
            try:
                failure = self._try(impl, case, trial, is_first=not outcome.passed)
            except Skipped as reason:
                outcome.skipped[str(reason)] += 1
                continue
            if failure:
                outcome.failure = self._shrink(impl, trial, failure)
                break
            outcome.passed += 1
        return outcome

    def show(self, family: str, case: str) -> str:
        return show(next(one for name, one in self._trials(family) if name == case).workload())

    def _implementation(self, family: str, name: str) -> Implementation:
        return next(impl for impl in self._families[family].implementations if impl.name == name)

    def _trials(self, name: str) -> Iterator[tuple[str, Trial]]:
        family, request = self._families[name], self._request
        fixed = dict(family.edge_cases())
        if not fixed and not family.random_case:
            fixed = _experiment_trials(family, request.seed)
        numbers: Iterable[int] = range(request.random_cases)
        if request.case and (random := re.fullmatch(r"random-(\d{1,9})", request.case)):
            fixed, numbers = {}, [int(random[1])]
        elif request.case:
            case = resolve("case", request.case, fixed)
            fixed, numbers = {case: fixed[case]}, []
        yield from fixed.items()
        if draw := family.random_case:
            yield from (
                (f"random-{n}", draw(np.random.default_rng([request.seed, n]))) for n in numbers
            )

    def _build(self, impl: Implementation, trials: Iterable[Trial]) -> list[str]:
        """Returns the errors of what the user's CCCL cannot build."""
        needed = {one for trial in trials if trial.axes for one in impl.builds(trial.axes)}
        if new := needed - self._unbuilt.keys():
            self._unbuilt |= dict.fromkeys(new) | build_all(new)
        return [error for library in needed if (error := self._unbuilt[library])]

    def _try(
        self, impl: Implementation, case: str, trial: Trial, *, is_first: bool = False
    ) -> Failure | None:
        if impl.device == "cuda" and (no_gpu := why_no_gpu()):
            raise Skipped(no_gpu, missing="gpu")
        if errors := self._build(impl, [trial]):
            raise Skipped(errors[0], missing="build")
        workload = trial.workload()
        try:
            with self._guard(case):
                _call(impl, workload, is_first)
        except WrongResult as error:
            shown = show(error.workload or workload, error.outputs)
            return Failure(case, str(error), shown, is_wrong_answer=True)
        except (Skipped, FairlapError):
            raise
        except Exception as error:
            return Failure(case, one_line(error), f"{traceback.format_exc()}{show(workload)}")
        return None

    def _shrink(self, impl: Implementation, trial: Trial, failure: Failure) -> Failure:
        candidates = iter(trial.smaller())
        for _ in range(_MOST_SHRINK_ATTEMPTS):
            if (candidate := next(candidates, None)) is None:
                break
            try:
                again = self._try(impl, failure.case, candidate)
            except Skipped:
                continue
            # Keep shrinking towards the same fault: a wrong answer must not become an exception.
            if again and again.is_wrong_answer == failure.is_wrong_answer:
                failure, candidates = again, iter(candidate.smaller())
        return failure


def _call(impl: Implementation, workload: Workload, is_first: bool) -> None:
    originals = Originals(workload)
    subject = Subject(impl, originals)
    instances = [subject.new_instance()]
    if impl.call:
        with suppress(Skipped):
            instances.append(subject.new_instance("call"))
    # More calls catch a race, and a dependence on what an earlier call left in its scratch.
    is_small = sum(arena.memory.nbytes for arena in originals.host) <= _SMALL_BYTES
    for instance in instances:
        for _ in range(_MANY_CALLS - 1 if is_small or is_first else 1):
            subject.call(instance)
    subject.verify()
    try:
        instances.append(subject.new_instance(blind=True))
    except WrongResult as error:
        error.args = (f"its answer depends on what the inputs held during prepare(): {error}",)
        raise
    if changed := originals.changed():
        subject.verify_on(changed, [partial(subject.call, instance) for instance in instances])


def _experiment_trials(family: Family[Any], seed: int) -> dict[str, Trial]:
    if not family.experiments:
        raise FairlapError(f"{family.name} has nothing to check on. Give it edge_cases.")
    cases = [
        (f"{experiment.name}/{case.name}", case.axes)
        for experiment in load_experiments(list(family.experiments), {family.name: family})
        for case in experiment.cases
    ]
    cases.sort(key=lambda case: family.footprint(case[1]))
    return {
        name: Trial(partial(family.workload, axes, seed, {}), axes=axes) for name, axes in cases
    }
