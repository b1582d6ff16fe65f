"""Follows each time across many runs on one GPU model, and finds steps and slow drift."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
from scipy.stats import kendalltau

from fairlap.analysis.change import FALSE_ALARMS_PER_RUN, Change, allowance_for, time_change
from fairlap.analysis.compare import Comparison, judge, judge_against
from fairlap.analysis.courses import speedup_courses, time_courses
from fairlap.analysis.plausibility import screened
from fairlap.analysis.series import Key, model, on_same_card
from fairlap.analysis.tracks import Track, gather
from fairlap.results.archive import AnyRun, StoredRun, whole
from fairlap.results.records import Header

# A model is retired once another has had this many runs since its last, or this long has passed.
_RETIRED_AFTER_RUNS, _RETIRED_AFTER = 2, timedelta(days=7)


@dataclass(frozen=True)
class Shift:
    """One implementation's times that moved between the same two runs."""

    impl: str
    start: int
    stop: int
    ratios: dict[Key, float]
    gated: list[Key]

    @property
    def mean(self) -> float:
        return statistics.geometric_mean(self.ratios.values())

    @property
    def extreme(self) -> tuple[Key, float]:
        return (max if self.mean > 1 else min)(self.ratios.items(), key=lambda item: item[1])

    @property
    def cases(self) -> int:
        return len({key[:2] for key in self.ratios})


def largest_first(shifts: Iterable[Shift]) -> list[Shift]:
    return sorted(shifts, key=lambda shift: -abs(math.log(shift.mean)))


@dataclass(frozen=True)
class History:
    runs: list[Header]
    pinned: int
    tracks: list[Track]
    # A row for each run and line, whose value is `relative` to the line's `anchor`.
    times: pd.DataFrame
    speedups: pd.DataFrame
    steps: list[Shift]  # largest first
    breaks: dict[str, list[int]]  # by cause, the runs in which a step could not be looked for
    hidden_step: float | None  # the ratio that a quarter of the gated times would not show
    drifts: list[Shift]  # slowdowns since the pinned run that no step explains
    standing: list[Shift]  # everything in which the last run is slower than the pinned one
    broken: int  # the last run's measurements that are wrong or in error
    unmatched: int  # its gated times that no earlier run has on the same input
    held_to_later: int  # its gated times whose base is later than the pinned run
    comparison: Comparison  # the gate's verdict on it
    folders: list[str]  # each run's name, or "" if it is not stored
    retired: bool = False

    @property
    def hardware(self) -> str:
        return model(self.runs[0])

    @property
    def failed(self) -> bool:
        return not self.retired and bool(self.comparison.failed or self.drifts or self.broken)

    @property
    def obstacles(self) -> Sequence[str]:
        """Why the last run has no verdict."""
        return () if self.retired else self.comparison.obstacles


def histories(runs: Sequence[AnyRun], pinned: AnyRun | None) -> list[History]:
    """One history for each model of GPU, or of CPU."""
    runs = [*runs, pinned] if pinned and all(run.header != pinned.header for run in runs) else runs
    runs = sorted(runs, key=_started)
    found = []
    for own in _by_hardware(runs):
        # The base is the first that exists of: the pinned run if it is one of these, their first
        # before the last, the pinned run if it was given for this very run, and the last itself.
        bases = [run for run in own if pinned and run.header == pinned.header] + own[:-1]
        bases += [pinned] if pinned and own[-1] is runs[-1] else own[-1:]
        found.append(replace(_follow(own, bases[0]), retired=_is_retired(own[-1], runs)))
    return found


def _by_hardware(runs: Sequence[AnyRun]) -> Iterable[list[AnyRun]]:
    """A run that lost its GPU stays with it, since a new history of its CPU would pass."""
    groups: dict[str, list[AnyRun]] = defaultdict(list)
    on_gpus: list[Header] = []
    for run in runs:
        home, cpu = run.header, run.header.provenance.cpu
        if run.header.provenance.gpu:
            on_gpus.insert(0, run.header)
        elif on_gpus and _lacks_a_gpu(run):
            # A run does not name its machine, so its CPU is the best sign of which GPU it had.
            home = next((one for one in on_gpus if one.provenance.cpu == cpu), on_gpus[0])
        groups[model(home)].append(run)
    return groups.values()


def _lacks_a_gpu(run: AnyRun) -> bool:
    return any(one.missing == "gpu" for case in run.cases for one in case.measurements)


