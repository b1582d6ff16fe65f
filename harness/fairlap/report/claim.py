"""Sets a run beside published figures, for a family that has a file in claims/."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import pandas as pd

from fairlap.analysis.intervals import Estimate, estimate, speedup
from fairlap.analysis.tables import summarise
from fairlap.report.blocks import Block, Bullets, Paragraph, Section, Table
from fairlap.report.figures.ratios import ratio_figure
from fairlap.report.numbers import number, ratio_range, with_interval
from fairlap.report.study import hardware
from fairlap.results.records import FamilyInfo, Run

_TIMER = "wall"  # the one that CPU and GPU code share


class Claim(msgspec.Struct, forbid_unknown_fields=True):
    title: str
    cases: dict[str, str]  # a label -> the shipped experiment whose first case it is
    ways: dict[str, str]  # an implementation to divide by -> its label
    kernels: list[str]
    also_quoted: list[str]  # in the explanation alone
    range_over: list[str]
    range_in: list[str]
    opening: str
    explanation: list[str]  # with {times[case][impl]}, and the first kernel's {ratios[case][way]}
    published: list[list[str]]
    difference: list[str]


def claim_sections(run: Run, speedups: pd.DataFrame) -> Iterator[Section]:
    files = {path.stem: path for path in Path(__file__).with_name("claims").glob("*.toml")}
    for family in run.header.families:
        if family.name not in files:
            continue
        claim = msgspec.toml.decode(files[family.name].read_bytes(), type=Claim)
        times = [_first_case(run, experiment) for experiment in claim.cases.values()]
        needed = {*claim.ways, *claim.kernels, *claim.also_quoted}
        if all(needed <= case.keys() for case in times):
            blocks = [*_four_ways(run, family, claim, times), *_ranges(claim, speedups)]
            yield Section(claim.title, blocks)
        elif any(times):
            needs = f"{' and '.join(claim.cases.values())} on a GPU, with every implementation"
            yield Section(claim.title, [Paragraph(f"This section needs {needs}.")])


def _first_case(run: Run, experiment: str) -> dict[str, Estimate]:
    settings = run.header.settings
    if settings.overrides or f"{experiment}.toml" in settings.experiments:
        return {}  # not the shipped case
    first = next((case for case in run.cases if case.experiment == experiment), None)
    return {
        one.impl: estimate(one.rounds, one.resolution_us)
        for one in (first.measurements if first else [])
        if one.timer == _TIMER and one.status == "ok"
    }


def _four_ways(
    run: Run, family: FamilyInfo, claim: Claim, times: list[dict[str, Estimate]]
) -> Iterator[Block]:
    points, rows = [], []
    for case, of in zip(claim.cases, times, strict=True):
        for impl, way in claim.ways.items():
            rows.append([case, way, with_interval(of[impl].median, of[impl].low, of[impl].high)])
            for kernel in claim.kernels:
                ratio = speedup(of[impl], of[kernel])
                points.append([case, way, kernel, ratio.median, ratio.low, ratio.high])
                rows[-1].append(with_interval(ratio.median, ratio.low, ratio.high, "×"))
    frame = pd.DataFrame(points, columns=["case", "way", "kernel", "ratio", "low", "high"])
    yield Paragraph(claim.opening)
    yield ratio_figure(family, frame, claim.title, hardware(run))
    header = ["case", "against", "its time in µs", *claim.kernels]
    yield Table(f"Measured in this run, {_TIMER} timer", header, rows, labels=2)

    fields = {
        "times": [{impl: number(time.median) for impl, time in of.items()} for of in times],
        "ratios": [
            {impl: number(of[impl].median / of[claim.kernels[0]].median) for impl in of}
            for of in times
        ],
    }
    yield from (Paragraph(text.format(**fields)) for text in claim.explanation)


def _ranges(claim: Claim, speedups: pd.DataFrame) -> Iterator[Block]:
    header = ["published figure", "source", "divided by the kernel's time"]
    yield Table("Published by others, and not measured here", header, claim.published, labels=3)
    chosen = speedups[
        speedups["experiment"].isin(claim.range_in)
        & speedups["impl"].isin(claim.kernels)
        & speedups["baseline"].isin(claim.range_over)
    ]
    rows = [
        [
            *(row["impl"], row["baseline"], ratio_range(row["least"], row["most"])),
            *(f"{number(row['geometric_mean'])}×", str(row["cases"])),
        ]
        for row in summarise(chosen).to_dict("records")
    ]
    if rows:
        groups = ", ".join(chosen["experiment"].unique())
        header = ["kernel", "over", "range", "geometric mean", "cases"]
        yield Table(f"Measured in this run, {_TIMER} timer: {groups}", header, rows, labels=2)
    yield Bullets(claim.difference)
