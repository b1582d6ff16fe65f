"""Cuts a run down to the cases, implementations and timer that a command's filters name."""

from collections.abc import Sequence
from dataclasses import dataclass
from dataclasses import replace as with_fields

from msgspec.structs import replace

from fairlap.analysis.findings import gpu_peers, over_fastest
from fairlap.analysis.plausibility import screened
from fairlap.analysis.tables import ratio_table, time_table
from fairlap.common.spelling import resolve
from fairlap.common.where import where
from fairlap.errors import FairlapError
from fairlap.report.order import in_reading_order
from fairlap.report.study import Study, studies
from fairlap.results.records import STOCK_CUB, TIMERS, TUNED_CUB, Run

FASTEST = "fastest"  # for --over: the fastest peer of each case


@dataclass(frozen=True)
class Selection:
    studies: list[Study]  # their speedups are those over `over`
    timer: str
    over: str | None
    title: str | None  # of several studies. A single one takes it as its own


def select(
    run: Run,
    experiments: Sequence[str],
    only: Sequence[str],
    conditions: Sequence[str],
    timer: str | None,
    over: str | None,
    title: str | None = None,
) -> Selection:
    run = screened(run)
    known = in_reading_order({case.experiment: None for case in run.cases})
    if not known:
        raise FairlapError("the run holds no case. Finish it with --resume.")
    planned = [one.name for one in run.header.experiments]
    names = [_with_times("experiment", name, known, planned) for name in experiments] or known
    named = [case for case in run.cases if case.experiment in names]
    cases = where(named, conditions, lambda case: case.axes)

    ran = [one for case in cases for one in case.measurements if one.status != "skipped"]
    impls = list(dict.fromkeys(one.impl for one in ran))
    listed = [impl.name for family in run.header.families for impl in family.implementations]
    only = [_with_times("implementation", name, impls, listed) for name in only]
    over = over and _with_times("implementation", over, [*impls, FASTEST], listed)
    timer = _timer(timer, only or impls, over, {(one.impl, one.timer) for one in ran})

    chosen = Run(run.header, cases)
    found = [
        _narrowed(study, run, only, timer, over, title if len(names) == 1 else None)
        for study in studies(chosen, time_table(chosen), ratio_table(chosen, {}))
    ]
    found = [study for study in found if len(study.speedups if over else study.times)]
    if not found and over == FASTEST:
        raise FairlapError(f"no peer has a {timer} time here that can be compared. Drop --over.")
    if not found:
        hint = " A time with Python is never divided by one without, so try --timer call."
        raise FairlapError(
            f"nothing here has a {timer} time to set against a {timer} time of {over}."
            + hint * (timer == "wall")
        )
    return Selection(
        sorted(found, key=lambda one: names.index(one.info.name)),
        timer,
        over,
        title if len(names) > 1 else None,
    )


def _with_times(kind: str, name: str, timed: list[str], valid: Sequence[str]) -> str:
    """A name that is right but has no times is no typo, and gets no guess."""
    if name in valid and name not in timed:
        raise FairlapError(f"{kind} {name} has no times here. Choose from: {', '.join(timed)}.")
    return resolve(kind, name, timed)


def _timer(given: str | None, impls: list[str], over: str | None, ran: set[tuple[str, str]]) -> str:
    """By default the first that all of the named implementations have, else that any has."""
    named = [*impls, over] if over and over != FASTEST else impls
    some = [timer for timer in TIMERS if any((impl, timer) in ran for impl in impls)]
    if not some:
        raise FairlapError("everything in these cases was skipped. The report says why.")
    if given:
        return _with_times("timer", given, some, TIMERS)
    is_everything = {impl for impl, _ in ran} == set(impls)
    needed = named[len(impls) :] if is_everything else named
    return next((t for t in some if all((impl, t) in ran for impl in needed)), some[0])


def _narrowed(
    study: Study, run: Run, only: list[str], timer: str, over: str | None, title: str | None
) -> Study:
    family, times = study.family, study.times
    times = times[(times["timer"] == timer) & (times["status"] != "skipped")]
    baselines = gpu_peers(family) if over == FASTEST else [over] if over else []
    shown = only or list(times["impl"].unique())
    # A tuned CUB does the same part of the job as the stock one.
    partial = family.references - {TUNED_CUB} if over == STOCK_CUB else family.references
    contenders = [impl for impl in shown if impl not in (*partial, *baselines)]
    pairs = [(impl, baseline) for impl in contenders for baseline in baselines]
    speedups = ratio_table(Run(run.header, study.cases), {family.name: pairs})
    speedups = speedups[speedups["timer"] == timer]
    if over == FASTEST:
        speedups = over_fastest(speedups, baselines)
    times = times[times["impl"].isin([*shown, over])]

    swept = [a for a in study.info.swept if len({case.axes.get(a) for case in study.cases}) > 1]
    overhead = None if only else study.info.overhead
    info = replace(study.info, title=title or study.info.title, swept=swept, overhead=overhead)
    return with_fields(study, info=info, run=run, times=times, speedups=speedups)
