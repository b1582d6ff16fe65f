"""Mean times and speedups from run to run, with one panel per timer."""

from collections.abc import Callable, Collection, Iterator

import pandas as pd
from matplotlib.lines import Line2D

from fairlap.analysis.history import History
from fairlap.report.blocks import Figure
from fairlap.report.figures.canvas import (
    Canvas,
    label,
    make_figure,
    mark_log_axis,
    spaced_ticks,
    styles_of,
)
from fairlap.report.numbers import number, speedup_text
from fairlap.results.records import FamilyInfo

_MAX_TICKS, _MAX_MARKERS = 8, 40


def course_figures(history: History, ticks: list[str]) -> Iterator[Figure]:
    """`ticks` say which run is which."""
    families = {family.name: family for run in history.runs for family in run.families}
    for name, rows in history.times.groupby("family", sort=False):
        yield _figure(
            history,
            families[str(name)],
            rows.rename(columns={"impl": "line"}),
            ticks,
            name=(str(name),),
            title=f"Times of the {name} family",
            quantity="time",
            involved=set(rows["impl"]),
            legend=lambda line, us: f"{line}, from {number(us)} µs",
        )
    for (family, impl), rows in history.speedups.groupby(["family", "impl"], sort=False):
        yield _figure(
            history,
            families[str(family)],
            rows.rename(columns={"baseline": "line"}),
            ticks,
            name=(str(family), str(impl)),
            title=f"Speedups of {impl}",
            quantity="speedup",
            involved={impl, *rows["baseline"]},
            legend=lambda line, speedup: f"over {line}, from {speedup_text(speedup)}",
        )


def _figure(
    history: History,
    family: FamilyInfo,
    lines: pd.DataFrame,
    ticks: list[str],
    *,
    name: tuple[str, ...],
    title: str,
    quantity: str,
    involved: Collection[object],
    legend: Callable[[str, float], str],
) -> Figure:
    """It marks the steps of the implementations that are `involved`."""
    styles, timers = styles_of(family), lines.groupby("timer", sort=False)
    steps = {
        (key.timer, step.stop)
        for step in history.steps
        for key in step.ratios
        if key.impl in involved
    }
    places = spaced_ticks(range(len(ticks)), _MAX_TICKS)
    labels = ["\n".join(label(part, 16, 1) for part in ticks[n].splitlines()) for n in places]
    every = 1 + len(ticks) // _MAX_MARKERS
    heights = [max(1.7, 0.2 * rows["line"].nunique()) for _, rows in timers]  # for the legends

    def draw(canvas: Canvas) -> None:
        panels = canvas.subplots(len(heights), squeeze=False, sharex=True, height_ratios=heights)
        for panel, (timer, rows) in zip(panels[:, 0], timers, strict=True):
            keys = {}
            for line, points in rows.sort_values("run").groupby("line", sort=False):
                style = styles.get(str(line), {})  # the family may have dropped it since
                panel.plot(points["run"], points["relative"], markevery=every, **style)
                pinned = points["anchor"].iloc[(points["run"] - history.pinned).abs().argmin()]
                keys[legend(str(line), pinned)] = Line2D([], [], **style)
            for step in sorted(stop for of_timer, stop in steps if of_timer == timer):
                panel.axvline(step, color="#bbbbbb", linewidth=4, alpha=0.5, zorder=0)
            panel.axvline(history.pinned, color="black", linestyle=":", linewidth=1)
            reach = min(0.9, rows["relative"].min() / 1.05), max(1.1, rows["relative"].max() * 1.05)
            panel.set(yscale="log", ylim=reach, ylabel=f"{quantity} ÷ pinned\n{timer} timer")
            panel.set_xticks(places, labels, fontsize=8)
            mark_log_axis(panel.yaxis, decades=5)
            panel.legend(
                keys.values(), keys, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False
            )
        panels[-1, 0].set_xlabel("The dotted line is the pinned run, and a grey one is a step")

    name, size = (history.hardware.replace(" ", "_"), *name), (11, 1.5 + sum(heights))
    return make_figure(name, f"{title}, in geometric mean", history.hardware, size, draw)
