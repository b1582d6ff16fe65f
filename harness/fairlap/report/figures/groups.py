"""A few kernels' speedups over CPU code, with a column per experiment and a row per timer."""

from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.lines import Line2D

from fairlap.report.blocks import Figure
from fairlap.report.figures.canvas import Canvas, make_figure, mark_speedup_axis, styles_of
from fairlap.results.records import FamilyInfo

_BASELINE_LOOKS = ({"linestyle": "--", "fillstyle": "none"}, {"linestyle": "-"})


def groups_figure(
    family: FamilyInfo,
    speedups: pd.DataFrame,
    timers: Sequence[str],
    names: Mapping[str, str],
    title: str,
    context: str,
) -> Figure:
    """`speedups` also has each case's `tick`, `axes` and `is_sweep`. `names` are the labels."""
    styles, groups = styles_of(family), speedups.groupby("experiment", sort=False)
    looks = dict(zip(speedups["baseline"].unique(), _BASELINE_LOOKS, strict=True))
    widths = [rows["case"].nunique() + 1 for _, rows in groups]

    def draw(canvas: Canvas) -> None:
        shape = len(timers), len(widths)
        grid = canvas.subplots(
            *shape, squeeze=False, sharex="col", sharey=True, width_ratios=widths
        )
        keys = {}
        for column, (experiment, rows) in zip(grid.T, groups, strict=True):
            ticks = list(rows["tick"].unique())
            joined = {} if rows["is_sweep"].all() else {"linestyle": "none"}
            for (timer, impl, cpu), line in rows.groupby(["timer", "impl", "baseline"], sort=False):
                style, panel = {**styles[str(impl)], **looks[cpu]}, column[timers.index(timer)]
                panel.plot(line["tick"].map(ticks.index), line["speedup"], **style | joined)
                keys[f"{names[str(impl)]} over {names[str(cpu)]}"] = Line2D([], [], **style)
            column[0].set(title=names[str(experiment)], yscale="log")
            column[-1].set_xlabel(rows["axes"].iloc[0])
            column[-1].set_xticks(range(len(ticks)), ticks, rotation=45, ha="right")
        for timer, row in zip(timers, grid, strict=True):
            row[0].set_ylabel(f"{names[timer]}\nspeedup, {timer} timer")
            for panel in row:
                panel.axhline(1, color="black", linewidth=0.8)
                mark_speedup_axis(panel.yaxis)
        canvas.legend(keys.values(), keys, loc="outside lower center", ncols=4, frameon=False)

    return make_figure((family.name, "groups"), title, context, (11, 2.6 + 2.5 * len(timers)), draw)
