"""Builds candidates on all cores but one, and has each measured as soon as it is built."""

import itertools
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path

from fairlap.benchmarks.topk.axes import Axes
from fairlap.benchmarks.topk.policy import SubPolicy
from fairlap.benchmarks.topk.tuned import under
from fairlap.common.watchdog import abandon, core_count, watched
from fairlap.jit.cache import BuildError, build
from fairlap.measure.isolation import Isolated, Lost, ask
from fairlap.run.failure import Failure
from fairlap.run.recording import Progress
from fairlap.tune.journal import Candidate, Journal
from fairlap.tune.space import Proposer
from fairlap.tune.trials import Group, Survey

# A process cannot unload a library, and each one has a CUDA runtime of its own.
_CANDIDATES_PER_CHILD = 200
_BUILT_AHEAD = 2  # so that no core idles during a measurement
# What the final measurement takes. It has two cases for each one of the search.
_FINAL_S_PER_CASE, _FINAL_SET_UPS, _FINAL_FIXED_S = 2.0, 2, 15.0
_FINAL_MEASUREMENTS = 2  # in case a winner fails the first

Libraries = dict[Axes, Path]


class Search:
    def __init__(self, child: Isolated, survey: Survey, journal: Journal, limit_s: float) -> None:
        self._child, self._survey, self._journal, self._limit_s = child, survey, journal, limit_s
        self._set_up_s = self._build_s = 0.0
        self._loaded = 0
        seed = survey.header.settings.seed + len(journal.candidates)  # or a resumption would repeat
        self._proposers = {
            one.place: Proposer(*one.place, (seed + number) % 2**32, copies=one.has_short_rows)
            for number, one in enumerate(survey.groups)
        }
        for candidate in journal.candidates:
            self._proposers[candidate.place].tell(candidate)

    def run(self, started: float, budget_s: float, progress: Progress) -> None:
        """It leaves enough of the budget to build the winners, and to measure them again."""
        workers, proposals = max(core_count() - 1, 1), self._proposals()
        building: dict[Future[Libraries], tuple[Group, SubPolicy]] = {}

        def announce(step: str) -> None:
            progress(step, min(int(time.monotonic() - started), int(budget_s)), int(budget_s))

        def left_s() -> float:
            return started + budget_s - self._final_s() - time.monotonic()

        with watched() as scratch, ThreadPoolExecutor(workers) as pool:

            def start_builds() -> None:
                for one in itertools.islice(proposals, workers + _BUILT_AHEAD - len(building)):
                    building[pool.submit(self._build, *one, scratch.folder)] = one

            try:
                announce("seconds: verifying the default")
                start_builds()
                self._set_up()
                while left_s() > 0 and (done := wait(building, left_s(), FIRST_COMPLETED).done):
                    built = next(future for future in building if future in done)
                    candidate = self._try(*building.pop(built), built.result)
                    self._journal.add(candidate)
                    self._proposers[candidate.place].tell(candidate)
                    start_builds()
                    announce(f"seconds: {len(self._journal.candidates)} candidates tried")
            finally:
                abandon(pool)

    def _proposals(self) -> Iterator[tuple[Group, SubPolicy]]:
        """The groups take turns, starting with those that have had the fewest."""
        tried = [one.place for one in self._journal.candidates]
        groups = sorted(self._survey.groups, key=lambda one: tried.count(one.place))
        while groups:
            group = groups.pop(0)
            if policy := self._proposers[group.place].ask():
                groups.append(group)
                yield group, policy

    def _build(self, group: Group, policy: SubPolicy, folder: Path) -> Libraries:
        built, started = {}, time.monotonic()
        for stock in set(group.cases.values()):
            tuned = under(policy, stock)
            built[stock] = build(tuned.source, self._survey.compiler, tuned.defines, folder)
        self._build_s = max(self._build_s, (time.monotonic() - started) / len(built))
        return {axes: built[stock] for axes, stock in group.cases.items()}

    def _try(self, group: Group, policy: SubPolicy, built: Callable[[], Libraries]) -> Candidate:
        def dropped(how: str, reason: str) -> Candidate:
            return Candidate(group.bucket, policy, dropped=how, reason=reason)

        try:
            libraries = built()
        except BuildError as error:
            return dropped("did not build", error.first_error)
        if self._loaded >= _CANDIDATES_PER_CHILD:
            self._child.close()
            self._set_up()
        self._loaded += 1
        try:
            found = self._child.call("speedups", libraries, limit_s=self._limit_s)
        except Lost as loss:
            self._loaded = _CANDIDATES_PER_CHILD  # the next candidate needs a new child
            return dropped("hung" if loss.hung else "crashed", loss.reason)
        finally:
            for library in set(libraries.values()):
                shutil.rmtree(library.parent)
        if not isinstance(found, Failure):
            return Candidate(group.bucket, policy, found)
        if found.status != "wrong":
            return dropped("failed", found.reason)
        self._loaded = _CANDIDATES_PER_CHILD  # it may have overwritten what the next is held to
        return dropped("wrong", found.reason)

    def _set_up(self) -> None:
        self._set_up_s, self._loaded = ask(self._child, "set_up"), 0

    def _final_s(self) -> float:
        cases = sum(len(group.cases) for group in self._survey.groups)
        measuring = _FINAL_S_PER_CASE * cases + _FINAL_SET_UPS * self._set_up_s
        return _FINAL_MEASUREMENTS * (self._build_s + measuring + _FINAL_FIXED_S)
