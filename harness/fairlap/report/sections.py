"""What a run's report says, and in what order."""

from collections.abc import Iterator
from pathlib import Path

from fairlap.analysis.caveats import disturbances
from fairlap.analysis.tables import speedup_table, time_table
from fairlap.report.blocks import Section
from fairlap.report.claim import claim_sections
from fairlap.report.closing import closing_sections
from fairlap.report.experiment import experiment_section
from fairlap.report.findings import bandwidth_sections, findings_section
from fairlap.report.render import write_pages
from fairlap.report.study import hardware, studies
from fairlap.results.records import Run


def write_report(run: Run, folder: Path) -> list[Path]:
    return write_pages(f"fairlap on {hardware(run)}", _sections(run), folder)


def _sections(run: Run) -> Iterator[Section]:
    times, speedups = time_table(run), speedup_table(run)
    warnings = disturbances(run, times)
    yield findings_section(run, times, speedups, warnings)
    yield from claim_sections(run, speedups)
    yield from bandwidth_sections(run, times)
    yield from map(experiment_section, studies(run, times, speedups))
    yield from closing_sections(run, warnings)
