"""An experiment's times with a panel per timer: a sweep along a number, or bars."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from fairlap.report import words
from fairlap.report.blocks import Figure
from fairlap.report.figures.canvas import (
    INCHES_PER_DOT,
    INCHES_PER_LINE,
    TIME_LABEL,
    Canvas,
    Styles,
    add_legend,
    dodged,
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


def sweep_figure(study: Study, timers: Sequence[str], axis: str) -> Figure:
    styles, places = styles_of(study.family), study.values(axis)
    ticks = spaced_ticks(places.values())
    times = study.timed[study.timed["timer"].isin(timers)]
    times = times.assign(x=times["case"].map(places)).sort_values("x", kind="stable")

    def draw(canvas: Canvas) -> None:
        panels = canvas.subplots(1, len(timers), squeeze=False, sharey=True)[0]
        for timer, panel in zip(timers, panels, strict=True):
            for impl, rows in times[times["timer"] == timer].groupby("impl", sort=False):
                style = styles[str(impl)]
                panel.plot(rows["x"], rows["median_us"], **style, zorder=_layer(styles, str(impl)))
                band = rows["x"], rows["ci_low_us"], rows["ci_high_us"]
                panel.fill_between(*band, color=style["color"], alpha=0.2, linewidth=0)
            panel.set(title=f"{timer} timer", xscale="log", yscale="log")
            panel.set_xlabel(words.heading(study.family, axis))
            panel.set_xticks(ticks, [f"{tick:,}" for tick in ticks], rotation=35)
            panel.xaxis.set_minor_locator(NullLocator())
        for panel in panels:
            mark_log_axis(panel.yaxis, decades=7)
        panels[0].set_ylabel(TIME_LABEL)
        add_legend(canvas, styles, times["impl"])

    size = 5 + 2.5 * len(timers), 5
    return make_figure((study.info.name,), study.info.title, _context(study, times), size, draw)


def bar_figure(study: Study, timers: Sequence[str]) -> Figure:
    """Labelled bars if they are few and alike. Otherwise a line of dots per case, on a log axis."""
    styles, times = styles_of(study.family), study.timed[study.timed["timer"].isin(timers)]
    cases = list(times["case"].unique())[:MOST_BARRED_CASES]
    times = times[times["case"].isin(cases)]
    times = times.assign(line=times["case"].map(cases.index))
    is_reference = times["impl"].isin(study.family.references)
    working = times[~is_reference]
    impls = list(working["impl"].unique())
    alike = working["ci_high_us"].max() < _WIDEST_LINEAR_RANGE * working["median_us"].min()
    as_bars = alike and len(impls) * len(cases) <= _MOST_BARS

    def draw(canvas: Canvas) -> None:
        panels = canvas.subplots(1, len(timers), squeeze=False, sharex=True, sharey=True)[0]
        for timer, panel in zip(timers, panels, strict=True):
            panel.set_title(f"{timer} timer")
            floors = times[is_reference & (times["timer"] == timer)]
            for impl, rows in floors.groupby("impl", sort=False):
                span = rows["line"] - 0.45, rows["line"] + 0.45
                panel.vlines(rows["median_us"], *span, **styles[str(impl)], zorder=3)
            for impl, rows in working[working["timer"] == timer].groupby("impl", sort=False):
                y = rows["line"] + dodged(impls.index(impl), len(impls))
                if as_bars:
                    _draw_bars(panel, rows, y, styles[str(impl)], len(impls))
                else:
                    _draw_dots(panel, rows, y, styles[str(impl)])
            name_lines(panel, [study.labels[case] for case in cases])
        for panel in panels:
            if as_bars:
                panel.set(xlim=(0, 1.15 * times["ci_high_us"].max()), xlabel=TIME_LABEL)
                panel.xaxis.grid(True)
            else:
                panel.set(xscale="log", xlabel="time (µs, log scale)")
                mark_log_axis(panel.xaxis, decades=5)
        add_legend(canvas, styles, times["impl"])

    inches_each = _INCHES_PER_BAR if as_bars else INCHES_PER_DOT
    inches_per_case = max(inches_each * (len(impls) + 1), INCHES_PER_LINE)
    size = 6.5 + 2.25 * len(timers), 2.1 + inches_per_case * len(cases)
    return make_figure((study.info.name,), study.info.title, _context(study, times), size, draw)


def _context(study: Study, times: pd.DataFrame) -> str:
    wall = times[times["timer"] == "wall"]
    with_python = wall.loc[wall["with_python"], "impl"].unique()
    if len(with_python) in (0, wall["impl"].nunique()):
        return study.context
    return f"{study.context}\nOnly the wall time of {', '.join(with_python)} includes Python"


def _layer(styles: Styles, impl: str) -> float:
    """A family's first implementation is drawn on top."""
    return 3 - list(styles).index(impl) / len(styles)


def _draw_bars(
    panel: Axes, rows: pd.DataFrame, y: Any, style: Mapping[str, Any], among: int
) -> None:
    panel.barh(y, rows["median_us"], 0.72 / max(among, 2), color=style["color"])
    panel.hlines(y, rows["ci_low_us"], rows["ci_high_us"], color="black", linewidth=1)
    for median, high, at in zip(rows["median_us"], rows["ci_high_us"], y, strict=True):
        panel.annotate(number(median), (high, at), **_BESIDE)


def _draw_dots(panel: Axes, rows: pd.DataFrame, y: Any, style: Mapping[str, Any]) -> None:
    panel.plot(rows["median_us"], y, **style, linestyle="none", zorder=4)
    panel.hlines(y, rows["ci_low_us"], rows["ci_high_us"], color=style["color"])
