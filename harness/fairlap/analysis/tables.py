"""A run's times and speedups, as data frames."""

import statistics
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from fairlap.analysis.caveats import is_host_busy
from fairlap.analysis.intervals import estimate, speedup
from fairlap.analysis.plausibility import screened
from fairlap.results.records import CaseRecord, FamilyInfo, Measurement, Run

_CASE = ["family", "experiment", "case", "input", "valid_bytes", "needed_bytes"]
_CASE += ["own_data", "host_busy"]
_FLAGS = {"own_data": bool, "host_busy": bool}
_PAIR = ["impl", "baseline", "timer"]
_TIME = ["median_us", "ci_low_us", "ci_high_us"]


def _place(case: CaseRecord) -> list[object]:
    names = case.family, case.experiment, case.case
    sizes = case.valid_bytes, case.needed_bytes
    return [*names, case.input_sha256, *sizes, bool(case.data), is_host_busy(case)]


def time_table(run: Run) -> pd.DataFrame:
    """A row per case, implementation and timer. Only `ok` rows have times."""
    rows = []
    for case in screened(run).cases:
        for one in case.measurements:
            times = [np.nan] * 3
            if one.status == "ok":
                time = estimate(one.rounds, one.resolution_us)
                times = [time.median, time.low, time.high]
            outcome = [one.impl, one.timer, one.status, one.reason, one.launches, one.with_python]
            rows.append([*_place(case), *outcome, *times])
    columns = [*_CASE, "impl", "timer", "status", "reason", "launches", "with_python", *_TIME]
    return pd.DataFrame(rows, columns=columns).astype(_FLAGS)


def part_table(run: Run) -> pd.DataFrame:
    """A row per part, for the implementations that report their time by phase."""
    rows = []
    for case in run.cases:
        for one in case.measurements:
            for part, rounds in one.parts.items():
                time = estimate(rounds, one.resolution_us)
                place = [*_place(case), one.impl, one.timer, part]
                rows.append([*place, time.median, time.low, time.high])
    return pd.DataFrame(rows, columns=[*_CASE, "impl", "timer", "part", *_TIME])


def fair_pairs(family: FamilyInfo) -> Iterator[tuple[str, str]]:
    """(implementation, baseline) wherever both do the same job."""
    device = {impl.name: impl.device for impl in family.implementations}
    for impl in family.implementations:
        if impl.reference or impl.covers != "compute":
            continue
        for baseline in family.baselines:
            if baseline == impl.name:
                break
            # Do not compare CPU code with a round trip, whose time includes copies it never needs.
            if impl.device == "cuda" or device[baseline] == "cpu":
                yield impl.name, baseline


def same_kind(a: Measurement, b: Measurement) -> bool:
    """Whether two times may be divided: the same timer, and Python in both or in neither."""
    return (a.timer, a.with_python) == (b.timer, b.with_python)


def speedup_table(run: Run) -> pd.DataFrame:
    """A row per case, fair pair and timer, where both sides have a verified time."""
    return ratio_table(run, {one.name: list(fair_pairs(one)) for one in run.header.families})


def ratio_table(run: Run, pairs: Mapping[str, Sequence[tuple[str, str]]]) -> pd.DataFrame:
    """The speedup table of any (implementation, baseline) pairs, given by family."""
    rows = []
    for case in screened(run).cases:
        timed = [one for one in case.measurements if one.status == "ok"]
        times = {(one.impl, one.timer): estimate(one.rounds, one.resolution_us) for one in timed}
        place = [*_place(case), case.needed_bytes > 0]
        for impl, baseline in pairs.get(case.family, ()):
            for own in (one for one in timed if one.impl == impl):
                if any(one.impl == baseline and same_kind(own, one) for one in timed):
                    ours, theirs = times[impl, own.timer], times[baseline, own.timer]
                    ratio = speedup(theirs, ours)
                    numbers = ratio.median, ratio.low, ratio.high, theirs.median - ours.median
                    rows.append([*place, impl, baseline, own.timer, *numbers])
    columns = [*_CASE, "has_work", *_PAIR, "speedup", "ci_low", "ci_high", "saved_us"]
    return pd.DataFrame(rows, columns=columns).astype(_FLAGS | {"has_work": bool})


def distinct(speedups: pd.DataFrame) -> pd.DataFrame:
    """Drops the cases that have no work to do, or that repeat an earlier case's input."""
    return speedups[speedups["has_work"]].drop_duplicates(["input", *_PAIR])


def summarise(speedups: pd.DataFrame) -> pd.DataFrame:
    """Each speedup over the distinct cases. A loss is an interval under 1."""
    groups = distinct(speedups).groupby(["family", *_PAIR], sort=False)
    return groups.agg(
        cases=("speedup", "size"),
        geometric_mean=("speedup", statistics.geometric_mean),
        least=("speedup", "min"),
        most=("speedup", "max"),
        losses=("ci_high", lambda high: int((high < 1).sum())),
    ).reset_index()
