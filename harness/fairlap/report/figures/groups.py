"""A few kernels' speedups over CPU code, with one panel per experiment."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.lines import Line2D

from fairlap.report.blocks import Figure
from fairlap.report.figures.canvas import Canvas, make_figure, mark_log_axis, styles_of
from fairlap.results.records import FamilyInfo

_BASELINE_LOOKS = ({"linestyle": "--", "fillstyle": "none"}, {"linestyle": "-"})


def groups_figure(
    family: FamilyInfo, speedups: pd.DataFrame, names: Mapping[str, str], title: str, hardware: str
) -> Figure:
    """`speedups` also has each case's `tick`, `axes` and `is_sweep`. `names` are the labels."""
    styles, groups = styles_of(family), speedups.groupby("experiment", sort=False)
    looks = dict(zip(speedups["baseline"].unique(), _BASELINE_LOOKS, strict=True))
    widths = [rows["case"].nunique() + 1 for _, rows in groups]

    def draw(canvas: Canvas) -> None:
        panels = canvas.subplots(1, len(widths), squeeze=False, sharey=True, width_ratios=widths)[0]
        keys = {}
        for panel, (experiment, rows) in zip(panels, groups, strict=True):
            ticks = list(rows["tick"].unique())
            joined = {} if rows["is_sweep"].all() else {"linestyle": "none"}
            for (impl, baseline), line in rows.groupby(["impl", "baseline"], sort=False):
                style = {**styles[str(impl)], **looks[baseline]}
                panel.plot(line["tick"].map(ticks.index), line["speedup"], **style | joined)
                keys[f"{names[str(impl)]} over {names[str(baseline)]}"] = Line2D([], [], **style)
            panel.axhline(1, color="black", linewidth=0.8)
            panel.set(title=names[str(experiment)], xlabel=rows["axes"].iloc[0], yscale="log")
            panel.set_xticks(range(len(ticks)), ticks, rotation=45, ha="right")
        for panel in panels:
            mark_log_axis(panel.yaxis, decades=7, unit="×")
        panels[0].set_ylabel(f"speedup, {speedups['timer'].iloc[0]} timer")
        canvas.legend(keys.values(), keys, loc="outside lower center", ncols=2, frameon=False)

    return make_figure((family.name, "groups"), title, hardware, (11, 4.8), draw)
