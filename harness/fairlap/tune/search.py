"""Has each candidate measured as soon as it is built, until the budget is spent."""

import itertools
import math
import shutil
import statistics
import time
from collections.abc import Iterator
from functools import partial

from fairlap.common.watchdog import core_count
from fairlap.jit.cache import BuildError
from fairlap.measure.isolation import Isolated, Lost, ask
from fairlap.measure.timing.sampling import FULL, QUICK
from fairlap.results.records import Sampling
from fairlap.run.failure import Failure
from fairlap.run.recording import Progress
from fairlap.tune.builds import Batch, Builds, Libraries
from fairlap.tune.journal import Candidate, Journal
from fairlap.tune.space import Proposer
from fairlap.tune.trials import Survey

# A process cannot unload a library, and each one has a CUDA runtime of its own.
_BUILDS_PER_CHILD = 200
# With so many, 15 cores build about as fast as an H100 measures. More would only be proposed
# earlier, with less to go on.
_POLICIES_PER_BUILD = 8
# What the final measurement takes, beside its builds. It has two cases for each one of the search.
_FINAL_S_PER_CASE, _FINAL_SET_UPS, _FINAL_FIXED_S = 1.0, 2, 5.0
_FINAL_MEASUREMENTS = 2  # in case a winner fails the first


class Search:
    def __init__(self, child: Isolated, survey: Survey, journal: Journal, limit_s: float) -> None:
        self._child, self._survey, self._journal, self._limit_s = child, survey, journal, limit_s
        self._set_up_s, self._loaded = 0.0, 0
        self._builds = Builds(self._batches(), survey.compiler)
        self._proposers = {
            one.place: Proposer(*one.place, survey.header.settings.seed, copies=one.has_short_rows)
            for one in survey.groups
        }
        for candidate in journal.candidates:
            self._proposers[candidate.place].tell(candidate)

    def run(self, started: float, budget_s: float, progress: Progress) -> None:
        """It leaves enough of the budget to build the winners, and to measure them again."""

        def announce(step: str) -> None:
            progress(step, min(int(time.monotonic() - started), int(budget_s)), int(budget_s))

        def left_s() -> float:
            return started + budget_s - self._final_s() - time.monotonic()

        with self._builds.running():
            announce("seconds: verifying the default")
            self._set_up()
            while built := self._builds.take(left_s()):
                for candidate in self._try(*built):
                    self._journal.add(candidate)
                    self._proposers[candidate.place].tell(candidate)
                    if left_s() <= 0:
                        return
                announce(f"seconds: {len(self._journal.candidates)} candidates tried")

    def _batches(self) -> Iterator[Batch]:
        """The groups take turns, starting with those that have had the fewest."""
        tried = [one.place for one in self._journal.candidates]
        groups = sorted(self._survey.groups, key=lambda one: tried.count(one.place))
        while groups:
            group = groups.pop(0)
            proposals = iter(self._proposers[group.place].ask, None)
            if policies := list(itertools.islice(proposals, _POLICIES_PER_BUILD)):
                groups.append(group)
                yield Batch(group, policies)

    def _try(self, batch: Batch, libraries: Libraries | BuildError) -> Iterator[Candidate]:
        if isinstance(libraries, BuildError):
            (policy,) = batch.policies
            yield Candidate(batch.group.bucket, policy, [], "did not build", libraries.first_error)
            return
        self._loaded += len(set(libraries.values()))
        for number in range(len(batch.policies)):
            candidate = self._measure(batch, libraries, number, QUICK)
            # The best of many quick measurements would be the luckiest.
            is_best = self._journal.is_best(candidate)
            yield self._measure(batch, libraries, number, FULL) if is_best else candidate
        for library in set(libraries.values()):
            shutil.rmtree(library.parent)

    def _measure(
        self, batch: Batch, libraries: Libraries, number: int, sampling: Sampling
    ) -> Candidate:
        candidate = partial(Candidate, batch.group.bucket, batch.policies[number])
        if self._loaded >= _BUILDS_PER_CHILD:
            self._child.close()
            self._set_up()
        try:
            found = self._child.call("speedups", libraries, number, sampling, limit_s=self._limit_s)
        except Lost as loss:
            self._loaded = _BUILDS_PER_CHILD  # the next candidate needs a new child
            return candidate(dropped="hung" if loss.hung else "crashed", reason=loss.reason)
        if not isinstance(found, Failure):
            return candidate(found)
        if found.status != "wrong":
            return candidate(dropped="failed", reason=found.reason)
        self._loaded = _BUILDS_PER_CHILD  # it may have overwritten what the next is held to
        return candidate(dropped="wrong", reason=found.reason)

    def _set_up(self) -> None:
        self._set_up_s, self._loaded = ask(self._child, "set_up"), 0

    def _final_s(self) -> float:
        stock = [one for group in self._survey.groups for one in group.cases.values()]
        waves = math.ceil(len(set(stock)) / core_count())
        building = waves * statistics.median(self._builds.durations_s or [0])
        measuring = _FINAL_S_PER_CASE * len(stock) + _FINAL_SET_UPS * self._set_up_s
        return _FINAL_MEASUREMENTS * (building + measuring + _FINAL_FIXED_S)
