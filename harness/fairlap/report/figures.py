"""A figure an experiment, with a panel a timer."""

import io
import textwrap
from collections.abc import Mapping
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from fairlap.report.tables import TIMERS
from fairlap.results.records import AxisValue, ExperimentInfo, FamilyInfo

# Colours from the colour-blind-safe sets of Okabe and Ito and of Paul Tol. Markers differ too.
_COLOURS = (
    *("#0072B2", "#D55E00", "#882255", "#999933", "#332288"),
    *("#E69F00", "#009E73", "#CC79A7", "#56B4E9"),
)
_MARKERS = "osv^<DPX>"
_REFERENCE_STYLES = (("#000000", "1"), ("#555555", "+"), ("#999999", "x"))
_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e4e4e4",
    "axes.axisbelow": True,
    "svg.hashsalt": "fairlap",  # the same run gives the same bytes
    "text.parse_math": False,  # a title with dollar signs stays text
}
_TIME_LABEL = "time (µs)"

Styles = Mapping[str, Mapping[str, Any]]


def draw_experiment(
    experiment: ExperimentInfo,
    family: FamilyInfo,
    times: pd.DataFrame,
    axes_of: Mapping[str, Mapping[str, AxisValue]],
    hardware: str,
) -> bytes:
    """An SVG of `times`, which are all `ok`. `axes_of` gives each case's axes."""
    cases = list(times["case"].unique())
    sweep = _numeric_sweep(experiment, {case: axes_of[case] for case in cases})
    timers = [timer for timer in TIMERS if (times["timer"] == timer).any()]
    styles = _styles(family)
    with matplotlib.rc_context(_STYLE):
        height = 4.2 if sweep else min(1.9 + 0.4 * len(cases), 40)
        figure = Figure(figsize=(4.4 + 2.4 * len(timers), height), layout="constrained")
        panels = figure.subplots(1, len(timers), squeeze=False, sharey=not sweep)[0]
        for panel, timer in zip(panels, timers, strict=True):
            panel.set_title(f"{timer} timer")
            timed = times[times["timer"] == timer]
            if sweep:
                axis = experiment.swept[0]
                unit = family.units.get(axis)
                _draw_sweep(panel, timed, sweep, f"{axis} ({unit})" if unit else axis, styles)
            else:
                _draw_cases(panel, timed, cases, styles)
        figure.suptitle(f"{textwrap.shorten(experiment.title, 80)}\n{hardware}")
        names = [name for name in styles if (times["impl"] == name).any()]
        line = {} if sweep else {"linestyle": "none"}
        keys = [Line2D([], [], **{**styles[name], **line}) for name in names]
        figure.legend(keys, names, loc="outside lower center", ncols=5, frameon=False)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()


def _numeric_sweep(
    experiment: ExperimentInfo, axes_of: Mapping[str, Mapping[str, AxisValue]]
) -> dict[str, float]:
    """Each case's place on a log axis, or nothing where the cases are not such a sweep."""
    if len(experiment.swept) != 1:
        return {}
    values = {case: axes[experiment.swept[0]] for case, axes in axes_of.items()}
    places = {case: x for case, x in values.items() if isinstance(x, int | float) and x > 0}
    return places if len(places) == len(values) else {}


def _styles(family: FamilyInfo) -> Styles:
    """By place in the family, so that an implementation looks the same in every figure."""
    working = cycle(zip(_COLOURS, _MARKERS, strict=True))
    references = cycle(_REFERENCE_STYLES)
    styles = {}
    for impl in family.implementations:
        colour, marker = next(references if impl.reference else working)
        line = ":" if impl.reference else "-"
        styles[impl.name] = {"color": colour, "marker": marker, "linestyle": line, "markersize": 5}
    return styles


def _draw_sweep(
    panel: Axes, times: pd.DataFrame, places: Mapping[str, float], label: str, styles: Styles
) -> None:
    placed = times.assign(x=times["case"].map(places)).sort_values("x", kind="stable")
    for impl, rows in placed.groupby("impl", sort=False):
        style = styles[str(impl)]
        panel.plot(rows["x"], rows["median_us"], **style)
        band = rows["x"], rows["ci_low_us"], rows["ci_high_us"]
        panel.fill_between(*band, color=style["color"], alpha=0.2, linewidth=0)
    panel.set(xscale="log", yscale="log", xlabel=label, ylabel=_TIME_LABEL)
    ticks = sorted(places.values())[:: -(-len(places) // 6)]
    panel.set_xticks(ticks, [f"{tick:,}" for tick in ticks], rotation=35)
    panel.xaxis.set_minor_locator(NullLocator())
    _label_times(panel.yaxis, decades=7)


def _draw_cases(panel: Axes, times: pd.DataFrame, cases: list[str], styles: Styles) -> None:
    """Dots and not bars: on a log axis a bar's length means nothing."""
    groups = times.groupby("impl", sort=False)
    line_of = {case: line for line, case in enumerate(cases)}
    offsets = np.linspace(-0.4, 0.4, groups.ngroups + 2)[1:-1]
    for offset, (impl, rows) in zip(offsets, groups, strict=True):
        style, y = styles[str(impl)], rows["case"].map(line_of) + offset
        panel.hlines(y, rows["ci_low_us"], rows["ci_high_us"], color=style["color"])
        panel.plot(rows["median_us"], y, **{**style, "linestyle": "none"})
    for line in range(1, len(cases), 2):
        panel.axhspan(line - 0.5, line + 0.5, color="#f4f4f4", linewidth=0, zorder=0)
    panel.set(xscale="log", xlabel=_TIME_LABEL, ylim=(len(cases) - 0.5, -0.5))
    panel.set_yticks(range(len(cases)), cases)
    _label_times(panel.xaxis, decades=5)


def _label_times(axis: Axis, decades: int) -> None:
    """Labels at most `decades` powers of ten."""
    low, high = axis.get_view_interval()
    steps = (1.0,) if high / low > 100 else (1, 2, 5) if high / low > 8 else (1, 1.5, 2, 3, 5, 7)
    axis.set_major_locator(LogLocator(subs=steps, numticks=decades if len(steps) == 1 else 99))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.7g}"))
    axis.set_minor_locator(NullLocator())
    axis.grid(True)
