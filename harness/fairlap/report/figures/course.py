"""One implementation's speedups from run to run, with one panel per timer."""

import pandas as pd
from matplotlib.lines import Line2D

from fairlap.analysis.history import History
from fairlap.analysis.series import model
from fairlap.report.blocks import Figure
from fairlap.report.figures.canvas import (
    Canvas,
    label,
    make_figure,
    mark_log_axis,
    spaced_ticks,
    styles_of,
)
from fairlap.report.numbers import speedup_text
from fairlap.results.records import FamilyInfo

_MOST_TICKS = 24


def course_figure(
    history: History, family: FamilyInfo, impl: str, speedups: pd.DataFrame, names: list[str]
) -> Figure:
    """`speedups` are `impl`'s rows of the history, and `names` say which run is which."""
    styles, timers = styles_of(family), speedups.groupby("timer", sort=False)
    involved = {impl, *speedups["baseline"]}
    steps = {step.stop for step in history.steps if step.impl in involved}
    ticks = spaced_ticks(range(len(names)), _MOST_TICKS)

    def draw(canvas: Canvas) -> None:
        panels = canvas.subplots(timers.ngroups, 1, squeeze=False, sharex=True)[:, 0]
        for panel, (timer, rows) in zip(panels, timers, strict=True):
            keys = {}
            for baseline, line in rows.sort_values("run").groupby("baseline", sort=False):
                style = styles[str(baseline)]
                panel.plot(line["run"], line["relative"], **style)
                pinned = line["anchor"].iloc[(line["run"] - history.pinned).abs().argmin()]
                keys[f"over {baseline}, from {speedup_text(pinned)}"] = Line2D([], [], **style)
            for step in steps:
                panel.axvline(step, color="#bbbbbb", linewidth=4, alpha=0.5, zorder=0)
            panel.axvline(history.pinned, color="black", linestyle=":", linewidth=1)
            reach = min(0.9, rows["relative"].min() / 1.05), max(1.1, rows["relative"].max() * 1.05)
            panel.set(yscale="log", ylim=reach, ylabel=f"speedup ÷ pinned\n{timer} timer")
            panel.set_xticks(
                ticks, [label(names[n], 16, 1) for n in ticks], rotation=45, ha="right"
            )
            mark_log_axis(panel.yaxis, decades=5)
            panel.legend(
                keys.values(), keys, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False
            )
        panels[-1].set_xlabel("commit; the dotted line is the pinned run, and a grey one is a step")

    hardware, size = model(history.runs[0]), (11, 2 + 1.7 * timers.ngroups)
    name = hardware.replace(" ", "_"), family.name, impl
    return make_figure(name, f"Speedups of {impl}, in geometric mean", hardware, size, draw)
