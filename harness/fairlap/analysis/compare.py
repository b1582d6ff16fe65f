"""The regression gate: what changed from one run to another, and whether that fails it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fairlap.analysis.caveats import incompleteness
from fairlap.analysis.change import Change, allowance_for, cause, speedup_change, time_change
from fairlap.analysis.doubts import doubt_about
from fairlap.analysis.matching import renamed_like
from fairlap.analysis.series import Key, Series, index, is_near_l2, model, on_same_card
from fairlap.analysis.tables import fair_pairs, same_kind
from fairlap.errors import GATED_SKIPS, FairlapError
from fairlap.results.records import Header, Run

GapKind = Literal["newly wrong", "missing", "still wrong", "not compared", "added"]
FAILING_GAPS = ("newly wrong", "missing")
UNPLANNED = "the new run was not asked for it"
_LACKING = "the new run lacks it"


@dataclass(frozen=True)
class TimeChange:
    key: Key
    base_us: float
    new_us: float
    change: Change
    gated: bool
    doubt: str = ""  # why a gated time can neither fail nor pass
    same_code: bool | None = None  # whether its machine code is; None if a run does not say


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
    forced: Sequence[str] = ()  # the obstacles that --force set aside
    obstacles: Sequence[str] = ()  # why there is no verdict

    @property
    def regressions(self) -> list[TimeChange]:
        slower = [time for time in self.times if time.gated and time.change.direction > 0]
        return [time for time in slower if self.forced or not time.doubt]

    @property
    def doubted(self) -> list[TimeChange]:
        return [time for time in self.times if time.doubt]

    @property
    def failing_gaps(self) -> list[Gap]:
        return [gap for gap in self.gaps if gap.kind in FAILING_GAPS]

    @property
    def failed(self) -> bool:
        return not self.obstacles and bool(self.regressions or self.failing_gaps)

    def refuse_if_blocked(self) -> None:
        if self.obstacles:
            why = "; ".join(self.obstacles)
            raise FairlapError(f"cannot compare: {why}. Pass --force to do it anyway.")


def compare(base: Run, new: Run, *, force: bool = False, subset: bool = False) -> Comparison:
    """As `judge`, but it raises where there is no verdict."""
    comparison = judge(base, new, force=force, subset=subset)
    comparison.refuse_if_blocked()
    return comparison


def judge(base: Run, new: Run, *, force: bool = False, subset: bool = False) -> Comparison:
    """With `subset`, what `new` was not asked to run is left out, and so is not missing."""
    before = index(Run(base.header, renamed_like(base, new)))
    comparison = judge_against(before, base, new, subset=subset)
    return replace(comparison, forced=comparison.obstacles, obstacles=()) if force else comparison


def judge_against(before: dict[Key, Series], base: Run, new: Run, *, subset: bool) -> Comparison:
    """`before` has the names of `new`. It may draw on other runs from `base`'s hardware."""
    after, planned = index(new), _planned(before, new.header)
    if subset:
        before = {key: series for key, series in before.items() if key in planned}
    times = _times(before, after, base.header, new.header)
    gaps = list(dict.fromkeys(_gaps(before, after, planned, base.header, new.header)))
    # A run that was cut short fails, even where the base does not know its lost cases by name.
    accounted_for = {case.place for case in new.cases} | {
        (gap.experiment, gap.case) for gap in gaps
    }
    lost = (place for place in new.header.planned if place not in accounted_for)
    gaps += [Gap("missing", *place, "all", _LACKING) for place in lost]
    speedups = list(_speedups(times, after, new.header))
    comparison = Comparison(base, new, list(times.values()), speedups, gaps)
    return replace(comparison, obstacles=list(_obstacles(comparison, before, after)))


def _planned(keys: Iterable[Key], header: Header) -> set[Key]:
    cases = set(header.planned)
    only = header.settings.only
    return {key for key in keys if key[:2] in cases and (not only or key.impl in only)}


def _times(
    before: dict[Key, Series], after: dict[Key, Series], base: Header, new: Header
) -> dict[Key, TimeChange]:
    timed = {
        key: (before[key], series)
        for key, series in after.items()
        if key in before and before[key].measurement.status == series.measurement.status == "ok"
    }
    on_gpu = bool(base.provenance.gpu or new.provenance.gpu)
    gated = {key for key, (_, series) in timed.items() if series.is_gated(on_gpu)}
    times = {}
    for key, (old, series) in timed.items():
        allowance = allowance_for(
            key.timer,
            peer=series.impl.peer,
            same_card=on_same_card(old.header, new),
            near_l2=is_near_l2(series.case, new),
        )
        first, second = old.timing, series.timing
        change = time_change(first, second, allowance, len(gated))
        doubt = doubt_about(change, old.case, series.case) if key in gated else ""
        was, now = (one.case.machine_code.get(key.impl) for one in (old, series))
        same_code = was == now if was and now else None
        times[key] = TimeChange(key, first.us, second.us, change, key in gated, doubt, same_code)
    return times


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
    # One finding fails the gate, whatever is in doubt elsewhere.
    if comparison.failed:
        return
    yield from describe_doubts(comparison)
    lack = incompleteness(comparison.base)
    if lack and any(gap.kind == "added" for gap in comparison.gaps):
        yield f"the base run was cut short ({lack}), so finish it with --resume"
    for key, series in after.items():
        if series.measurement.missing == "build" and series.is_gated(bool(new.provenance.gpu)):
            yield f"{key.impl} was not measured, since {series.measurement.reason}"
            break


def describe_doubts(comparison: Comparison) -> Iterator[str]:
    for doubt in dict.fromkeys(time.doubt for time in comparison.doubted):
        cases = {time.key[:2]: None for time in comparison.doubted if time.doubt == doubt}
        where = "in {} of the cases, first {} ({})".format(len(cases), *next(iter(cases)))
        yield f"{where}, {doubt}"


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
                yield Gap("missing", *place, _LACKING if key in planned else UNPLANNED)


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
