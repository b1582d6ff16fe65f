"""The work of `fairlap tune`: search, measure the winners again, and write them down."""

import shlex
import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace
from pathlib import Path

from fairlap.benchmarks.topk.policy import Policy, Tuning
from fairlap.common.output import write_whole
from fairlap.common.watchdog import watched
from fairlap.errors import FairlapError
from fairlap.measure.gpu_lock import gpu_lock
from fairlap.measure.isolation import Isolated, ask
from fairlap.report.blocks import Figure
from fairlap.report.numbers import count
from fairlap.report.render import to_comment
from fairlap.report.study import origin
from fairlap.results.folder import claim_default_folder
from fairlap.results.records import STOCK_CUB, TUNED_CUB, Run
from fairlap.run.recording import Progress, record_run
from fairlap.run.request import RunRequest
from fairlap.run.supervisor import Supervisor
from fairlap.tune.cases import experiment_file, unseen_cases
from fairlap.tune.header import as_header
from fairlap.tune.journal import Candidate, Journal
from fairlap.tune.search import Search
from fairlap.tune.trials import Survey, Trials
from fairlap.tune.verdict import (
    FIGURE,
    OUT_OF_TIME,
    SEARCHED,
    UNSEEN,
    Verdict,
    fault_in,
    judge,
    without_a_winner,
)

POLICY, HEADER, COMMENT, RUN = "policy.toml", "policy.cuh", "comment.md", "run"
_EXPERIMENTS = f"{SEARCHED}.toml", f"{UNSEEN}.toml"
_RESULTS = RUN, POLICY, HEADER, COMMENT, f"{FIGURE}.svg", f"{FIGURE}.png", *_EXPERIMENTS
_FINAL_TIMEOUTS = 6  # a whole measurement may take so many times as long as a search's

Show = Callable[[], AbstractContextManager[Progress]]


@dataclass(frozen=True)
class Tuner:
    request: RunRequest
    limit_s: float  # after which a candidate has hung
    show: Show

    def tune(self, out: Path | None, started: float, budget_s: float) -> tuple[Verdict, Path]:
        """`started` is the `time.monotonic` from which the budget counts."""
        with closing(Isolated(Trials, self.request)) as child:
            survey: Survey = ask(child, "survey")
            for reason, cases in Counter(survey.left_out).items():
                print(f"fairlap: leaving out {count(cases, 'case')}: {reason}.", file=sys.stderr)
            folder, gpu = out or claim_default_folder(), survey.header.provenance.gpu
            journal = Journal(folder, survey.header)
            try:
                with gpu_lock(gpu.card if gpu else None), self.show() as progress:
                    Search(child, survey, journal, self.limit_s).run(started, budget_s, progress)
                child.close()
                # Apart, so that the results of a search before --resume survive a failure here.
                with watched(folder) as staging:
                    verdict = self._conclude(survey, journal, staging.folder, started + budget_s)
                    _write_comment(verdict, staging.folder)
                    _move_results(staging.folder, folder)
            except (KeyboardInterrupt, OSError, FairlapError) as error:
                flags = f"--resume --out {shlex.quote(str(folder))}"
                error.__notes__ = [f"To go on with the search, repeat the command with {flags}"]
                raise
        return verdict, folder

    def _conclude(self, survey: Survey, journal: Journal, folder: Path, end: float) -> Verdict:
        """It leaves a policy in `folder` only if that has won."""
        untimed = _untimed(survey, journal)  # before a winner can be dropped
        winners = journal.winners()
        while winners:
            started = time.monotonic()
            policy = Policy(survey.architecture, tuple(Tuning(w.bucket, w.policy) for w in winners))
            run = self._measure_again(policy, survey, folder)
            have_held = _confirm(winners, survey, run)
            journal.save()
            if have_held:
                verdict = judge(run, journal.candidates, list(untimed), journal.has_untried_winners)
                if verdict.has_won:
                    write_whole({folder / HEADER: as_header(policy, origin(run))})
                else:
                    (folder / POLICY).unlink()
                return verdict
            shutil.rmtree(folder / RUN)
            (folder / POLICY).unlink()
            # If a runner-up fails too, the winners that held are measured again without it.
            now, needed = time.monotonic(), 2 if journal.winners(only_confirmed=True) else 1
            has_time_for_runners_up = now + needed * (now - started) <= end
            winners = journal.winners(only_confirmed=not has_time_for_runners_up)
        # Neither a want of time nor a broken build may pass for a default that is the best.
        for group, reason in untimed.items():
            raise FairlapError(f"no candidate could be timed for {group}: {reason}.")
        if journal.has_untried_winners:
            raise FairlapError(f"the best candidate failed when measured again. {OUT_OF_TIME}")
        return without_a_winner(journal.candidates)

    def _measure_again(self, policy: Policy, survey: Survey, folder: Path) -> Run:
        """An ordinary run of each group's cases, and then of an unseen one for each."""
        searched = [axes for group in survey.groups for axes in group.cases]
        experiments = {
            folder / _EXPERIMENTS[0]: experiment_file("The cases of the search", searched),
            folder / _EXPERIMENTS[1]: experiment_file("Unseen cases", unseen_cases(searched)),
        }
        write_whole(experiments | {folder / POLICY: policy.as_toml()})
        request = replace(
            self.request,
            experiments=list(map(str, experiments)),
            overrides=[],
            only=[STOCK_CUB, TUNED_CUB],
            policy=folder / POLICY,
            seed=self.request.seed + 1,
        )
        bench = Supervisor(request, _FINAL_TIMEOUTS * self.limit_s)
        with closing(bench), self.show() as progress:
            return record_run(bench, folder / RUN, progress)[0]


def _untimed(survey: Survey, journal: Journal) -> dict[str, str]:
    """Why, for each group in which no candidate has been timed."""
    reasons = {}
    for group in survey.groups:
        tried = [one for one in journal.candidates if one.place == group.place]
        if not any(one.speedups for one in tried):
            first = tried and f"the first was dropped ({tried[0].dropped}: {tried[0].reason})"
            reasons[str(group.bucket)] = first or "--budget is too short"
    return reasons


def _confirm(winners: list[Candidate], survey: Survey, run: Run) -> bool:
    """Marks each winner as confirmed or as dropped. Returns whether all have held up."""
    places = [group.place for group in survey.groups for _ in group.cases]
    for winner in winners:
        own = [number for number, place in enumerate(places) if place == winner.place]
        searched, unseen = ([run.cases[first + n] for n in own] for first in (0, len(places)))
        if fault := fault_in(searched, unseen):
            winner.speedups, (winner.dropped, winner.reason) = [], fault
        winner.is_confirmed = not fault
    return all(winner.is_confirmed for winner in winners)


def _write_comment(verdict: Verdict, folder: Path) -> None:
    files: dict[str, str | bytes] = {COMMENT: to_comment(verdict.section)}
    for block in verdict.section.blocks:
        if isinstance(block, Figure):
            files |= {f"{FIGURE}.svg": block.svg, f"{FIGURE}.png": block.png}
    write_whole({folder / name: content for name, content in files.items()})


def _move_results(source: Path, folder: Path) -> None:
    shutil.rmtree(folder / RUN, ignore_errors=True)
    for name in _RESULTS:
        if (source / name).exists():
            (source / name).replace(folder / name)
        else:
            (folder / name).unlink(missing_ok=True)
