"""Follows each speedup across many runs on one GPU model, and finds steps and slow drift."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import pandas as pd
from scipy.stats import kendalltau

from fairlap.analysis.change import (
    FALSE_ALARMS_PER_RUN,
    Change,
    Timing,
    allowance_for,
    time_change,
)
from fairlap.analysis.plausibility import screened
from fairlap.analysis.series import Key, index, is_near_l2, model, on_same_card
from fairlap.analysis.tables import fair_pairs
from fairlap.results.records import Header, Run


@dataclass
class Track:
    """The times of one implementation, timer and input, keyed by the run's position in history."""

    key: Key
    family: str
    peer: bool
    gated: bool
    has_work: bool
    near_l2: bool
    timings: dict[int, Timing] = field(default_factory=dict)
    steps: dict[int, Change] = field(default_factory=dict)
    with_python: bool = False

    def anchor(self, pinned: int) -> int:
        """The pinned run, or the nearest to it that has this track, later ones first."""
        return min(self.timings, key=lambda number: (number < pinned, abs(number - pinned)))

    def stepped_by(self, start: int, stop: int) -> float:
        return math.prod(one.ratio for number, one in self.steps.items() if start < number <= stop)


@dataclass(frozen=True)
class Shift:
    """One implementation's times that moved the same way between the same two runs."""

    impl: str
    start: int
    stop: int
    ratios: dict[Key, float]


@dataclass(frozen=True)
class History:
    runs: list[Header]
    pinned: int
    speedups: pd.DataFrame  # a row per run and speedup: `relative` to its `anchor` value
    steps: list[Shift]
    drifts: list[Shift]  # slowdowns since the pinned run that no step explains
    standing: list[Shift]  # everything in which the last run is slower than the pinned one
    broken: int  # the last run's measurements that are wrong or in error
    unmatched: int  # its gated times that no earlier run has on the same input

    @property
    def failed(self) -> bool:
        return bool(self.drifts or self.standing or self.broken)


def histories(runs: Sequence[Run], pinned: Run | None) -> list[History]:
    """One history per GPU model, pinned to `pinned` or else to the model's first run."""
    if pinned and pinned.header not in [run.header for run in runs]:
        runs = [*runs, pinned]
    by_model: dict[str, list[Run]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.header.provenance.started):
        by_model[model(run.header)].append(run)
    found = []
    for own in by_model.values():
        numbers = (n for n, run in enumerate(own) if pinned and run.header == pinned.header)
        found.append(_follow(own, next(numbers, 0)))
    return found


def _follow(runs: Sequence[Run], pinned: int) -> History:
    """`runs` are in order of time, and `pinned` is the number of the baseline among them."""
    headers = [run.header for run in runs]
    tracks = _tracks(runs)
    comparisons = sum(track.gated for track in tracks.values())

    def change(track: Track, start: int, stop: int, less: float = 1.0) -> Change:
        same_card = on_same_card(headers[start], headers[stop])
        allowance = allowance_for(
            track.key.timer, peer=track.peer, same_card=same_card, near_l2=track.near_l2
        )
        base = track.timings[start]
        base = replace(base, us=base.us * less)
        return time_change(base, track.timings[stop], allowance, comparisons)

    steps, drifts, standing = [], [], []
    for track in tracks.values():
        numbers = list(track.timings)
        for start, stop in pairwise(numbers):
            if (step := change(track, start, stop)).direction:
                track.steps[stop] = step
                steps.append((track.key, start, stop, step.ratio))
        start, stop = track.anchor(pinned), numbers[-1]
        if track.gated and start < stop and (whole := change(track, start, stop)).direction > 0:
            standing.append((track.key, start, stop, whole.ratio))
            if (rest := change(track, start, stop, track.stepped_by(start, stop))).direction > 0:
                drifts.append((track.key, start, stop, rest.ratio))
    drifts += _trends([track for track in tracks.values() if track.gated], pinned)
    return History(
        runs=headers,
        pinned=pinned,
        speedups=_speedups(tracks, headers, pinned),
        steps=_group(steps),
        drifts=_group(drifts),
        standing=_group(standing),
        broken=sum(one.is_broken for case in screened(runs[-1]).cases for one in case.measurements),
        unmatched=sum(one.gated and min(one.timings) == len(runs) - 1 for one in tracks.values()),
    )


