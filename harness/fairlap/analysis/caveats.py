"""What a reader must know before trusting a run: failures, gaps and disturbances."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

import pandas as pd

from fairlap.analysis.plausibility import screened
from fairlap.results.records import DEVICE_TIMERS, TIMERS, CaseRecord, Run, Status, Telemetry

_NAMED_CASES = 3
# An interval over its median.
_NOISY_WIDTH = {"cold": 0.1, "warm": 0.1, "wall": 0.5, "call": 0.5, "step": 0.5, "host": 0.5}
BUSY_HOST = 0.2  # the share of the cores that other processes used


def has_failures(run: Run) -> bool:
    return any(one.is_broken for case in screened(run).cases for one in case.measurements)


def is_host_busy(case: CaseRecord) -> bool:
    return (case.host_load or 0) >= BUSY_HOST


def is_disturbed(case: CaseRecord) -> bool:
    return bool(case.telemetry and (case.telemetry.throttled_by or case.telemetry.other_processes))


def incompleteness(run: Run) -> str | None:
    planned = len(run.header.planned)
    return f"it holds {len(run.cases)} of {planned} cases" if len(run.cases) < planned else None


def gaps(run: Run, *, with_unsupported: bool = True) -> list[str]:
    """What the run lacks, as sentences, the most serious first."""
    found = not_measured(run, with_unsupported=with_unsupported)
    if lack := incompleteness(run):
        found.insert(0, f"This run is incomplete: {lack}.")
    if shard := run.header.settings.shard:
        found.append("This is shard {} of {}: `fairlap merge` joins them.".format(*shard))
    if overrides := run.header.settings.overrides:
        found.append(f"The experiments were changed with --set: {'; '.join(overrides)}.")
    if run.header.settings.quick:
        found.append(
            "This is a --quick run: with so few rounds its intervals are too narrow. "
            "Quote a full run."
        )
    return found


def not_measured(run: Run, *, with_unsupported: bool = True) -> list[str]:
    """The unsupported cases are those that an implementation was never made for."""
    return [
        *_not_measured(run, "wrong", "WRONG, so not timed"),
        *_not_measured(screened(run), "impossible", "IMPOSSIBLE, so left out of every mean"),
        *_not_measured(run, "error", "ERROR"),
        *_not_measured(run, "skipped", "Skipped", with_unsupported),
    ]


def caveats_of(
    run: Run, cases: Sequence[CaseRecord], timers: Collection[str], covers: Collection[str] = ()
) -> Iterator[str]:
    """What a table or a figure of those cases and timers must say, wherever it is pasted.

    `covers` names the experiments that it stands for, since one may have no case at all.
    """
    settings, names = run.header.settings, {*covers, *(case.experiment for case in cases)}
    planned = sum(len(one.cases) for one in run.header.experiments if one.name in names)
    if (held := sum(case.experiment in names for case in run.cases)) < planned:
        yield f"The run is incomplete: it holds {held} of these {planned} cases."
    if settings.quick:
        yield "This is a --quick run."
    if settings.overrides:
        yield f"The cases were changed with --set: {'; '.join(settings.overrides)}."
    yield from conditions(cases, timers)
    if broken := {one.impl: None for case in cases for one in case.measurements if one.is_broken}:
        yield f"Left out where wrong or in error: {', '.join(broken)}."


def conditions(cases: Sequence[CaseRecord], timers: Collection[str] = TIMERS) -> Iterator[str]:
    if any(map(is_disturbed, cases)):
        yield "The GPU was throttled or shared."
    if set(timers).difference(DEVICE_TIMERS) and any(map(is_host_busy, cases)):
        yield "The host was busy."


def run_caveats(run: Run) -> list[str]:
    """For whatever draws on the whole run."""
    return [*caveats_of(run, run.cases, TIMERS, [one.name for one in run.header.experiments])]


def disturbances(run: Run, times: pd.DataFrame) -> list[str]:
    """What may have distorted the run's times, as sentences."""
    return [
        *_disturbed(run, "Another process used the GPU", lambda seen: seen.other_processes > 0),
        *_disturbed(run, "The GPU was throttled", lambda seen: bool(seen.throttled_by)),
        *_disturbed(run, "The SM clock moved", lambda seen: len(seen.sm_clocks_mhz) > 1),
        *_disturbed(run, "NVML gave no clocks", lambda seen: not seen.sm_clocks_mhz),
        *_busy_host(run),
        *_noisy(times),
    ]


def _busy_host(run: Run) -> Iterator[str]:
    if busy := list(filter(is_host_busy, run.cases)):
        yield (
            f"The host was busy during {_name_cases(list(map(_name, busy)))}: other processes used "
            f"up to {max(case.host_load or 0 for case in busy):.0%} of its cores. That slows CPU "
            "code most, so do not quote speedups over it."
        )
    serial: dict[str, dict[str, None]] = defaultdict(dict)
    for case in run.cases:
        for one in case.measurements:
            if 2 * one.serial_samples > sum(map(len, one.rounds)):
                serial[one.impl][_name(case)] = None
    for impl, cases in serial.items():
        yield f"Threads slowed {impl} in {_name_cases(list(cases))}, so it was timed on one thread."


def _noisy(times: pd.DataFrame) -> list[str]:
    times = times.dropna(subset="median_us")
    times = times.assign(width=(times["ci_high_us"] - times["ci_low_us"]) / times["median_us"])
    found = []
    for timer, limit in _NOISY_WIDTH.items():
        rows = times[times["timer"] == timer]
        if len(noisy := rows[rows["width"] > limit]):
            worst = noisy.iloc[noisy["width"].argmax()]
            found.append(
                f"Noise: {len(noisy)} of {len(rows)} {timer} times have an interval wider than "
                f"{limit:.0%} of the median. The widest is {worst['width']:,.0%}, for "
                f"{worst['impl']} in {worst['experiment']} ({worst['case']})."
            )
    return found


def _not_measured(
    run: Run, status: Status, heading: str, with_unsupported: bool = True
) -> list[str]:
    # Dicts as ordered sets.
    impls: dict[str, dict[str, None]] = defaultdict(dict)
    cases: dict[str, dict[str, None]] = defaultdict(dict)
    for case in run.cases:
        for one in case.measurements:
            if one.status == status and (with_unsupported or one.missing != "support"):
                impls[one.reason][one.impl] = None
                cases[one.reason][_name(case)] = None
    return [
        f"{heading}: {', '.join(impls[reason])} in {_name_cases(list(cases[reason]))}: {reason}."
        for reason in impls
    ]


def _disturbed(run: Run, what: str, applies: Callable[[Telemetry], bool]) -> list[str]:
    touched = [_name(case) for case in run.cases if case.telemetry and applies(case.telemetry)]
    return [f"{what} during {', '.join(touched)}."] if touched else []


def _name(case: CaseRecord) -> str:
    return f"{case.experiment} ({case.case})"


def _name_cases(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= _NAMED_CASES else f"{len(names)} cases"
