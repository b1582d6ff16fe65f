"""A few kernels' ratios to a few yardsticks, as bars that grow from 1×."""

import pandas as pd

from fairlap.report.blocks import Figure
from fairlap.report.figures.canvas import (
    Canvas,
    add_legend,
    dodged,
    make_figure,
    mark_speedup_axis,
    styles_of,
)
from fairlap.report.numbers import speedup_text
from fairlap.results.records import FamilyInfo


def ratio_figure(family: FamilyInfo, ratios: pd.DataFrame, title: str, context: str) -> Figure:
    """`ratios` has a row per case, way and kernel, with its ratio, low and high."""
    styles = styles_of(family)
    ways = list(ratios["way"].unique())

    def draw(canvas: Canvas) -> None:
        cases = ratios.groupby("case", sort=False)
        panels = canvas.subplots(1, cases.ngroups, squeeze=False, sharex=True, sharey=True)[0]
        for panel, (case, rows) in zip(panels, cases, strict=True):
            kernels = rows.groupby("kernel", sort=False)
            thickness = 0.8 / kernels.ngroups
            for place, (kernel, bars) in enumerate(kernels):
                y = bars["way"].map(ways.index) + dodged(place, kernels.ngroups)
                colour = styles[str(kernel)]["color"]
                panel.barh(y, bars["ratio"] - 1, 0.9 * thickness, left=1, color=colour)
                panel.hlines(y, bars["low"], bars["high"], color="black", linewidth=1)
                for ratio, high, at in zip(bars["ratio"], bars["high"], y, strict=True):
                    panel.text(1.15 * max(high, 1), at, speedup_text(ratio), va="center", size=8)
            panel.axvline(1, color="black", linewidth=0.8)
            reach = min(ratios["low"].min(), 1) / 2, 8 * max(ratios["high"].max(), 1)
            panel.set(title=f"{case}, wall timer", xscale="log", xlim=reach)
            panel.set(
                xlabel="the kernel's speedup over the row's label", ylim=(len(ways) - 0.5, -0.5)
            )
            panel.set_yticks(range(len(ways)), ways)
            mark_speedup_axis(panel.xaxis)
        add_legend(canvas, styles, ratios["kernel"])

    return make_figure((family.name, "claim"), title, context, (11, 4), draw)
