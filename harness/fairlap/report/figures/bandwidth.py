"""The bandwidth that a kernel achieves, against what a plain read of as many bytes does."""

import pandas as pd
from matplotlib.ticker import EngFormatter, NullLocator

from fairlap.report.blocks import Figure
from fairlap.report.figures.canvas import Canvas, add_legend, make_figure, styles_of
from fairlap.results.records import READ_FLOOR, FamilyInfo


def bandwidth_figure(family: FamilyInfo, reads: pd.DataFrame, impl: str, context: str) -> Figure:
    """`reads` is a table of whole_reads."""
    styles = dict(styles_of(family))
    styles[impl] = {**styles[impl], "linestyle": "none"}

    def draw(canvas: Canvas) -> None:
        panel = canvas.subplots()
        size = reads["valid_bytes"]
        floor = (size / reads[READ_FLOOR] / 1000).groupby(size).median()
        panel.plot(floor.index, floor, **styles[READ_FLOOR])
        panel.plot(size, size / reads[impl] / 1000, **styles[impl])
        panel.set(xscale="log", xlabel="input size", ylabel="input read (GB/s)", ylim=(0, None))
        panel.set_title("cold timer; one point per case")
        panel.xaxis.set_major_formatter(EngFormatter("B"))
        panel.xaxis.set_minor_locator(NullLocator())
        panel.grid(True)
        add_legend(canvas, styles, [impl, READ_FLOOR])

    title = f"How close {impl} comes to a plain read of its input"
    return make_figure((family.name, "bandwidth"), title, context, (8, 4.4), draw)
