"""Figures with a line per name, and a dot on it per case."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from fairlap.report.blocks import Figure
from fairlap.report.figures.canvas import (
    INCHES_PER_DOT,
    INCHES_PER_LINE,
    Canvas,
    add_legend,
    dodged,
    label,
    make_figure,
    mark_log_axis,
    mark_speedup_axis,
    name_lines,
    styles_of,
)
from fairlap.report.study import Study
from fairlap.results.records import FamilyInfo


def peers_figure(family: FamilyInfo, speedups: pd.DataFrame, peers: str, context: str) -> Figure:
    """One implementation's speedups by experiment, each marked as the peer that it is over."""
    styles, names = styles_of(family), list(speedups["experiment"].unique())
    impl, timers = speedups["impl"].iloc[0], speedups.groupby("timer")
    markers = list(speedups["baseline"].unique())

    def draw(canvas: Canvas) -> None:
        panels = canvas.subplots(1, timers.ngroups, squeeze=False, sharey=True)[0]
        for panel, (timer, rows) in zip(panels, timers, strict=True):
            for peer, own in rows.groupby("baseline"):
                y = own["experiment"].map(names.index) + dodged(markers.index(peer), len(markers))
                panel.plot(own["speedup"], y, **styles[str(peer)], linestyle="none", alpha=0.8)
            _frame(panel, speedups, names)
            panel.set(title=f"{timer} timer", xlabel=f"speedup of {impl}")
            mark_speedup_axis(panel.xaxis)
        add_legend(canvas, styles, markers)

    title = f"{impl} against {peers}: a dot for each case, marked as its fastest peer"
    size = 11, 2.4 + (INCHES_PER_LINE + 0.05 * len(markers)) * len(names)
    return make_figure((family.name, "peers"), title, context, size, draw)


def speedup_figure(study: Study, over: str, context: str) -> Figure:
    """Each implementation's speedup over one other, case by case."""
    return _by_case(study, f"speedup over {over}", context, mark_speedup_axis)


def multiples_figure(study: Study, over: str, context: str) -> Figure:
    """The same, where `study.speedups` holds each time as a multiple of a reference's."""
    mark = partial(mark_log_axis, decades=6, unit="×")
    return _by_case(study, f"time ÷ that of {over}", context, mark)


def _by_case(study: Study, what: str, context: str, mark: Callable[[Axis], None]) -> Figure:
    styles, rows = styles_of(study.family), study.speedups
    cases, impls = list(rows["case"].unique()), rows.groupby("impl", sort=False)

    def draw(canvas: Canvas) -> None:
        panel = canvas.subplots()
        for place, (impl, own) in enumerate(impls):
            y = own["case"].map(cases.index) + dodged(place, impls.ngroups)
            panel.plot(own["speedup"], y, **styles[str(impl)], linestyle="none")
            panel.hlines(y, own["ci_low"], own["ci_high"], color="black", linewidth=1)
        _frame(panel, rows, [study.labels[case] for case in cases])
        mark(panel.xaxis)
        panel.set_xlabel(label(f"{what}, {study.timers[0]} timer", 60))
        add_legend(canvas, styles, rows["impl"])

    size = 8.8, 2.3 + max(INCHES_PER_LINE, INCHES_PER_DOT * (impls.ngroups + 1)) * len(cases)
    return make_figure((study.info.name,), study.info.title, context, size, draw)


def _frame(panel: Axes, rows: pd.DataFrame, lines: Sequence[str]) -> None:
    panel.axvline(1, color="black", linewidth=0.8)
    reach = min(rows["ci_low"].min(), 1) / 1.15, max(rows["ci_high"].max(), 1) * 1.15
    panel.set(xscale="log", xlim=reach)
    name_lines(panel, lines)


def savings_figure(
    family: FamilyInfo, savings: pd.DataFrame, ways: Mapping[str, str], title: str, context: str
) -> Figure:
    """The microseconds that one implementation saves against each of `ways`, by `line`."""
    styles, lines = styles_of(family), list(savings["line"].unique())
    # A few large cases would squeeze the rest against zero.
    edge = 2.5 * savings.groupby(["baseline", "line"])["saved_us"].median().abs().max()
    beyond = int((savings["saved_us"].abs() > edge).sum())

    def draw(canvas: Canvas) -> None:
        groups = savings.groupby("baseline", sort=False)
        panels = canvas.subplots(1, groups.ngroups, squeeze=False, sharex=True, sharey=True)[0]
        for panel, (way, rows) in zip(panels, groups, strict=True):
            colour = styles[str(way)]["color"]
            for name, own in rows.groupby("line", sort=False):
                saved, line = own["saved_us"], lines.index(name)
                inside, outside = saved[saved.abs() <= edge], saved[saved.abs() > edge]
                panel.plot(inside, [line] * len(inside), "o", color=colour, alpha=0.45)
                for far in outside:
                    panel.plot(edge * far / abs(far), line, ">" if far > 0 else "<", color=colour)
                panel.vlines(statistics.median(saved), line - 0.35, line + 0.35, color="black")
            panel.axvline(0, color="black", linewidth=0.8)
            panel.set(title=f"against {ways[str(way)]}", xlabel="time saved (µs)")
            panel.xaxis.grid(True)
            name_lines(panel, lines)

    key = "One dot per case, and a bar at the median." + " Arrows are off the scale." * bool(beyond)
    size = 11, 2 + INCHES_PER_LINE * len(lines)
    return make_figure((family.name, "savings"), title, f"{context}\n{key}", size, draw)
