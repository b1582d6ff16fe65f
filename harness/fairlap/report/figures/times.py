"""An experiment's times under one timer: a sweep along a number, or bars."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from fairlap.report.blocks import Figure
from fairlap.report.figures.canvas import (
    INCHES_PER_LINE,
    TIME_LABEL,
    Canvas,
    Styles,
    add_legend,
    axis_label,
    make_figure,
    mark_log_axis,
    name_lines,
    spaced_ticks,
    styles_of,
)
from fairlap.report.numbers import number
from fairlap.report.study import Study

MOST_BARRED_CASES = 40
_MOST_BARS = 30
_WIDEST_LINEAR_RANGE = 40
_INCHES_PER_BAR = 0.14
_BESIDE: dict[str, Any] = {
    "xytext": (5, 0),
    "textcoords": "offset points",
    "va": "center_baseline",
    "fontsize": 7,
    "bbox": {"facecolor": "white", "edgecolor": "none", "pad": 0},  # over a floor's line
    "in_layout": False,
    "zorder": 4,
}


def sweep_figure(study: Study, timer: str, axis: str) -> Figure:
    styles, places = styles_of(study.family), study.values(axis)
    ticks = spaced_ticks(places.values())
    times = study.timed[study.timed["timer"] == timer]
    times = times.assign(x=times["case"].map(places)).sort_values("x", kind="stable")

    def draw(canvas: Canvas) -> None:
        panel = canvas.add_subplot(title=f"{timer} timer")
        for impl, rows in times.groupby("impl", sort=False):
            style = styles[str(impl)]
            panel.plot(rows["x"], rows["median_us"], **style, zorder=_layer(styles, str(impl)))
            band = rows["x"], rows["ci_low_us"], rows["ci_high_us"]
            panel.fill_between(*band, color=style["color"], alpha=0.2, linewidth=0)
        panel.set(xscale="log", yscale="log", ylabel=TIME_LABEL)
        panel.set_xlabel(axis_label(study.family, axis))
        panel.set_xticks(ticks, [f"{tick:,}" for tick in ticks], rotation=35)
        panel.xaxis.set_minor_locator(NullLocator())
        mark_log_axis(panel.yaxis, decades=7)
        add_legend(canvas, styles, times["impl"])

    size = 5.4 + 2.2, 4.7  # not 7.6, whose last bit would change the pixels of stored reports
    return make_figure((study.info.name,), study.info.title, study.context, size, draw)


def bar_figure(study: Study, timer: str) -> Figure:
    """Labelled bars if they are few and alike. Otherwise a line of dots per case, on a log axis."""
    styles, times = styles_of(study.family), study.timed[study.timed["timer"] == timer]
    cases = list(times["case"].unique())[:MOST_BARRED_CASES]
    times = times[times["case"].isin(cases)]
    times = times.assign(line=times["case"].map(cases.index))
    is_reference = times["impl"].isin(study.family.references)
    working = times[~is_reference]
    bars = working["impl"].nunique()
    alike = working["median_us"].max() < _WIDEST_LINEAR_RANGE * working["median_us"].min()
    as_bars = alike and bars * len(cases) <= _MOST_BARS

    def draw(canvas: Canvas) -> None:
        panel = canvas.add_subplot(title=f"{timer} timer")
        for impl, rows in times[is_reference].groupby("impl", sort=False):
            span = rows["line"] - 0.45, rows["line"] + 0.45
            panel.vlines(rows["median_us"], *span, **styles[str(impl)], zorder=3)
        if as_bars:
            _draw_bars(panel, working, styles)
            panel.set_xlim(0, 1.12 * times["ci_high_us"].max())
        else:
            _draw_dots(panel, working, styles)
        name_lines(panel, cases)
        add_legend(canvas, styles, times["impl"])

    inches_per_case = max(_INCHES_PER_BAR * (bars + 1) * as_bars, INCHES_PER_LINE)
    size = 8.8, 2.1 + inches_per_case * len(cases)
    return make_figure((study.info.name,), study.info.title, study.context, size, draw)


def _layer(styles: Styles, impl: str) -> float:
    """A family's first implementation is drawn on top."""
    return 3 - list(styles).index(impl) / len(styles)


def _draw_bars(panel: Axes, times: pd.DataFrame, styles: Styles) -> None:
    groups = times.groupby("impl", sort=False)
    thickness = 0.84 / max(groups.ngroups, 2)
    for place, (impl, rows) in enumerate(groups):
        y = rows["line"] + (place - (groups.ngroups - 1) / 2) * thickness
        panel.barh(y, rows["median_us"], 0.9 * thickness, color=styles[str(impl)]["color"])
        panel.hlines(y, rows["ci_low_us"], rows["ci_high_us"], color="black", linewidth=1)
        for median, high, at in zip(rows["median_us"], rows["ci_high_us"], y, strict=True):
            panel.annotate(number(median), (high, at), **_BESIDE)
    panel.set_xlabel(TIME_LABEL)
    panel.xaxis.grid(True)


def _draw_dots(panel: Axes, times: pd.DataFrame, styles: Styles) -> None:
    for impl, rows in times.groupby("impl", sort=False):
        style, layer = styles[str(impl)], _layer(styles, str(impl)) + 1
        panel.plot(rows["median_us"], rows["line"], **style, linestyle="none", zorder=layer)
        panel.hlines(rows["line"], rows["ci_low_us"], rows["ci_high_us"], color=style["color"])
    panel.set(xscale="log", xlabel="time (µs, log scale)")
    mark_log_axis(panel.xaxis, decades=5)
