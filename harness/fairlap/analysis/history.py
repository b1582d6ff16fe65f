"""Follows each speedup across many runs on one GPU model, and finds steps and slow drift."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pandas as pd
from scipy.stats import kendalltau

from fairlap.analysis.change import FALSE_ALARMS_PER_RUN, Change, allowance_for, time_change
from fairlap.analysis.compare import Comparison, judge, judge_against
from fairlap.analysis.plausibility import screened
from fairlap.analysis.series import Key, model, on_same_card
from fairlap.analysis.tables import fair_pairs
from fairlap.analysis.tracks import Track, Tracks, gather
from fairlap.results.archive import AnyRun, StoredRun, whole
from fairlap.results.records import Header

# A model is retired once another has had this many runs since its last, or this long has passed.
_RETIRED_AFTER_RUNS, _RETIRED_AFTER = 2, timedelta(days=7)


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
    held_to_later: int  # its gated times whose base is later than the pinned run
    comparison: Comparison  # the gate's verdict on it
    folders: list[str]  # each run's name, or "" if it is not stored
    retired: bool = False

    @property
    def failed(self) -> bool:
        return not self.retired and bool(self.comparison.failed or self.drifts or self.broken)

    @property
    def obstacles(self) -> Sequence[str]:
        """Why the last run has no verdict."""
        return () if self.retired else self.comparison.obstacles


def histories(runs: Sequence[AnyRun], pinned: AnyRun | None) -> list[History]:
    """One history per GPU model, pinned to `pinned` or else to the model's first run."""
    if pinned and pinned.header not in [run.header for run in runs]:
        runs = [*runs, pinned]
    runs = sorted(runs, key=_started)
    by_model: dict[str, list[AnyRun]] = defaultdict(list)
    for run in runs:
        by_model[model(run.header)].append(run)
    found = {}
    for name, own in by_model.items():
        numbers = (n for n, run in enumerate(own) if pinned and run.header == pinned.header)
        found[name] = replace(_follow(own, next(numbers, 0)), retired=_is_retired(own[-1], runs))

    name = model(runs[-1].header)
    if pinned and by_model[name] == runs[-1:] and runs[-1].header.provenance.gpu:
        # The user asked for a comparison, and the latest run has nothing of its own to be held to.
        found[name] = replace(found[name], comparison=judge(whole(pinned), whole(runs[-1])))

    # A runner that lost its GPU starts a history of its CPU, which would pass. So the latest run
    # also answers to the GPU that was in use.
    on_gpu = [run for run in runs if run.header.provenance.gpu]
    if on_gpu and not runs[-1].header.provenance.gpu:
        lost = judge(whole(on_gpu[-1]), whole(runs[-1]), subset=True)
        if lost.failed:
            name = model(on_gpu[-1].header)
            found[name] = replace(found[name], comparison=lost, retired=False)
    return list(found.values())


def _started(run: AnyRun) -> datetime:
    return datetime.fromisoformat(run.header.provenance.started).astimezone(UTC)


def _is_retired(last: AnyRun, runs: Sequence[AnyRun]) -> bool:
    since = Counter(model(run.header) for run in runs if _started(run) > _started(last))
    is_old = _started(runs[-1]) - _started(last) > _RETIRED_AFTER
    return is_old or max(since.values(), default=0) >= _RETIRED_AFTER_RUNS


def _follow(runs: Sequence[AnyRun], pinned: int) -> History:
    """`runs` are in order of time, and `pinned` is the number of the baseline among them."""
    headers, latest, last = [run.header for run in runs], whole(runs[-1]), len(runs) - 1
    sources = [*runs[:-1], latest]  # so that the latest is not read again
    tracks, bases = gather(sources, pinned, latest)
    comparison = judge_against(bases, whole(sources[pinned]), latest, subset=True)
    comparisons = sum(track.gated for track in tracks.values())

    def change(track: Track, start: int, stop: int, less: float = 1.0) -> Change:
        same_card = on_same_card(headers[start], headers[stop])
        allowance = allowance_for(
            track.key.timer, peer=track.peer, same_card=same_card, near_l2=track.near_l2
        )
        base = track.timings[start]
        base = replace(base, us=base.us * less)
        return time_change(base, track.timings[stop], allowance, comparisons)

    steps, drifts = [], []
    for track in tracks.values():
        for start, stop in pairwise(track.timings):
            if (step := change(track, start, stop)).direction:
                track.steps[stop] = step
                steps.append((track.key, start, stop, step.ratio))
    # Only what the last run measured can still be slow.
    current = [track for track in tracks.values() if track.gated and last in track.timings]
    for track in current:
        start = track.anchor(pinned)
        rest = change(track, start, last, track.stepped_by(start, last))
        if rest.direction > 0 and change(track, start, last).direction > 0:
            drifts.append((track.key, start, last, rest.ratio))
    numbers = {id(header): number for number, header in enumerate(headers)}
    standing = [
        (time.key, numbers[id(bases[time.key].header)], last, time.change.ratio)
        for time in comparison.regressions
    ]
    return History(
        runs=headers,
        pinned=pinned,
        speedups=_speedups(tracks, headers, pinned),
        steps=_group(steps),
        drifts=_group([*drifts, *_trends(current, pinned)]),
        standing=_group(standing),
        broken=sum(one.is_broken for case in screened(latest).cases for one in case.measurements),
        unmatched=sum(len(track.timings) == 1 for track in current),
        held_to_later=sum(
            time.gated and bases[time.key].header is not headers[pinned]
            for time in comparison.times
        ),
        comparison=comparison,
        folders=[run.folder.resolve().name if isinstance(run, StoredRun) else "" for run in runs],
    )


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


def _speedups(tracks: Tracks, headers: list[Header], pinned: int) -> pd.DataFrame:
    """Normalises each case separately, so that a run with fewer cases does not look like a step."""
    pairs = {family.name: list(fair_pairs(family)) for one in headers for family in one.families}
    lines: dict[tuple[str, ...], list[tuple[str | None, Track, Track]]] = defaultdict(list)
    for (key, data), own in tracks.items():
        for impl, baseline in pairs[own.family]:
            other = tracks.get((key._replace(impl=baseline), data)) if impl == key.impl else None
            if other and own.has_work and own.with_python == other.with_python:
                lines[own.family, impl, baseline, key.timer].append((data, own, other))
    rows = []
    for line, cases in lines.items():
        # An input that several cases share counts once.
        points: dict[int, dict[str | None, tuple[float, float]]] = defaultdict(dict)
        for data, own, other in cases:
            shared = {n: timing for n, timing in own.timings.items() if n in other.timings}
            values = {n: other.timings[n].us / timing.us for n, timing in shared.items()}
            if values:
                anchor = values[replace(own, timings=shared).anchor(pinned)]
                for number, value in values.items():
                    points[number].setdefault(data, (anchor, value / anchor))
        rows += [
            (*line, number, *map(statistics.geometric_mean, zip(*found.values(), strict=True)))
            for number, found in points.items()
        ]
    names = ["family", "impl", "baseline", "timer", "run", "anchor", "relative"]
    return pd.DataFrame(rows, columns=names)
