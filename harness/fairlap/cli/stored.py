"""The commands that read stored runs. They need no torch, compiler or GPU."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fairlap.cli.options import FINDING, Force, Subset
from fairlap.common.garbage import collection_paused
from fairlap.common.output import write_whole
from fairlap.errors import FairlapError

if TYPE_CHECKING:
    from fairlap.results.records import Run

RunFolder = Annotated[Path, Argument(metavar="RUN", help="A folder that `fairlap run` wrote.")]


class Format(StrEnum):
    csv = "csv"
    pytest_benchmark = "pytest-benchmark"
    github_action_benchmark = "github-action-benchmark"
    nvbench = "nvbench"


def report_command(
    folder: RunFolder,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: reports/<RUN>.")] = None,
) -> None:
    """Render a run as report.md, index.html and figures."""
    from fairlap.results.folder import read_run

    render(read_run(folder), folder, out)


def render(run: "Run", folder: Path, out: Path | None) -> None:
    from fairlap.report.sections import write_report

    out = out or Path("reports", folder.resolve().name)
    for page in write_report(run, out, processes=len(os.sched_getaffinity(0))):
        print(f"Report: {page}")


def export_command(
    folder: RunFolder,
    format: Annotated[Format, Option(help="The output format.")] = Format.csv,
    out: Annotated[Path | None, Option(metavar="FILE", help="Default: standard output.")] = None,
) -> None:
    """Write a run's times for a spreadsheet or another benchmark tool."""
    from fairlap.analysis.caveats import run_caveats
    from fairlap.report.export import EXPORTS
    from fairlap.results.folder import read_run

    run = read_run(folder)
    _write(EXPORTS[format](run), out)
    for caveat in run_caveats(run):  # these formats have no place for one
        print(f"fairlap: {caveat}", file=sys.stderr)


def _write(text: str, out: Path | None) -> None:
    from fairlap.results.folder import refuse_stored

    if out:
        refuse_stored(out)
        write_whole({out: text})
    else:
        sys.stdout.write(text)


def compare_command(
    base: Annotated[Path, Argument(metavar="BASE", help="The run to hold the new one to.")],
    new: Annotated[Path, Argument(metavar="NEW", help="The run to judge.")],
    markdown: Annotated[bool, Option("--markdown", help="Write a pull-request comment.")] = False,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write that comment here, and print as usual.")
    ] = None,
    everything: Annotated[bool, Option("--all", help="List every time and speedup.")] = False,
    subset: Subset = False,
    force: Force = False,
) -> None:
    """Exit 1 if NEW is slower than BASE, newly wrong, or missing a case."""
    from fairlap.analysis.compare import judge
    from fairlap.cli import terminal
    from fairlap.report.comparison import comment_section, comparison_section
    from fairlap.report.render import to_comment
    from fairlap.results.folder import read_run

    comparison = judge(read_run(base), read_run(new), force=force, subset=subset)
    if markdown or out:
        _write(to_comment(comment_section(comparison, everything=everything)), out)
    if out or not markdown:
        terminal.print_section(comparison_section(comparison, everything=everything))
    comparison.refuse_if_blocked()
    if comparison.failed:
        raise typer.Exit(FINDING)


def history_command(
    folder: Annotated[Path, Argument(metavar="RESULTS_DIR", help="A folder of runs.")],
    baseline: Annotated[
        Path | None, Option(metavar="RUN", help="The pinned run. Default: each GPU model's first.")
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where to write.")] = Path("reports/history"),
) -> None:
    """Chart many runs, and exit 1 if the latest is slower than the pinned one."""
    from fairlap.analysis.history import histories
    from fairlap.cli import terminal
    from fairlap.report.history.findings import history_findings
    from fairlap.report.history.site import write_site
    from fairlap.results.archive import Archive
    from fairlap.results.folder import read_run

    archive, pinned = Archive(folder), read_run(baseline) if baseline else None
    # The samples make no cycles, and looking for some among them would double the time.
    with collection_paused():
        found = archive.study(lambda runs: histories(runs, pinned))
    for error in archive.damaged.values():
        print(f"fairlap: left out: {error}", file=sys.stderr)
    for history in found:
        terminal.print_section(history_findings(history))
    for page in write_site(found, out):
        print(f"Report: {page}")
    if any(history.failed for history in found):
        raise typer.Exit(FINDING)
    if unread := archive.damaged_since_the_last_run():
        raise FairlapError(f"no verdict, because the latest run, {unread[-1]}, cannot be read.")
    if not pinned and (unread := archive.damaged_before_the_first_run()):
        raise FairlapError(
            f"no verdict, because the pinned run, {unread[0]}, cannot be read. Restore it, remove "
            "it, or give a --baseline."
        )
    if obstacles := [why for history in found for why in history.obstacles]:
        raise FairlapError(f"no verdict on the latest run: {'; '.join(obstacles)}.")


def merge_command(
    shards: Annotated[list[Path], Argument(metavar="SHARD...", help="A folder for each shard.")],
    out: Annotated[Path, Option(metavar="RUN", help="A new folder.")],
) -> None:
    """Join the shards of a sweep into one run."""
    from fairlap.results.folder import write_run
    from fairlap.results.merge import merge

    write_run(merge(shards), out)
    print(f"Run: {out}")
