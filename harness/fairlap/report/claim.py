"""Sets a run beside published figures, for a family that has a file in claims/."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import pandas as pd

from fairlap.analysis.intervals import Estimate, estimate, speedup
from fairlap.analysis.plausibility import screened
from fairlap.analysis.tables import summarise
from fairlap.report.blocks import Block, Bullets, Paragraph, Section, Table
from fairlap.report.numbers import number, ratio_range, with_interval
from fairlap.report.study import is_as_shipped
from fairlap.results.records import Run

TIMER = "wall"  # the one that CPU and GPU code share, with no Python on either side
_CLAIMS = Path(__file__).with_name("claims")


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


def read_claim(family: str) -> Claim:
    return msgspec.toml.decode((_CLAIMS / f"{family}.toml").read_bytes(), type=Claim)


def claimed_times(run: Run, claim: Claim) -> list[dict[str, Estimate]] | None:
    """The times in each of the claim's cases, or None if the run lacks one of them."""
    times = [_first_case(run, experiment) for experiment in claim.cases.values()]
    needed = {*claim.ways, *claim.kernels, *claim.also_quoted}
    return times if all(needed <= case.keys() for case in times) else None


def claimed_ratios(claim: Claim, times: list[dict[str, Estimate]]) -> pd.DataFrame:
    """A row per case, way and kernel."""
    rows = [
        [case, way, kernel, ratio.median, ratio.low, ratio.high]
        for case, of in zip(claim.cases, times, strict=True)
        for impl, way in claim.ways.items()
        for kernel in claim.kernels
        for ratio in [speedup(of[impl], of[kernel])]
    ]
    return pd.DataFrame(rows, columns=["case", "way", "kernel", "ratio", "low", "high"])


def claim_sections(run: Run, speedups: pd.DataFrame) -> Iterator[Section]:
    with_claims = {path.stem for path in _CLAIMS.glob("*.toml")}
    for claim in (read_claim(one.name) for one in run.header.families if one.name in with_claims):
        if times := claimed_times(run, claim):
            yield Section(claim.title, [*_four_ways(claim, times), *_ranges(claim, speedups)])


def _first_case(run: Run, experiment: str) -> dict[str, Estimate]:
    planned = next((one.cases for one in run.header.experiments if one.name == experiment), [])
    return {
        one.impl: estimate(one.rounds, one.resolution_us)
        for case in screened(run).cases
        if case.experiment == experiment and case.case == planned[0]
        for one in case.measurements
        if one.timer == TIMER and one.status == "ok" and is_as_shipped(run, experiment)
    }


def _four_ways(claim: Claim, times: list[dict[str, Estimate]]) -> Iterator[Block]:
    rows = []
    for case, of in zip(claim.cases, times, strict=True):
        for impl, way in claim.ways.items():
            ratios = (speedup(of[impl], of[kernel]) for kernel in claim.kernels)
            cells = [with_interval(one.median, one.low, one.high, "×") for one in ratios]
            time = with_interval(of[impl].median, of[impl].low, of[impl].high)
            rows.append([case, way, time, *cells])
    yield Paragraph(claim.opening)
    header = ["case", "against", "its time in µs", *claim.kernels]
    yield Table(f"Measured in this run, {TIMER} timer", header, rows, labels=2)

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
        yield Table(f"Measured in this run, {TIMER} timer: {groups}", header, rows, labels=2)
    yield Bullets(claim.difference)
