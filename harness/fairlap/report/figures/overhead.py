"""What each implementation adds to a reference, along one axis: with one panel per shape."""

from collections import defaultdict

from fairlap.report import words
from fairlap.report.blocks import Figure
from fairlap.report.figures.canvas import (
    Canvas,
    add_legend,
    label,
    make_figure,
    spaced_ticks,
    styles_of,
)
from fairlap.report.study import Study
from fairlap.results.records import Overhead

_MOST_SHAPES = 4


def overhead_figure(study: Study, overhead: Overhead) -> Figure | None:
    axis, styles = overhead.axis, styles_of(study.family)
    places = study.values(axis)
    shapes: dict[str, list[str]] = defaultdict(list)
    for case in study.cases:
        if case.case in places:
            others = (name for name in study.info.swept if name != axis)
            shapes[words.describe(case, others)].append(case.case)
    shapes = dict([item for item in shapes.items() if len(item[1]) > 1][:_MOST_SHAPES])

    # Peers and CPU code differ from the reference by far more than the one step.
    built_on_it = overhead.of or [
        impl.name
        for impl in study.family.implementations
        if impl.device == "cuda" and not (impl.reference or impl.peer)
    ]
    costs = study.timed[study.timed["impl"].isin(built_on_it)].merge(
        study.timed[study.timed["impl"] == overhead.over], on=["case", "timer"], suffixes=("", "_0")
    )
    if not shapes or costs.empty:
        return None
    costs = costs.assign(x=costs["case"].map(places)).sort_values("x", kind="stable")
    timer = next(timer for timer in study.timers if timer in set(costs["timer"]))
    costs = costs[costs["timer"] == timer]

    def draw(canvas: Canvas) -> None:
        panels = canvas.subplots(1, len(shapes), squeeze=False, sharex=True, sharey=True)[0]
        panels[0].set_ylabel(f"added time (µs), {timer} timer")
        for panel, (shape, cases) in zip(panels, shapes.items(), strict=True):
            for impl, rows in costs[costs["case"].isin(cases)].groupby("impl", sort=False):
                style = styles[str(impl)]
                panel.plot(rows["x"], rows["median_us"] - rows["median_us_0"], **style)
                low = rows["ci_low_us"] - rows["ci_high_us_0"]
                high = rows["ci_high_us"] - rows["ci_low_us_0"]
                panel.fill_between(rows["x"], low, high, color=style["color"], alpha=0.2, lw=0)
            panel.axhline(0, **{**styles[overhead.over], "marker": "none"})
            panel.set_xticks(spaced_ticks(places.values()))
            panel.yaxis.grid(True)
            panel.set(title=label(shape, 36), xlabel=words.heading(study.family, axis))
        add_legend(canvas, styles, [*costs["impl"], overhead.over])

    title = f"{study.info.title}: time added to {overhead.over}"
    size = 4.4 + 2.2 * len(shapes), 4.2
    return make_figure(
        (study.info.name, "overhead"), title, f"{study.context}\n{overhead.note}", size, draw
    )
