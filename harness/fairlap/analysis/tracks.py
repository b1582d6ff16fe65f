"""Gathers each time's course over many runs, holding one run's samples at a time."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fairlap.analysis.caveats import is_disturbed
from fairlap.analysis.change import Change, Timing
from fairlap.analysis.doubts import clock_mhz, is_same_clock
from fairlap.analysis.matching import renamed_like
from fairlap.analysis.series import Key, Series, index, is_near_l2, model
from fairlap.results.archive import AnyRun, whole
from fairlap.results.records import CaseRecord, Place, Run


def nearest(runs: Iterable[int], pinned: int) -> int:
    """The pinned run, or else the nearest to it, later ones first."""
    return min(runs, key=lambda number: (number < pinned, abs(number - pinned)))


@dataclass
class Track:
    """The times of one implementation, timer and setting, keyed by the run's number."""

    key: Key
    family: str
    peer: bool
    gated: bool
    has_work: bool
    near_l2: bool
    with_python: bool
    timings: dict[int, Timing] = field(default_factory=dict)
    steps: dict[int, Change] = field(default_factory=dict)
    other_experiments: dict[int, str] = field(default_factory=dict)  # where it had another name

    def anchor(self, pinned: int) -> int:
        return nearest(self.timings, pinned)

    @property
    def microseconds(self) -> dict[int, float]:
        return {number: timing.us for number, timing in self.timings.items()}

    def stepped_by(self, start: int, stop: int) -> float:
        return math.prod(one.ratio for number, one in self.steps.items() if start < number <= stop)


Setting = tuple[str | None, int]  # what times must share: the input's hash and the clock's number
Tracks = dict[tuple[Key, Setting], Track]


class _Clocks:
    """Numbers the SM clocks of one case. Those that are alike share a number."""

    def __init__(self) -> None:
        self._numbers: dict[int, int] = {}  # by MHz
        self.current = 0

    def move_to(self, case: CaseRecord) -> bool:
        """Returns whether the case's clock differs from all earlier ones."""
        if not (mhz := clock_mhz(case)) or is_disturbed(case):
            return False
        alike = [number for other, number in self._numbers.items() if is_same_clock(other, mhz)]
        if self.current not in alike:
            self.current = alike[0] if alike else len(self._numbers)
        self._numbers[mhz] = self.current
        return not alike and self.current > 0


class Gathered(NamedTuple):
    tracks: Tracks
    bases: dict[Key, Series]  # what to hold each of the latest times to
    breaks: dict[str, list[int]]  # by cause, the runs with times that follow no earlier one


def gather(runs: Sequence[AnyRun], pinned: int, latest: Run) -> Gathered:
    """Every case has the name that it has in `latest`."""
    tracks: Tracks = {}
    inputs = {case.place: case.input_sha256 for case in latest.cases}
    best: dict[Key, tuple[tuple[int, ...], Series]] = {}
    breaks: dict[str, list[int]] = defaultdict(list)
    clocks: dict[Place, _Clocks] = defaultdict(_Clocks)
    for number, run in enumerate(runs):
        own = whole(run)
        cases = renamed_like(own, latest)
        experiments = {new.place: old.experiment for old, new in zip(own.cases, cases, strict=True)}
        are_new = [clocks[case.place].move_to(case) for case in cases]
        if any(are_new):
            breaks["the SM clock was a new one"].append(number)
        if any(map(is_disturbed, cases)):
            breaks["the GPU was throttled or shared"].append(number)
        # The latest run is held to itself only if it is the pinned one.
        may_be_base = run.header is not latest.header or number == pinned
        for key, series in index(Run(run.header, cases)).items():
            if model(run.header) == model(runs[0].header):
                setting = series.case.input_sha256, clocks[key[:2]].current
                _extend(tracks, key, setting, series, number, experiments[key[:2]])
            if may_be_base and number >= pinned:
                faults = (
                    series.measurement.status != "ok",
                    inputs.get(key[:2]) != series.case.input_sha256,
                )
                if key not in best or faults < best[key][0]:
                    best[key] = faults, series
    return Gathered(tracks, {key: series for key, (_, series) in best.items()}, breaks)


def _extend(
    tracks: Tracks, key: Key, setting: Setting, series: Series, number: int, experiment: str
) -> None:
    case, gated = series.case, series.is_gated(series.header.provenance.gpu is not None)
    if series.measurement.status != "ok" or is_disturbed(case):
        return
    if series.impl.reference and not gated:
        return
    if (key, setting) not in tracks:
        tracks[key, setting] = Track(
            key,
            case.family,
            series.impl.peer,
            gated,
            case.needed_bytes > 0,
            is_near_l2(case, series.header),
            series.measurement.with_python,
        )
    track = tracks[key, setting]
    track.timings[number] = series.timing
    if experiment != key.experiment:
        track.other_experiments[number] = experiment
