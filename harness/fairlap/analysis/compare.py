"""The regression gate: what changed from one run to another, and whether that fails it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fairlap.analysis.caveats import is_disturbed
from fairlap.analysis.change import Change, allowance_for, cause, speedup_change, time_change
from fairlap.analysis.series import Key, Series, index, is_near_l2, model, on_same_card
from fairlap.analysis.tables import fair_pairs, same_kind
from fairlap.errors import GATED_SKIPS, FairlapError
from fairlap.results.records import Header, Run

GapKind = Literal["newly wrong", "missing", "still wrong", "not compared", "added"]
FAILING_GAPS = ("newly wrong", "missing")
UNPLANNED = "the new run was not asked for it"


@dataclass(frozen=True)
class TimeChange:
    key: Key
    base_us: float
    new_us: float
    change: Change
    gated: bool


@dataclass(frozen=True)
class SpeedupChange:
    key: Key
    baseline: str
    base: float
    new: float
    change: Change
    cause: str


@dataclass(frozen=True)
class Gap:
    """An implementation that has a time for a case in at most one of the two runs."""

    kind: GapKind
    experiment: str
    case: str
    impl: str
    reason: str


@dataclass(frozen=True)
class Comparison:
    base: Run
    new: Run
    times: list[TimeChange]
    speedups: list[SpeedupChange]
    gaps: list[Gap]
    forced: Sequence[str] = ()  # why the runs would have been refused

    @property
    def regressions(self) -> list[TimeChange]:
        return [time for time in self.times if time.gated and time.change.direction > 0]

    @property
    def failing_gaps(self) -> list[Gap]:
        return [gap for gap in self.gaps if gap.kind in FAILING_GAPS]

    @property
    def failed(self) -> bool:
        return bool(self.regressions or self.failing_gaps)


def compare(base: Run, new: Run, *, force: bool = False, subset: bool = False) -> Comparison:
    """With `subset`, what `new` was not asked to run is left out, and so is not missing."""
    before, after = index(base), index(new)
    planned = _planned(before, new.header)
    if subset:
        before = {key: series for key, series in before.items() if key in planned}
    timed = {
        key: (before[key], series)
        for key, series in after.items()
        if key in before and before[key].measurement.status == series.measurement.status == "ok"
    }
    gaps = list(dict.fromkeys(_gaps(before, after, planned, base.header, new.header)))
    on_gpu = bool(base.header.provenance.gpu or new.header.provenance.gpu)
    same_card = on_same_card(base.header, new.header)
    gated = {key for key, (_, series) in timed.items() if series.is_gated(on_gpu)}
    times = {}
    for key, (old, series) in timed.items():
        allowance = allowance_for(
            key.timer,
            peer=series.impl.peer,
            same_card=same_card,
            near_l2=is_near_l2(series.case, new.header),
        )
        first, second = old.timing, series.timing
        change = time_change(first, second, allowance, len(gated))
        times[key] = TimeChange(key, first.us, second.us, change, key in gated)
    speedups = list(_speedups(times, after, new.header))
    comparison = Comparison(base, new, list(times.values()), speedups, gaps)

    obstacles = list(_obstacles(comparison, before, after))
    if obstacles and not force:
        raise FairlapError(f"cannot compare: {'; '.join(obstacles)}. Pass --force to do it anyway.")
    return replace(comparison, forced=obstacles)


def _planned(keys: Iterable[Key], header: Header) -> set[Key]:
    cases = set(header.planned)
    only = header.settings.only
    return {key for key in keys if key[:2] in cases and (not only or key.impl in only)}


def _obstacles(
    comparison: Comparison, before: dict[Key, Series], after: dict[Key, Series]
) -> Iterator[str]:
    base, new = comparison.base.header, comparison.new.header
    # A run that lost its GPU is not refused: its cases are missing, and that must fail the gate.
    if bool(base.provenance.gpu) == bool(new.provenance.gpu) and model(base) != model(new):
        yield f"the runs are from different hardware, {model(base)} and {model(new)}"
    lost_gpu = any(one.measurement.missing == "gpu" for one in after.values())
    lost_gpu = lost_gpu and bool(base.provenance.gpu) and not before.keys().isdisjoint(after)
    newly_wrong = any(gap.kind == "newly wrong" for gap in comparison.gaps)
    if not (lost_gpu or newly_wrong or any(time.gated for time in comparison.times)):
        yield "the runs have no gated time in common"
    if differing := {
        time.key[:2]: None
        for time in comparison.times
        if before[time.key].case.input_sha256 != after[time.key].case.input_sha256
    }:
        experiment, case = next(iter(differing))
        yield (
            f"the inputs differ in {len(differing)} of the cases, first {experiment} ({case}), "
            "as they do with another --seed, data file or axis value"
        )
    slower = [after[time.key].case for time in comparison.regressions]
    if slower and all(map(is_disturbed, slower)) and not comparison.failing_gaps:
        yield "the new run is slower only where its GPU was throttled or shared, so measure again"


def _gaps(
    before: dict[Key, Series],
    after: dict[Key, Series],
    planned: set[Key],
    base: Header,
    new: Header,
) -> Iterator[Gap]:
    given = {file.name for file in new.settings.data}
    absent_files = {file.name: file.kind for file in base.settings.data if file.name not in given}
    for key in {**before, **after}:
        old, series = before.get(key), after.get(key)
        was = old.measurement.status if old else None
        now = series.measurement if series else None
        place = key.experiment, key.case, key.impl
        if now and now.is_broken:
            yield Gap("still wrong" if was == now.status else "newly wrong", *place, now.reason)
        elif now and now.status == "ok":
            if was != "ok":
                yield Gap("added", *place, "the base run has no time for it")
        elif old and was != "skipped":
            files = [name for name in old.case.axes.values() if name in absent_files]
            if now:
                # A peer may drop support for a case, but every implementation needs the GPU.
                fails = now.missing in GATED_SKIPS and (now.missing == "gpu" or not old.impl.peer)
                yield Gap("missing" if fails else "not compared", *place, now.reason)
            elif files:
                name = str(files[0])
                yield Gap("not compared", *place, f"it needs --{absent_files[name]} {name}")
            elif old.impl.optional:
                yield Gap("not compared", *place, "the new run does not have it")
            else:
                yield Gap(
                    "missing", *place, "the new run lacks it" if key in planned else UNPLANNED
                )


def _speedups(
    times: dict[Key, TimeChange], series: dict[Key, Series], header: Header
) -> Iterator[SpeedupChange]:
    pairs = {family.name: list(fair_pairs(family)) for family in header.families}
    for key, own in times.items():
        for impl, baseline in pairs[series[key].case.family]:
            other = times.get(key._replace(impl=baseline)) if impl == key.impl else None
            if other and same_kind(series[key].measurement, series[other.key].measurement):
                yield SpeedupChange(
                    key,
                    baseline,
                    other.base_us / own.base_us,
                    other.new_us / own.new_us,
                    speedup_change(own.change, other.change),
                    cause(own.change, other.change),
                )