def _tracks(runs: Sequence[Run]) -> dict[tuple[Key, str | None], Track]:
    tracks: dict[tuple[Key, str | None], Track] = {}
    for number, run in enumerate(runs):
        on_gpu = run.header.provenance.gpu is not None
        for key, series in index(run).items():
            if series.measurement.status == "ok" and not series.impl.reference:
                case = series.case
                new = Track(
                    key,
                    case.family,
                    series.impl.peer,
                    series.is_gated(on_gpu),
                    case.needed_bytes > 0,
                    is_near_l2(case, run.header),
                    with_python=series.measurement.with_python,
                )
                tracks.setdefault((key, case.input_sha256), new).timings[number] = series.timing
    return tracks


_Move = tuple[Key, int, int, float]


def _trends(tracks: list[Track], pinned: int) -> Iterator[_Move]:
    """Finds implementations whose mean time keeps rising, by steps too small to show alone."""
    groups: dict[tuple[str, str, str], list[Track]] = defaultdict(list)
    for track in tracks:
        groups[track.family, track.key.impl, track.key.timer].append(track)
    for (_, _, timer), group in groups.items():
        ratios: dict[int, dict[Key, float]] = defaultdict(dict)
        for track in group:
            start = track.anchor(pinned)
            for number, timing in track.timings.items():
                if number >= start >= pinned:
                    explained = track.timings[start].us * track.stepped_by(start, number)
                    ratios[number][track.key] = timing.us / explained
        numbers = sorted(ratios)
        means = [statistics.geometric_mean(ratios[number].values()) for number in numbers]
        least = 1 + allowance_for(timer, peer=False, same_card=False).relative / 2
        if len(means) < 3 or means[-1] <= least:
            continue
        # A later step may have won the time back.
        last = numbers[-1]
        actual = (
            one.timings[last].us / one.timings[one.anchor(pinned)].us
            for one in group
            if last in one.timings
        )
        if statistics.geometric_mean(actual) > least:
            chance = kendalltau(numbers, means, alternative="greater").pvalue
            if chance < FALSE_ALARMS_PER_RUN / len(groups):
                for key, ratio in ratios[last].items():
                    yield key, numbers[0], last, ratio


def _group(moves: list[_Move]) -> list[Shift]:
    groups: dict[tuple[int, int, str, bool], dict[Key, float]] = defaultdict(dict)
    for key, start, stop, ratio in moves:
        groups[stop, start, key.impl, ratio > 1][key] = ratio
    return [
        Shift(impl, start, stop, ratios)
        for (stop, start, impl, _), ratios in sorted(groups.items())
    ]


def _speedups(
    tracks: dict[tuple[Key, str | None], Track], headers: list[Header], pinned: int
) -> pd.DataFrame:
    """Normalises each case separately, so that a run with fewer cases does not look like a step."""
    pairs = {family.name: list(fair_pairs(family)) for one in headers for family in one.families}
    rows = []
    for (key, data), own in tracks.items():
        for impl, baseline in pairs[own.family]:
            other = tracks.get((key._replace(impl=baseline), data))
            if impl != key.impl or not other or not own.has_work:
                continue
            if own.with_python != other.with_python:
                continue
            shared = {n: timing for n, timing in own.timings.items() if n in other.timings}
            values = {n: other.timings[n].us / timing.us for n, timing in shared.items()}
            if values:
                anchor = values[replace(own, timings=shared).anchor(pinned)]
                place = own.family, impl, baseline, key.timer
                rows += [(*place, n, data, anchor, value / anchor) for n, value in values.items()]
    names = ["family", "impl", "baseline", "timer", "run"]
    table = pd.DataFrame(rows, columns=[*names, "input", "anchor", "relative"])
    groups = table.drop_duplicates([*names, "input"]).groupby(names, sort=False)
    return groups[["anchor", "relative"]].agg(statistics.geometric_mean).reset_index()
