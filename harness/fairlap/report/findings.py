"""The speedups over every baseline, and the bandwidth. Every sentence is computed from the run."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from fairlap.analysis.findings import break_even, featured_impl, whole_reads
from fairlap.analysis.tables import distinct, fair_pairs
from fairlap.report import tables
from fairlap.report.blocks import Block, Bullets, Heading, Page, Paragraph, Section
from fairlap.report.figures.bandwidth import bandwidth_figure
from fairlap.report.numbers import byte_size, count, crossing, number, ratio_range
from fairlap.report.ownership import DETAILS
from fairlap.report.study import family_context
from fairlap.report.terms import terms
from fairlap.results.records import (
    CALLS_FAMILY,
    DEVICE_TIMERS,
    EMPTY_LAUNCH,
    READ_FLOOR,
    FamilyInfo,
    Run,
)

_LEAST_BANDWIDTH_BYTES = 100_000


def speedups_page(run: Run, times: pd.DataFrame, speedups: pd.DataFrame) -> Page:
    sections = [
        Section("Terms", [terms(set(speedups["timer"]))]),
        findings_section(run, times, speedups),
        *_bandwidth_sections(run, times),
    ]
    note = "over every baseline and under every timer, with each case lost"
    return Page(f"{DETAILS}speedups", "Speedups and bandwidth", sections, note)


def findings_section(run: Run, times: pd.DataFrame, speedups: pd.DataFrame) -> Section:
    blocks: list[Block] = []
    for family in run.header.families:
        if family.name != CALLS_FAMILY:  # which has a yardstick, and no baseline
            own = (frame[frame["family"] == family.name] for frame in (times, speedups))
            blocks += _family_findings(family, *own)
    blocks.append(
        Paragraph(
            "Means and counts cover every case that both sides ran, those on data files included. "
            "They leave out the cases with no work to do, and count an input once."
        )
    )
    return Section("Speedups over every baseline", blocks)


def _family_findings(
    family: FamilyInfo, times: pd.DataFrame, speedups: pd.DataFrame
) -> Iterator[Block]:
    featured = featured_impl(family, times)
    own = distinct(speedups[speedups["impl"] == featured])
    if featured is None or own.empty:
        yield Paragraph(f"{family.name}: nothing was timed beside one of its baselines.")
        yield from map(Paragraph, unpaired(family, times))
        return
    info = next(impl for impl in family.implementations if impl.name == featured)
    yield Heading(f"{family.name}: {featured}")
    yield Paragraph(info.summary)
    yield tables.summary_of(family, own)
    sentences = [*_losses(featured, tables.labelled(own, family)), *unpaired(family, times)]
    if info.device == "cuda":
        sentences += _break_evens(family, own) if not _on_busy_host(own) else []
        sentences += _floor(featured, whole_reads(times))
    yield Bullets(sentences)
    others = tables.summary(family, speedups[speedups["impl"] != featured], "The other speedups")
    folded = tables.losses(featured, tables.labelled(own, family)), replace(others, folded=True)
    yield from (table for table in folded if table.rows)


def unpaired(family: FamilyInfo, times: pd.DataFrame) -> Iterator[str]:
    """Explains the speedups that are absent because only one side's time includes Python."""
    timed = times[times["status"] == "ok"]
    wall = timed[timed["timer"] == "wall"].groupby("impl")["with_python"].any()
    with_call = set(timed.loc[timed["timer"] == "call", "impl"])
    mixed: dict[str, list[str]] = defaultdict(list)
    for impl, baseline in fair_pairs(family):
        if impl in wall and baseline in wall and wall[impl] != wall[baseline]:
            python, native = (impl, baseline) if wall[impl] else (baseline, impl)
            mixed[python] += [native] if python not in with_call else []
    for python, natives in mixed.items():
        if natives:
            yield (
                f"The wall time of {python} includes Python, so it is not compared with that of "
                f"{', '.join(natives)}. To compare host times, give {python} a `call`."
            )


def _on_busy_host(speedups: pd.DataFrame) -> bool:
    return bool((speedups["host_busy"] & speedups["timer"].isin(["wall", "call", "step"])).any())


def _losses(featured: str, own: pd.DataFrame) -> Iterator[str]:
    if _on_busy_host(own):
        yield "The host was busy, so times that involve it cannot show which side is faster."
        own = own[own["timer"].isin(DEVICE_TIMERS)]
    elif not (own["ci_high"] < 1).any():
        yield f"No baseline beats {featured} in any case."
    for (baseline, timer), rows in own.groupby(["baseline", "timer"], sort=False):
        if len(lost := rows[rows["ci_high"] < 1]):
            worst = lost.iloc[lost["speedup"].argmin()]
            against = own[own["baseline"] == baseline]
            only = against["timer"].nunique() > 1 and (against["ci_high"] < 1).sum() == len(lost)
            yield (
                f"{baseline} wins {len(lost)} of {count(len(rows), 'case')} "
                f"({timer} timer{' only' if only else ''}), by up to "
                f"{number(1 / worst['speedup'])}× in {worst['experiment']} ({worst['case']})."
            )


def _break_evens(family: FamilyInfo, own: pd.DataFrame) -> Iterator[str]:
    for impl in family.implementations:
        rows = own[own["baseline"] == impl.name] if impl.device == "cpu" else own[:0]
        for timer, part in rows.groupby("timer", sort=False):
            where = crossing(break_even(part))
            yield f"Against {impl.name}, under the {timer} timer, the GPU {where}."


def _floor(featured: str, reads: pd.DataFrame) -> Iterator[str]:
    if featured not in reads or READ_FLOOR not in reads:
        return
    if not len(reads := reads.dropna(subset=[featured, READ_FLOOR])):
        return
    ratios, largest = reads[featured] / reads[READ_FLOOR], reads.iloc[-1]
    own, floor = (
        number(largest["valid_bytes"] / largest[i] / 1000) for i in (featured, READ_FLOOR)
    )
    launch = ""
    if EMPTY_LAUNCH in reads:
        launch = f" An empty launch takes {number(reads[EMPTY_LAUNCH].median())} µs."
    yield (
        f"Where the whole input must be read, {featured} takes "
        f"{number(statistics.geometric_mean(ratios))}× the time of {READ_FLOOR} in geometric mean "
        f"({ratio_range(ratios.min(), ratios.max())}, cold timer). On the largest, "
        f"{byte_size(largest['valid_bytes'])}, it reads {own} GB/s against {floor}.{launch}"
    )


def _bandwidth_sections(run: Run, times: pd.DataFrame) -> Iterator[Section]:
    figures: list[Block] = []
    for family in run.header.families:
        own = times[times["family"] == family.name]
        featured, reads = featured_impl(family, own), whole_reads(own)
        reads = reads[reads["valid_bytes"] >= _LEAST_BANDWIDTH_BYTES]
        if featured in reads and READ_FLOOR in reads and len(reads) > 1:
            context = family_context(run, family, ["cold"])
            figures.append(bandwidth_figure(family, reads, str(featured), context))
    if figures:
        text = (
            "A point is an input's size over a kernel's time, launch included. Writing the output "
            "is not counted. Left out are the cases that can finish without reading their input, "
            f"and inputs under {byte_size(_LEAST_BANDWIDTH_BYTES)}, whose time is the launch's."
        )
        yield Section("Bandwidth", [Paragraph(text), *figures])
