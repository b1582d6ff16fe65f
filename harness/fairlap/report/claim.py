"""Sets a run beside published figures, for a family that has a file in claims/."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import pandas as pd

from fairlap.analysis.intervals import Estimate, estimate, speedup
from fairlap.analysis.plausibility import screened
from fairlap.analysis.tables import summarise
from fairlap.report.blocks import Block, Bullets, Page, Paragraph, Section, Table
from fairlap.report.numbers import (
    faster,
    number,
    speedup_range,
    speedup_text,
    speedup_with_interval,
    with_interval,
)
from fairlap.report.ownership import DETAILS
from fairlap.report.study import is_as_shipped
from fairlap.report.terms import terms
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


def claim_pages(run: Run, speedups: pd.DataFrame) -> Iterator[Page]:
    for path in sorted(_CLAIMS.glob("*.toml")):
        if times := claimed_times(run, claim := read_claim(path.stem)):
            sections = [
                Section("Terms", [terms((TIMER, "step"))]),
                Section("One kernel, four speedups", list(_four_ways(claim, times))),
                Section("Published figures", list(_ranges(claim, speedups))),
            ]
            note = "the published figures, beside this run's"
            yield Page(f"{DETAILS}{path.stem}_claim", claim.title, sections, note)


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
            cells = [speedup_with_interval(one.median, one.low, one.high) for one in ratios]
            time = with_interval(of[impl].median, of[impl].low, of[impl].high)
            rows.append([case, way, time, *cells])
    yield Paragraph(claim.opening)
    header = ["case", "against", "its time in µs", *claim.kernels]
    yield Table(f"Measured in this run, {TIMER} timer", header, rows, labels=2)

    fields = {
        "times": [{impl: number(time.median) for impl, time in of.items()} for of in times],
        "ratios": [
            {impl: faster(of[impl].median / of[claim.kernels[0]].median) for impl in of}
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
        & speedups["timer"].isin((TIMER, "step"))
    ]
    rows = [
        [
            *(row["impl"], row["baseline"], row["timer"], speedup_range(row["least"], row["most"])),
            *(speedup_text(row["geometric_mean"]), str(row["cases"])),
        ]
        for row in summarise(chosen).to_dict("records")
    ]
    if rows:
        header = ["kernel", "over", "timer", "range", "geometric mean", "cases"]
        yield Table("Measured in this run, in the five groups", header, rows, labels=3)
    yield Bullets(claim.difference)
