"""Measures a base and a change on one GPU, and takes a second look before the verdict."""

from pathlib import Path

from fairlap.analysis.compare import Comparison, judge
from fairlap.analysis.doubts import OTHER_INPUTS
from fairlap.analysis.matching import renamed_like
from fairlap.results.folder import reopen_cases
from fairlap.results.records import Place
from fairlap.run.sides import Side, WorkingTree


def measure_and_judge(
    base: Side, new: WorkingTree, folder: Path, *, subset: bool = False, force: bool = False
) -> tuple[Comparison, int]:
    """Stores `base` and `new` in `folder`. Also returns how many cases were measured twice."""
    first = judge(base.measure(folder / "base"), new.measure(folder / "new"), subset=subset)
    before, after = first.base, first.new
    if places := _worth_repeating(first):
        renamed = zip(before.cases, renamed_like(before, after), strict=True)
        base_places = {case.place for case, twin in renamed if twin.place in places}
        # In the other order, so that a GPU which slows as it warms cannot blame one side twice.
        reopen_cases(folder / "new", places)
        after = new.measure(folder / "new")
        reopen_cases(folder / "base", base_places)
        before = base.measure(folder / "base")
    return judge(before, after, subset=subset, force=force), len(places)


def _worth_repeating(comparison: Comparison) -> set[Place]:
    unsettled = {
        time.key[:2]
        for time in comparison.times
        if time.gated and time.doubt != OTHER_INPUTS
        if time.doubt or time.change.verdict() in ("slower", "undecided")
    }
    # A wrong result stands. A second try might not show it.
    return unsettled - {(gap.experiment, gap.case) for gap in comparison.failing_gaps}
