"""What a run's report says, and on which page."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from fairlap.analysis.caveats import conditions, disturbances, gaps, run_caveats
from fairlap.analysis.tables import speedup_table, time_table
from fairlap.report.answers import answers
from fairlap.report.blocks import Block, Bullets, Link, Links, Page, Paragraph, Section
from fairlap.report.claim import claim_pages
from fairlap.report.closing import RUN_PAGE, run_page
from fairlap.report.experiment import experiment_page
from fairlap.report.findings import speedups_page
from fairlap.report.forking import Job, pages_from
from fairlap.report.introduction import introduction
from fairlap.report.numbers import count
from fairlap.report.order import in_reading_order
from fairlap.report.ownership import EXPERIMENTS, refuse_foreign
from fairlap.report.peers import peer_sections
from fairlap.report.render import write_pages
from fairlap.report.study import Study, hardware, studies
from fairlap.results.records import Run

_FIRST_PAGES_GAPS = 8


def write_report(run: Run, folder: Path, *, processes: int = 1) -> list[Path]:
    """Returns the first page, as Markdown and as HTML."""
    refuse_foreign(folder)  # before the slow part, which is drawing
    times, speedups = time_table(run), speedup_table(run)
    warnings = disturbances(run, times)
    by_name = {study.info.name: study for study in studies(run, times, speedups)}

    def experiment(study: Study) -> list[Page]:
        return [experiment_page(study)]

    def with_caveats(page: Page) -> Page:
        found = [Section("Caveats", [Bullets(lines)])] if (lines := run_caveats(run)) else []
        return replace(page, sections=[*found, *page.sections])

    jobs: list[Job] = [
        lambda: [Page("", "", list(_first_sections(run, times, speedups, warnings)))],
        lambda: map(with_caveats, claim_pages(run, speedups)),
        lambda: [with_caveats(speedups_page(run, times, speedups)), run_page(run, warnings)],
        *(partial(experiment, by_name[name]) for name in in_reading_order(by_name)),
    ]
    first, *others = pages_from(jobs, processes)
    sections = [*first.sections, *_contents(others)]
    return write_pages(f"fairlap on {hardware(run)}", sections, folder, others)


def _first_sections(
    run: Run, times: pd.DataFrame, speedups: pd.DataFrame, warnings: list[str]
) -> Iterator[Section]:
    yield introduction(run, times)
    blocks: list[Block] = []
    if lacks := [*conditions(run.cases), *gaps(run, with_unsupported=False)]:
        if rest := lacks[_FIRST_PAGES_GAPS:]:
            lacks[_FIRST_PAGES_GAPS:] = [f"And {count(len(rest), 'more line')}."]
        blocks.append(Bullets(lacks))
    if blocks or warnings:
        note = "what was not timed"
        note += f", and {count(len(warnings), 'warning')} about the times" * bool(warnings)
        yield Section("Caveats", [*blocks, Links([replace(RUN_PAGE, note=note)])])
    if {"ngram", "topk"} & {family.name for family in run.header.families}:
        yield from (answer.section() for answer in answers(run))
    yield from peer_sections(run, times, speedups)
    if note := run.header.settings.note:
        yield Section("Note", [Paragraph(note)])


def _contents(pages: list[Page]) -> Iterator[Section]:
    for title, is_experiment in (("Details", False), ("Experiments", True)):
        chosen = [page for page in pages if page.stem.startswith(EXPERIMENTS) == is_experiment]
        yield Section(title, [Links([Link(page.title, page.stem, page.note) for page in chosen])])
