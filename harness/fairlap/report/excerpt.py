"""A table or a figure that stands alone, for a pull request."""

import statistics
from collections.abc import Iterator

import pandas as pd

from fairlap.analysis.caveats import is_disturbed, is_host_busy
from fairlap.analysis.findings import featured_impl
from fairlap.errors import FairlapError
from fairlap.report.blocks import Block, Figure, Paragraph, Table
from fairlap.report.experiment import experiment_figure
from fairlap.report.figures.strips import speedup_figure
from fairlap.report.numbers import axis_text, count, number
from fairlap.report.selection import FASTEST, Selection
from fairlap.report.study import Study, origin
from fairlap.report.tables import ABSENT, WITH_PYTHON, labels_of, median_cell, speedup_cell
from fairlap.results.records import Run


def excerpt_tables(run: Run, selection: Selection) -> Iterator[Block]:
    for study in selection.studies:
        yield _table(study, selection)
        if study.fixed:
            yield Paragraph(f"Fixed: {study.fixed}.")
    yield Paragraph(" ".join([f"{origin(run)}.", *_caveats(run, selection)]))


def excerpt_figure(selection: Selection) -> Figure:
    (study,) = selection.studies
    if selection.over:
        if selection.over in study.family.references:
            raise FairlapError(
                f"{selection.over} does not do the whole job, so there is no speedup over it. "
                "Drop --over to draw it beside the times."
            )
        over = _named(study, selection.over)
        if selection.over == FASTEST:
            peers = study.speedups["baseline"].map(labels_of(study.family)).unique()
            over += f" ({' or '.join(peers)})"
        return speedup_figure(study, over)
    if study.timed.empty:
        raise FairlapError("nothing here has a time. The report says why.")
    return experiment_figure(study, featured_impl(study.family, study.times))


def _table(study: Study, selection: Selection) -> Table:
    labels, over = labels_of(study.family), selection.over
    times = {(row["case"], row["impl"]): median_cell(row) for row in study.times.to_dict("records")}
    columns = {
        labels[impl]: {case.case: times.get((case.case, impl), ABSENT) for case in study.cases}
        for impl in study.times["impl"].unique()
    }
    means = {}
    for impl, rows in study.speedups.groupby("impl", sort=False):
        name = labels[str(impl)]
        heading = f"{name} over {_named(study, str(over))}"
        if over in study.family.references:  # a cost, and not a speedup
            heading, rows = f"{name} ÷ {over}", _inverted(rows)
        columns[heading] = {row["case"]: speedup_cell(row) for row in rows.to_dict("records")}
        if over == FASTEST:
            peers = dict(zip(rows["case"], rows["baseline"].map(labels), strict=True))
            columns["fastest peer"] = columns.get("fastest peer", {}) | peers
        # As in the report, cases on data files are cross-checks, unless there are no others.
        counted = rows["has_work"] & (~rows["own_data"] | bool(rows["own_data"].all()))
        if len(ratios := rows.loc[counted, "speedup"]) > 1:
            which = count(len(ratios), "case") + " with work" * (not rows["has_work"].all())
            which += " not on data files" * bool((rows["has_work"] & ~counted).any())
            some = f" ({which})" if len(ratios) < len(study.cases) else ""
            means[heading] = f"{number(statistics.geometric_mean(ratios))}×{some}"

    axes = study.info.swept
    lines = [
        [
            *([axis_text(case.axes.get(axis)) for axis in axes] or [case.case]),
            *(cells.get(case.case, ABSENT) for cells in columns.values()),
        ]
        for case in study.cases
        if case.case in set(study.times["case"])
    ]
    if means:
        blanks = [""] * (len(axes) - 1)
        lines.append(["geometric mean", *blanks, *(means.get(name, "") for name in columns)])
    caption = f"{study.info.title}: µs, {selection.timer} timer"
    return Table(caption, [*(axes or ["case"]), *columns], lines, labels=max(len(axes), 1))


def _caveats(run: Run, selection: Selection) -> Iterator[str]:
    cases = [case for study in selection.studies for case in study.cases]
    if any(study.times["with_python"].any() for study in selection.studies):
        yield f"{WITH_PYTHON} includes Python, which the other times do not."
    if run.header.settings.quick:
        yield "This is a --quick run."
    if any(map(is_disturbed, cases)):
        yield "The GPU was throttled or shared."
    if selection.timer in ("wall", "call", "host") and any(map(is_host_busy, cases)):
        yield "The host was busy."


def _inverted(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(
        speedup=1 / rows["speedup"], ci_low=1 / rows["ci_high"], ci_high=1 / rows["ci_low"]
    )


def _named(study: Study, over: str) -> str:
    return "the fastest peer" if over == FASTEST else labels_of(study.family)[over]
