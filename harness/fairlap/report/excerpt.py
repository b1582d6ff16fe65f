"""A table or a figure that stands alone, for a pull request."""

import statistics
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from fairlap.analysis.caveats import caveats_of
from fairlap.analysis.findings import featured_impl
from fairlap.analysis.intervals import CONFIDENCE
from fairlap.errors import FairlapError
from fairlap.report import words
from fairlap.report.blocks import Block, Figure, Heading, Paragraph, Table
from fairlap.report.experiment import experiment_figure
from fairlap.report.figures.strips import multiples_figure, speedup_figure
from fairlap.report.numbers import count, number, speedup_text, with_interval
from fairlap.report.selection import FASTEST, Selection
from fairlap.report.study import Study, origin
from fairlap.report.tables import ABSENT, WITH_PYTHON, labels_of, median_cell, speedup_cell
from fairlap.results.records import Run

_OVER = f"A over B is B's time divided by A's, with its {CONFIDENCE:.0%} interval in brackets."


def excerpt_tables(run: Run, selection: Selection) -> Iterator[Block]:
    if selection.title:
        yield Heading(selection.title)
    for study in selection.studies:
        yield _table(study, selection)
        if study.fixed:
            yield Paragraph(f"In every case: {study.fixed}.")
    cases = [case for study in selection.studies for case in study.cases]
    caveats = [*caveats_of(selection.studies[0].run, cases, [selection.timer])]
    if any(study.times["with_python"].any() for study in selection.studies):
        caveats.append(f"{WITH_PYTHON} includes Python, which the other times do not.")
    has_speedups = selection.over and any(_are_speedups(s, selection) for s in selection.studies)
    if notes := [*[_OVER] * bool(has_speedups), *_about_peers(selection)]:
        yield Paragraph(" ".join(notes))
    yield Paragraph(" ".join([f"{origin(run)}.", *caveats]))


def excerpt_figure(selection: Selection) -> Figure:
    (study,) = selection.studies
    if selection.over:
        over = _named(study, selection.over)
        if selection.over == FASTEST:
            peers = study.speedups["baseline"].map(labels_of(study.family)).unique()
            over += f" ({' or '.join(peers)})"
        context = "\n".join([study.context, *_about_peers(selection)])
        if not _are_speedups(study, selection):
            return multiples_figure(
                replace(study, speedups=_inverted(study.speedups)), over, context
            )
        return speedup_figure(study, over, context)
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
        is_cost = not _are_speedups(study, selection)
        if is_cost:
            heading, rows = f"{name} ÷ {over}", _inverted(rows)
        cell = _multiple_cell if is_cost else speedup_cell
        columns[heading] = {row["case"]: cell(row) for row in rows.to_dict("records")}
        if over == FASTEST:
            peers = dict(zip(rows["case"], rows["baseline"].map(labels), strict=True))
            columns["fastest peer"] = columns.get("fastest peer", {}) | peers
        # As in the report, cases on data files are cross-checks, unless there are no others.
        counted = rows["has_work"] & (~rows["own_data"] | bool(rows["own_data"].all()))
        if len(ratios := rows.loc[counted, "speedup"]) > 1:
            which = count(len(ratios), "case") + " with work" * (not rows["has_work"].all())
            which += " not on data files" * bool((rows["has_work"] & ~counted).any())
            some = f" ({which})" if len(ratios) < len(study.cases) else ""
            mean = statistics.geometric_mean(ratios)
            means[heading] = (f"{number(mean)}×" if is_cost else speedup_text(mean)) + some

    axes = study.info.swept
    lines = [
        [
            *([words.value_of(case, axis) for axis in axes] or [case.case]),
            *(cells.get(case.case, ABSENT) for cells in columns.values()),
        ]
        for case in study.cases
        if case.case in set(study.times["case"])
    ]
    if means:
        blanks = [""] * (len(axes) - 1)
        lines.append(["geometric mean", *blanks, *(means.get(name, "") for name in columns)])
    caption = f"{study.info.title}: µs, {selection.timer} timer"
    headings = [words.heading(study.family, axis) for axis in axes] or ["case"]
    return Table(caption, [*headings, *columns], lines, labels=max(len(axes), 1))


def _are_speedups(study: Study, selection: Selection) -> bool:
    """Over a reference, a ratio is a cost, unless both sides are references."""
    references = study.family.references
    return selection.over not in references or set(study.speedups["impl"]) <= references


def _about_peers(selection: Selection) -> Iterator[str]:
    peers = {
        impl.name: f"{impl.label}: {impl.summary}"
        for study in selection.studies
        for impl in study.family.implementations
        if impl.peer and impl.name in {*study.times["impl"], *study.speedups["baseline"]}
    }
    if selection.over in peers or len(peers) == 1:  # its summary says what is not like for like
        yield peers.get(str(selection.over), next(iter(peers.values())))
    if selection.over == FASTEST:  # which is only the fastest of those that ran
        measured = (one for s in selection.studies for case in s.cases for one in case.measurements)
        absent = {one.impl: None for one in measured if one.missing not in ("", "support")}
        if absent:
            yield f"Skipped here for want of a file or a package: {', '.join(absent)}."
        if only := selection.studies[0].run.header.settings.only:
            yield f"The run timed only {', '.join(only)}."


def _multiple_cell(row: Any) -> str:
    return with_interval(row["speedup"], row["ci_low"], row["ci_high"], "×")


def _inverted(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(
        speedup=1 / rows["speedup"], ci_low=1 / rows["ci_high"], ci_high=1 / rows["ci_low"]
    )


def _named(study: Study, over: str) -> str:
    return "the fastest peer" if over == FASTEST else labels_of(study.family)[over]
