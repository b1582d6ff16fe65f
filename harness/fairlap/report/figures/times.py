"""An experiment's times, with one panel per timer: a sweep along a number, or bars."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from fairlap.report.blocks import Figure
from fairlap.report.figures.canvas import (
    TIME_LABEL,
    Canvas,
    Styles,
    add_legend,
    axis_label,
    label,
    make_figure,
    mark_log_axis,
    spaced_ticks,
    styles_of,
)
from fairlap.report.numbers import number
from fairlap.report.study import Study

MOST_BARRED_CASES = 40
_WIDEST_LINEAR_RANGE = 80
_INCHES_PER_BAR = 0.125
_BESIDE: dict[str, Any] = {
    "xytext": (5, 0),
    "textcoords": "offset points",
    "va": "center_baseline",
    "fontsize": 7,
    "bbox": {"facecolor": "white", "edgecolor": "none", "pad": 0},  # over a floor's line
    "in_layout": False,
    "zorder": 4,
}


def sweep_figure(study: Study, axis: str) -> Figure:
    timers, styles = study.timers, styles_of(study.family)
    places = study.values(axis)
    ticks = spaced_ticks(places.values())
    placed = study.timed.assign(x=study.timed["case"].map(places)).sort_values("x", kind="stable")

    def draw(canvas: Canvas) -> None:
        for panel, timer in zip(_panels(canvas, timers), timers, strict=True):
            for impl, rows in placed[placed["timer"] == timer].groupby("impl", sort=False):
                style = styles[str(impl)]
                panel.plot(rows["x"], rows["median_us"], **style, zorder=_layer(styles, str(impl)))
                band = rows["x"], rows["ci_low_us"], rows["ci_high_us"]
                panel.fill_between(*band, color=style["color"], alpha=0.2, linewidth=0)
            panel.set(xscale="log", yscale="log", ylabel=TIME_LABEL)
            panel.set_xlabel(axis_label(study.family, axis))
            panel.set_xticks(ticks, [f"{tick:,}" for tick in ticks], rotation=35)
            panel.xaxis.set_minor_locator(NullLocator())
            mark_log_axis(panel.yaxis, decades=7)
        add_legend(canvas, styles, placed["impl"])

    size = 4.4 + 2.2 * len(timers), 4.7
    return make_figure((study.info.name,), study.info.title, study.context, size, draw)


def bar_figure(study: Study) -> Figure:
    timers, styles = study.timers, styles_of(study.family)
    cases = list(study.timed["case"].unique())[:MOST_BARRED_CASES]
    times = study.timed[study.timed["case"].isin(cases)]
    references = {impl.name for impl in study.family.implementations if impl.reference}

    def draw(canvas: Canvas) -> None:
        for panel, timer in zip(_panels(canvas, timers, sharey=True), timers, strict=True):
            rows = times[times["timer"] == timer]
            rows = rows.assign(line=rows["case"].map(cases.index))
            _draw_bars(panel, rows, references, styles)
            for line in range(1, len(cases), 2):
                panel.axhspan(line - 0.5, line + 0.5, color="#f4f4f4", linewidth=0, zorder=0)
            panel.set_yticks(range(len(cases)), [label(case, 26, lines=3) for case in cases])
            panel.set_ylim(len(cases) - 0.5, -0.5)
            panel.tick_params(axis="y", length=0)
        add_legend(canvas, styles, times["impl"])

    bars = max(len(set(times["impl"]) - references), 3) + 1
    size = 4.4 + 2.2 * len(timers), 2.1 + _INCHES_PER_BAR * bars * len(cases)
    return make_figure((study.info.name,), study.info.title, study.context, size, draw)


def _panels(canvas: Canvas, timers: list[str], sharey: bool = False) -> list[Axes]:
    panels = list(canvas.subplots(1, len(timers), squeeze=False, sharey=sharey)[0])
    for panel, timer in zip(panels, timers, strict=True):
        panel.set_title(f"{timer} timer")
    return panels


def _layer(styles: Styles, impl: str) -> float:
    """A family's first implementation is drawn on top."""
    return 3 - list(styles).index(impl) / len(styles)


def _draw_bars(panel: Axes, times: pd.DataFrame, references: set[str], styles: Styles) -> None:
    """Uses dots on a log axis if the range is wide, because a bar's length means nothing there."""
    is_reference = times["impl"].isin(references)
    working = times[~is_reference]
    linear = working["median_us"].max() < _WIDEST_LINEAR_RANGE * working["median_us"].min()
    for impl, rows in times[is_reference].groupby("impl", sort=False):
        span = rows["line"] - 0.45, rows["line"] + 0.45
        panel.vlines(rows["median_us"], *span, **styles[str(impl)], zorder=3)

    groups = working.groupby("impl", sort=False)
    thickness = 0.84 / max(groups.ngroups, 3)
    for place, (impl, rows) in enumerate(groups):
        style = styles[str(impl)]
        y = rows["line"] + (place - (groups.ngroups - 1) / 2) * thickness
        if linear:
            panel.barh(y, rows["median_us"], 0.9 * thickness, color=style["color"])
        else:
            panel.plot(rows["median_us"], y, **style, linestyle="none")
        interval_colour = "#000000" if linear else style["color"]
        panel.hlines(y, rows["ci_low_us"], rows["ci_high_us"], color=interval_colour, linewidth=1)
        for median, high, at in zip(rows["median_us"], rows["ci_high_us"], y, strict=True):
            panel.annotate(number(median), (high, at), **_BESIDE)

    least, most = times["ci_low_us"].min(), times["ci_high_us"].max()
    if linear:
        panel.set(xlim=(0, 1.16 * most), xlabel=TIME_LABEL)
        panel.xaxis.grid(True)
    else:
        room = (most / least) ** 0.27
        panel.set(xscale="log", xlim=(least / 1.4, most * room), xlabel="time (µs, log scale)")
        mark_log_axis(panel.xaxis, decades=5)
