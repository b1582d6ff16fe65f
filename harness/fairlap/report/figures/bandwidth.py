"""The bandwidth that each kernel achieves, against what a plain read of as many bytes does."""

import pandas as pd
from matplotlib.ticker import EngFormatter, NullLocator

from fairlap.report.blocks import Figure
from fairlap.report.figures.canvas import Canvas, add_legend, make_figure, styles_of
from fairlap.results.records import READ_FLOOR, FamilyInfo


def bandwidth_figure(
    family: FamilyInfo, reads: pd.DataFrame, kernels: list[str], hardware: str
) -> Figure:
    """`reads` is a table of whole_reads."""
    styles = dict(styles_of(family))
    shown = [name for name in kernels if name in reads]
    for name in shown:
        # Hollow and larger behind the first, which would hide a near-equal kernel.
        behind = {"fillstyle": "none", "markersize": 8} if name != shown[0] else {}
        styles[name] = {**styles[name], **behind, "linestyle": "none"}

    def draw(canvas: Canvas) -> None:
        panel = canvas.subplots()
        size = reads["valid_bytes"]
        floor = (size / reads[READ_FLOOR] / 1000).groupby(size).median()
        panel.plot(floor.index, floor, **styles[READ_FLOOR])
        for name in reversed(shown):
            panel.plot(size, size / reads[name] / 1000, **styles[name])
        panel.set(xscale="log", xlabel="input size", ylabel="input read (GB/s)", ylim=(0, None))
        panel.set_title("cold timer; one point per case")
        panel.xaxis.set_major_formatter(EngFormatter("B"))
        panel.xaxis.set_minor_locator(NullLocator())
        panel.grid(True)
        add_legend(canvas, styles, [*shown, READ_FLOOR])

    title = f"How close {shown[0]} comes to a plain read of its input"
    return make_figure((family.name, "bandwidth"), title, hardware, (8, 4.4), draw)