def _started(run: AnyRun) -> datetime:
    return datetime.fromisoformat(run.header.provenance.started).astimezone(UTC)


def _is_retired(last: AnyRun, runs: Sequence[AnyRun]) -> bool:
    since = Counter(model(run.header) for run in runs if _started(run) > _started(last))
    is_old = _started(runs[-1]) - _started(last) > _RETIRED_AFTER
    return is_old or max(since.values(), default=0) >= _RETIRED_AFTER_RUNS


def _follow(runs: Sequence[AnyRun], base: AnyRun) -> History:
    """`runs` are in order of time. A `base` that is not among them gives the verdict alone."""
    headers, latest, last = [run.header for run in runs], whole(runs[-1]), len(runs) - 1
    pinned = next((number for number, run in enumerate(runs) if run is base), last)
    tracks, bases, breaks = gather([*runs[:-1], latest], pinned, latest)
    if runs[pinned] is base:
        comparison = judge_against(bases, whole(base), latest, subset=True)
    else:
        comparison = judge(whole(base), latest)
    comparisons = sum(track.gated for track in tracks.values())

    def change(track: Track, start: int, stop: int, less: float = 1.0) -> Change:
        same_card = on_same_card(headers[start], headers[stop])
        allowance = allowance_for(
            track.key.timer, peer=track.peer, same_card=same_card, near_l2=track.near_l2
        )
        base = track.timings[start]
        base = replace(base, us=base.us * less)
        return time_change(base, track.timings[stop], allowance, comparisons)

    moves, drifts = [], []
    visible: dict[bool, list[float]] = defaultdict(list)  # by whether it is in the last run
    for track in tracks.values():
        start, *later = track.timings
        for stop in later:
            step = change(track, start, stop)
            if track.gated:
                visible[stop == last].append(step.margin * step.spread)
            # A time that is too noisy would hide a step just after it, so it is passed over.
            before, after = track.timings[start], track.timings[stop]
            if step.direction or after.spread <= max(step.margin, before.spread):
                if not 1 / step.margin <= step.ratio <= step.margin:
                    moves.append((track, start, stop, step))
                start = stop
    steps = _mark_steps(moves)
    # Only what the last run measured can still be slow.
    current = [track for track in tracks.values() if track.gated and last in track.timings]
    for track in current:
        start = track.anchor(pinned)
        rest = change(track, start, last, track.stepped_by(start, last))
        # Each step that is taken out is itself known only to within the allowance.
        rest = replace(rest, margin=rest.margin ** (1 + sum(run > start for run in track.steps)))
        if rest.direction > 0 and change(track, start, last).direction > 0:
            drifts.append((track.key, start, last, rest.ratio))
    numbers = {id(header): number for number, header in enumerate(headers)}
    standing = [
        (time.key, numbers[id(bases[time.key].header)], last, time.change.ratio)
        for time in comparison.regressions
        if runs[pinned] is base
    ]
    gated = {track.key for track in tracks.values() if track.gated}
    return History(
        runs=headers,
        pinned=pinned,
        tracks=list(tracks.values()),
        times=time_courses(tracks, pinned),
        speedups=speedup_courses(tracks, headers, pinned),
        steps=_group(steps, gated),
        breaks=breaks,
        hidden_step=max((float(np.quantile(one, 0.75)) for one in visible.values()), default=None),
        drifts=_group([*drifts, *_trends(current, pinned)], gated, by_direction=False),
        standing=_group(standing, gated),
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


def _mark_steps(moves: list[tuple[Track, int, int, Change]]) -> list[_Move]:
    """A move that is too noisy to be sure of alone is part of a step that other cases show."""
    together = defaultdict(list)
    for track, start, stop, change in moves:
        together[track.key.impl, start, stop, change.ratio > 1].append((track, change))
    steps = []
    for (_, start, stop, _), group in together.items():
        if any(change.direction for _, change in group):
            for track, change in group:
                track.steps[stop] = change
                steps.append((track.key, start, stop, change.ratio))
    return steps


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


def _group(moves: list[_Move], gated: set[Key], *, by_direction: bool = True) -> list[Shift]:
    groups: dict[tuple[int, int, str, bool], dict[Key, float]] = defaultdict(dict)
    for key, start, stop, ratio in moves:
        groups[stop, start, key.impl, by_direction and ratio > 1][key] = ratio
    return largest_first(
        Shift(impl, start, stop, ratios, [key for key in ratios if key in gated])
        for (stop, start, impl, _), ratios in sorted(groups.items())
    )
