"""The mean time and the mean speedups of each implementation, from run to run.

Each case is taken relative to its own pinned value, so that a run with fewer cases does not look
like a step.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence

import pandas as pd

from fairlap.analysis.tables import fair_pairs
from fairlap.analysis.tracks import Setting, Tracks, nearest
from fairlap.results.records import Header

_Values = dict[int, float]  # by run
_MEANS = ["run", "anchor", "relative"]


def time_courses(tracks: Tracks, pinned: int) -> pd.DataFrame:
    lines = defaultdict(list)
    for (key, data), track in tracks.items():
        lines[track.family, key.impl, key.timer].append((data, track))
    rows = [
        (*line, *means)
        for line, cases in lines.items()
        for means in _means(((data, track.microseconds) for data, track in cases), pinned)
    ]
    return pd.DataFrame(rows, columns=["family", "impl", "timer", *_MEANS])


def speedup_courses(tracks: Tracks, headers: Sequence[Header], pinned: int) -> pd.DataFrame:
    families = {family.name: family for header in headers for family in header.families}
    pairs = {name: list(fair_pairs(family)) for name, family in families.items()}
    lines = defaultdict(list)
    for (key, data), own in tracks.items():
        for impl, baseline in pairs[own.family]:
            other = tracks.get((key._replace(impl=baseline), data)) if impl == key.impl else None
            if other and own.has_work and own.with_python == other.with_python:
                lines[own.family, impl, baseline, key.timer].append((data, own, other))
    rows = []
    for line, cases in lines.items():
        speedups = (
            (data, _ratios(other.microseconds, own.microseconds)) for data, own, other in cases
        )
        rows += [(*line, *means) for means in _means(speedups, pinned)]
    return pd.DataFrame(rows, columns=["family", "impl", "baseline", "timer", *_MEANS])


def _ratios(dividends: _Values, divisors: _Values) -> _Values:
    return {run: dividends[run] / divisor for run, divisor in divisors.items() if run in dividends}


def _means(cases: Iterable[tuple[Setting, _Values]], pinned: int) -> list[tuple[float, ...]]:
    """For each run: its number, the mean of its cases' pinned values, and its mean over those."""
    points: dict[int, dict[Setting, tuple[float, float]]] = defaultdict(dict)
    for data, values in cases:
        anchor = values[nearest(values, pinned)] if values else 0
        for run, value in values.items():
            points[run].setdefault(data, (anchor, value / anchor))  # a shared input counts once
    return [
        (run, *map(statistics.geometric_mean, zip(*found.values(), strict=True)))
        for run, found in points.items()
    ]
