"""An experiment that sweeps two numbers: one implementation's time and speedups, in a grid."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize

from fairlap.report import words
from fairlap.report.blocks import Figure
from fairlap.report.figures.canvas import Canvas, make_figure
from fairlap.report.numbers import number, speedup_text
from fairlap.report.study import Study

LARGEST_SIDE = 10


def heat_map(study: Study, impl: str) -> Figure:
    times = study.timed[study.timed["impl"] == impl]
    timer = times["timer"].iloc[0]
    own = study.speedups[(study.speedups["impl"] == impl) & study.speedups["has_work"]]
    # The strongest CPU baseline and the strongest GPU one, each under the timer that counts.
    device = {impl.name: impl.device for impl in study.family.implementations}
    strongest = {
        device[name]: name for name in study.family.baselines if name in set(own["baseline"])
    }
    ratios = [own[own["baseline"] == name] for name in reversed(strongest.values())]

    def draw(canvas: Canvas) -> None:
        first, *others = canvas.subplots(1, 1 + len(ratios), squeeze=False)[0]
        first.set_title(f"{impl} in µs\n{timer} timer")
        cells = times[times["timer"] == timer].set_index("case")["median_us"]
        _draw_grid(first, study, cells, "Greys", Normalize(0, 2.5 * cells.max()), number)
        for panel, rows in zip(others, ratios, strict=True):
            baseline, under = rows.iloc[0][["baseline", "timer"]]
            under = "step" if under == "wall" and "step" in set(rows["timer"]) else under
            panel.set_title(f"its speedup over {baseline}\n{under} timer")
            cells = rows[rows["timer"] == under].set_index("case")["speedup"]
            reach = max(cells.max(), 1 / cells.min(), 1.5) ** 2  # pale enough for black text
            _draw_grid(panel, study, cells, "RdBu", LogNorm(1 / reach, reach), speedup_text)

    size = 3.6 + 2.5 * (1 + len(ratios)), 4.2
    return make_figure((study.info.name,), study.info.title, study.context, size, draw)


def _draw_grid(
    panel: Axes,
    study: Study,
    cells: "pd.Series[float]",
    colours: str,
    scale: Normalize,
    spell: Callable[[float], str],
) -> None:
    y_axis, x_axis = study.info.swept
    y_of, x_of = study.values(y_axis), study.values(x_axis)
    ys, xs = sorted(set(y_of.values())), sorted(set(x_of.values()))
    spots = {case: (ys.index(y_of[case]), xs.index(x_of[case])) for case in y_of}
    grid = np.full((len(ys), len(xs)), np.nan)
    for case, value in cells.items():
        grid[spots[str(case)]] = value
    panel.pcolormesh(grid, cmap=colours, norm=scale, edgecolors="white")
    for case in study.cases:
        row, column = spots[case.case]
        absent = "–" if case.needed_bytes or not case.valid_bytes else "no work"
        text = spell(cells[case.case]).replace(" ", "\n") if case.case in cells else absent
        panel.text(column + 0.5, row + 0.5, text, ha="center", va="center", size=8)
    for axis, name, values in ((panel.xaxis, x_axis, xs), (panel.yaxis, y_axis, ys)):
        axis.set_ticks(np.arange(len(values)) + 0.5, [f"{value:,}" for value in values])
        axis.set_label_text(words.heading(study.family, name))
