"""Figures with a line per name, and a dot on it per case."""

import statistics
from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes

from fairlap.report.blocks import Figure
from fairlap.report.figures.canvas import (
    INCHES_PER_LINE,
    Canvas,
    Styles,
    add_legend,
    make_figure,
    mark_log_axis,
    name_lines,
    styles_of,
)
from fairlap.report.study import Study
from fairlap.results.records import FamilyInfo


def peers_figure(family: FamilyInfo, speedups: pd.DataFrame, hardware: str) -> Figure:
    """One implementation's speedups by experiment, each marked as the peer that it is over."""
    styles, names = styles_of(family), list(speedups["experiment"].unique())
    impl, timer = speedups.iloc[0][["impl", "timer"]]

    def draw(canvas: Canvas) -> None:
        panel = canvas.subplots()
        _draw_speedups(panel, speedups, "experiment", "baseline", styles)
        panel.set_xlabel(f"the fastest peer's time ÷ that of {impl}, {timer} timer")
        add_legend(canvas, styles, speedups["baseline"])

    title = f"{impl} against the fastest peer of each case"
    size = 8, 2 + INCHES_PER_LINE * len(names)
    return make_figure((family.name, "peers"), title, hardware, size, draw)


def speedup_figure(study: Study, over: str) -> Figure:
    """Each implementation's speedup over one other, case by case."""
    styles, rows = styles_of(study.family), study.speedups

    def draw(canvas: Canvas) -> None:
        panel = canvas.subplots()
        _draw_speedups(panel, rows, "case", "impl", styles)
        lines = rows["case"].map(list(rows["case"].unique()).index)
        panel.hlines(lines, rows["ci_low"], rows["ci_high"], color="black", linewidth=1)
        panel.set_xlabel(f"time of {over} ÷ own time, {study.timers[0]} timer")
        add_legend(canvas, styles, rows["impl"])

    size = 8.8, 2.1 + INCHES_PER_LINE * rows["case"].nunique()
    return make_figure((study.info.name,), study.info.title, study.context, size, draw)


def _draw_speedups(panel: Axes, rows: pd.DataFrame, line: str, marker: str, styles: Styles) -> None:
    """`line` and `marker` are the columns that decide where a dot goes and how it looks."""
    names = list(rows[line].unique())
    for name, own in rows.groupby(marker, sort=False):
        style = styles[str(name)]
        panel.plot(own["speedup"], own[line].map(names.index), **style, linestyle="none", alpha=0.8)
    panel.axvline(1, color="black", linewidth=0.8)
    reach = min(rows["ci_low"].min(), 1) / 1.15, max(rows["ci_high"].max(), 1) * 1.15
    panel.set(xscale="log", xlim=reach)
    mark_log_axis(panel.xaxis, decades=6, unit="×")
    name_lines(panel, names)


def savings_figure(
    family: FamilyInfo, savings: pd.DataFrame, ways: Mapping[str, str], title: str, hardware: str
) -> Figure:
    """The microseconds that one implementation saves against each of `ways`, by timer."""
    styles, timers = styles_of(family), list(savings["timer"].unique())
    # A few large cases would squeeze the rest against zero.
    edge = 2.5 * savings.groupby(["baseline", "timer"])["saved_us"].median().abs().max()
    beyond = int((savings["saved_us"].abs() > edge).sum())

    def draw(canvas: Canvas) -> None:
        groups = savings.groupby("baseline", sort=False)
        panels = canvas.subplots(1, groups.ngroups, squeeze=False, sharex=True, sharey=True)[0]
        for panel, (way, rows) in zip(panels, groups, strict=True):
            colour = styles[str(way)]["color"]
            for timer, own in rows.groupby("timer", sort=False):
                saved, line = own["saved_us"], timers.index(timer)
                inside, outside = saved[saved.abs() <= edge], saved[saved.abs() > edge]
                panel.plot(inside, [line] * len(inside), "o", color=colour, alpha=0.45)
                for far in outside:
                    panel.plot(edge * far / abs(far), line, ">" if far > 0 else "<", color=colour)
                panel.vlines(statistics.median(saved), line - 0.35, line + 0.35, color="black")
            panel.axvline(0, color="black", linewidth=0.8)
            panel.set(title=f"against {ways[str(way)]}", xlabel="time saved (µs)")
            panel.xaxis.grid(True)
            name_lines(panel, [f"{timer} timer" for timer in timers])

    key = "One dot per case, and a bar at the median." + " Arrows are off the scale." * bool(beyond)
    return make_figure((family.name, "savings"), title, f"{hardware}\n{key}", (9, 3.4), draw)
