"""What a run's report says, and in what order."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from fairlap.analysis.caveats import SKIPPED, disturbances, gaps
from fairlap.analysis.tables import speedup_table, time_table
from fairlap.report.answers import answers
from fairlap.report.blocks import Bullets, Contents, Section
from fairlap.report.call_cost import call_cost_sections
from fairlap.report.claim import claim_sections
from fairlap.report.closing import closing_sections
from fairlap.report.experiment import experiment_section
from fairlap.report.findings import bandwidth_sections, findings_section
from fairlap.report.forking import Job, sections_from
from fairlap.report.order import in_reading_order
from fairlap.report.peers import peer_sections
from fairlap.report.render import write_pages
from fairlap.report.study import hardware, studies
from fairlap.results.records import Run


def write_report(run: Run, folder: Path, *, processes: int = 1) -> list[Path]:
    return write_pages(f"fairlap on {hardware(run)}", _sections(run, processes), folder)


def _sections(run: Run, processes: int) -> Iterator[Section]:
    times, speedups = time_table(run), speedup_table(run)
    warnings = disturbances(run, times)
    by_name = {study.info.name: study for study in studies(run, times, speedups)}

    def experiment(name: str) -> list[Section]:
        return [experiment_section(by_name[name])]

    jobs: list[Job] = [
        lambda: _opening(run),
        lambda: peer_sections(run, times, speedups),
        lambda: call_cost_sections(run, times),
        lambda: [Section("Contents of the details", [Contents()])],
        lambda: claim_sections(run, speedups),
        lambda: [findings_section(run, times, speedups, warnings)],
        lambda: bandwidth_sections(run, times),
        *(partial(experiment, name) for name in in_reading_order(by_name)),
        lambda: closing_sections(run, warnings),
    ]
    yield from sections_from(jobs, processes)


def _opening(run: Run) -> list[Section]:
    lacks = [Section("What this run lacks", [Bullets(alerts)])] if (alerts := gaps(run)) else []
    # An answer says itself if a skipped case matters to it. Anything worse comes before them.
    only_skips = all(alert.startswith(SKIPPED) for alert in alerts)
    answered = [answer.section() for answer in answers(run)]
    return answered + lacks if only_skips else lacks + answered
