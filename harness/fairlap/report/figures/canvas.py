"""What every figure shares: its look, its heading, its colours and its two files."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any, TypeVar

import matplotlib.figure
import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from PIL import Image

from fairlap.report.blocks import Figure
from fairlap.report.figures.svg import compact
from fairlap.report.ownership import safe_stem
from fairlap.results.records import EMPTY_LAUNCH, READ_FLOOR, TUNED_CUB, FamilyInfo

T = TypeVar("T", bound=float)
Canvas = matplotlib.figure.Figure
Styles = Mapping[str, Mapping[str, Any]]

TIME_LABEL = "time (µs)"
INCHES_PER_LINE, INCHES_PER_DOT = 0.34, 0.085
# From the colour-blind-safe sets of Okabe and Ito and of Paul Tol. Markers differ too.
COLOURS = (
    *("#0072B2", "#D55E00", "#882255", "#999933", "#332288"),
    *("#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#AA4499"),
    *("#117733", "#CC3311", "#44AA99", "#663333", "#EE3377", "#222255"),
)
MARKERS = "osv^<DPX>hpd*8H."
_FLOORS = {READ_FLOOR: ("#000000", "--"), EMPTY_LAUNCH: ("#888888", ":")}
_OTHER_REFERENCE = "#666666", "-."
_PNG_DPI = 130
_INCHES_PER_HEADING_LINE = 0.17
# The factors to mark on an axis whose ends are less than so far apart.
_SPEEDUP_TICKS = (
    (2.5, (1.1, 1.25, 1.5, 2)),
    (8, (1.5, 2, 3, 5, 8)),
    (100, (2, 5, 10, 20, 50, 100)),
    (math.inf, tuple(10**power for power in range(1, 9))),
)
_STYLE: Any = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],  # an SVG repeats this list for every label
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e4e4e4",
    "axes.axisbelow": True,
    "svg.fonttype": "none",  # text stays searchable, and in any script
    "svg.hashsalt": "fairlap",  # the same run gives the same bytes
    "text.parse_math": False,  # a title with dollar signs stays text
}


def make_figure(
    name: tuple[str, ...],
    title: str,
    context: str,
    size: tuple[float, float],
    draw: Callable[[Canvas], None],
) -> Figure:
    heading = "\n".join(
        label(line, int(size[0] * 12), 4) for line in (title, *context.splitlines())
    )
    height = size[1] + _INCHES_PER_HEADING_LINE * (heading.count("\n") - 2)

    @contextmanager
    def drawn() -> Iterator[Canvas]:
        # "default" sets aside the user's matplotlibrc.
        with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            canvas = Canvas(figsize=(size[0], height), layout="constrained")
            draw(canvas)
            canvas.suptitle(heading, fontsize=10)
            yield canvas

    def pdf() -> bytes:
        with drawn() as canvas:
            canvas.savefig(file := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
        return file.getvalue()

    svg, pixels, png = io.BytesIO(), io.BytesIO(), io.BytesIO()
    with drawn() as canvas:
        canvas.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        canvas.set_layout_engine(None)  # layout is slow, and the SVG has already done it
        canvas.savefig(pixels, format="tiff", dpi=_PNG_DPI)
    # A palette makes the file a third of the size.
    image = Image.open(pixels).convert("RGB")
    image.quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(png, "png")
    stem = f"figures/{safe_stem(*name)}"
    return Figure(stem, title, compact(svg.getvalue()), png.getvalue(), pdf)


def label(text: str, width: int, lines: int = 2) -> str:
    """Wrapped, and without the control characters that XML cannot hold."""
    printable = "".join(char if char.isprintable() else " " for char in text)
    unbroken = printable.replace(" = ", "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}")
    return textwrap.fill(unbroken, width, max_lines=lines, placeholder="…")


def styles_of(family: FamilyInfo) -> Styles:
    """Assigns styles by position in the family, so that they are the same in every figure."""
    working = cycle(zip(COLOURS, MARKERS, strict=True))
    styles: dict[str, dict[str, Any]] = {}
    for impl in family.implementations:
        if impl.reference and impl.name != TUNED_CUB:  # which has speedups, over stock CUB
            colour, line = _FLOORS.get(impl.name, _OTHER_REFERENCE)
            styles[impl.name] = {"color": colour, "linestyle": line, "linewidth": 1.2}
        else:
            colour, marker = next(working)
            styles[impl.name] = {"color": colour, "marker": marker, "markersize": 5}
        # A kernel that can stop early may beat this floor.
        whole = " (whole input)" * (impl.name == READ_FLOOR)
        styles[impl.name]["label"] = impl.label + whole
    return styles


def add_legend(canvas: Canvas, styles: Styles, shown: Iterable[str]) -> None:
    present = set(shown)
    names = [name for name in styles if name in present]
    keys = [Line2D([], [], **styles[name]) for name in names]
    columns = int(canvas.get_figwidth() / 1.9)
    labels = [styles[name].get("label", name) for name in names]
    canvas.legend(keys, labels, loc="outside lower center", ncols=columns, frameon=False)


def name_lines(panel: Axes, names: Sequence[str]) -> None:
    """Gives each name a striped line, from the top: line `i` is at y = i."""
    for line in range(1, len(names), 2):
        panel.axhspan(line - 0.5, line + 0.5, color="#f4f4f4", linewidth=0, zorder=0)
    panel.set_yticks(range(len(names)), [label(name, 60) for name in names])
    panel.set_ylim(len(names) - 0.5, -0.5)
    panel.tick_params(axis="y", length=0)


def spaced_ticks(places: Iterable[T], most: int = 6) -> list[T]:
    ordered = sorted(set(places))
    return ordered[:: math.ceil(len(ordered) / most)]


def mark_log_axis(axis: Axis, decades: int, unit: str = "") -> None:
    """Plain numbers and a grid, at no more than `decades` powers of ten."""
    low, high = axis.get_view_interval()
    steps = (1.0,) if high / low > 200 else (1, 2, 5) if high / low > 8 else (1, 1.5, 2, 3, 5, 7)
    if high / low < 2:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    else:
        count = decades if len(steps) == 1 else 99
        axis.set_major_locator(LogLocator(subs=steps, numticks=count))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.7g}{unit}"))
    axis.set_minor_locator(NullLocator())
    axis.grid(True)


def mark_speedup_axis(axis: Axis) -> None:
    """Round factors on both sides of 1×. Those under it read "slower"."""
    low, high = axis.get_view_interval()
    factors = next(factors for span, factors in _SPEEDUP_TICKS if high / low < span)
    slower = "\nslower" if axis.axis_name == "x" else " slower"  # type: ignore[attr-defined]
    ticks = {1 / one: f"{one:,}×{slower}" for one in factors} | {
        f: f"{f:,}×" for f in (1, *factors)
    }
    shown = {place: text for place, text in ticks.items() if low <= place <= high}
    axis.set_ticks(list(shown), list(shown.values()))
    axis.set_minor_locator(NullLocator())
    axis.grid(True)


def dodged(place: int, count: int) -> float:
    """How far from the middle of a line to draw one of several markers, so that none is hidden."""
    return (place - (count - 1) / 2) * 0.8 / max(count, 2)
