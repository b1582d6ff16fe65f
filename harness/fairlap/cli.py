"""Arguments, printing and exit codes. Imports wait for the command that needs them."""

import sys
from enum import StrEnum
from io import TextIOWrapper
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer
from typer import Argument, Option

from fairlap import __version__
from fairlap.errors import FairlapError

if TYPE_CHECKING:
    from fairlap.results.records import Run

FINDING, CANNOT_DO = 1, 2

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
RunFolder = Annotated[Path, Argument(metavar="RUN", help="A folder that `fairlap run` wrote.")]


class Listing(StrEnum):
    families = "families"
    implementations = "implementations"
    experiments = "experiments"


class Format(StrEnum):
    csv = "csv"
    pytest_benchmark = "pytest-benchmark"
    github_action_benchmark = "github-action-benchmark"


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fairlap {__version__}")
        raise typer.Exit


@app.callback()
def _fairlap(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Verify GPU kernels, and time them beside true baselines."""


@app.command("run")
def run_command(
    experiments: Annotated[
        list[str] | None,
        Argument(metavar="[EXPERIMENT]...", help="Shipped names or TOML paths. Default: all."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="RUN", help="A new folder. Default: results/<UTC time>.")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="The same cases with fewer samples.")] = False,
    only: Annotated[
        list[str] | None, Option(metavar="IMPL,...", help="Run just these implementations.")
    ] = None,
    require_gpu: Annotated[
        bool, Option("--require-gpu", help="Fail where GPU implementations would be skipped.")
    ] = False,
    trace: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="JSON Lines of prompt_ids and completion_ids."),
    ] = None,
    scores: Annotated[
        list[Path] | None, Option(metavar="FILE.npz", help="Your own scores and lengths for top-k.")
    ] = None,
    seed: Annotated[int, Option(min=0, max=2**32, help="Seeds workloads and timing order.")] = 0,
    note: Annotated[str, Option(help="A line for the report, such as a data credit.")] = "",
    report: Annotated[bool, Option("--report", help="Render the report afterwards.")] = False,
) -> None:
    """Measure experiments, and store the run."""
    from fairlap import terminal
    from fairlap.analysis.caveats import has_failures
    from fairlap.catalog import FAMILIES
    from fairlap.experiment import load_experiments
    from fairlap.plan import make_plan
    from fairlap.results.folder import default_folder
    from fairlap.runner import execute

    files = {"trace": trace or [], "scores": scores or []}
    plan = make_plan(
        load_experiments(experiments or [], FAMILIES),
        named=experiments or [],
        only=[name for names in only or [] for name in names.replace(",", " ").split()],
        files=files,
        quick=quick,
        require_gpu=require_gpu,
        seed=seed,
        note=note,
    )
    for kind, paths in files.items():
        if paths and kind not in plan.data:
            print(f"fairlap: --{kind} is ignored, because no case here reads it.", file=sys.stderr)
    folder = out or default_folder()
    with terminal.progress(sum(len(one.cases) for one in plan.experiments)) as announce:
        run = execute(plan, folder, announce)
    terminal.print_summary(run)
    print(f"Run: {folder}")
    if report:
        _render(run, folder, None)
    if has_failures(run):
        raise typer.Exit(FINDING)


@app.command("report")
def report_command(
    folder: RunFolder,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: reports/<RUN>.")] = None,
) -> None:
    """Render a run as report.md, index.html and figures."""
    from fairlap.results.folder import read_run

    _render(read_run(folder), folder, out)


def _render(run: "Run", folder: Path, out: Path | None) -> None:
    from fairlap.report.sections import write_report

    for page in write_report(run, out or Path("reports", folder.resolve().name)):
        print(f"Report: {page}")


@app.command("export")
def export_command(
    folder: RunFolder,
    format: Annotated[Format, Option(help="The output format.")] = Format.csv,
    out: Annotated[Path | None, Option(metavar="FILE", help="Default: standard output.")] = None,
) -> None:
    """Write a run's times for a spreadsheet or another benchmark tool."""
    from fairlap.results.export import EXPORTS
    from fairlap.results.folder import read_run

    _write(EXPORTS[format](read_run(folder)), out)


def _write(text: str, out: Path | None) -> None:
    from fairlap.results.folder import refuse_stored

    if out:
        refuse_stored(out)
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(text, encoding="utf-8")
    else:
        sys.stdout.write(text)


@app.command("compare")
def compare_command(
    base: Annotated[Path, Argument(metavar="BASE", help="The run to hold the new one to.")],
    new: Annotated[Path, Argument(metavar="NEW", help="The run to judge.")],
    markdown: Annotated[bool, Option("--markdown", help="Write a pull-request comment.")] = False,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write that comment here, and print as usual.")
    ] = None,
    everything: Annotated[bool, Option("--all", help="List every time and speedup.")] = False,
    subset: Annotated[
        bool, Option("--subset", help="What NEW was not asked to run is not missing.")
    ] = False,
    force: Annotated[
        bool, Option("--force", help="Compare even across hardware or inputs.")
    ] = False,
) -> None:
    """Exit 1 if NEW is slower than BASE, newly wrong, or missing a case."""
    from fairlap import terminal
    from fairlap.analysis.compare import compare
    from fairlap.report.comparison import comparison_section
    from fairlap.report.render import to_comment
    from fairlap.results.folder import read_run

    comparison = compare(read_run(base), read_run(new), force=force, subset=subset)
    section = comparison_section(comparison, everything=everything)
    if markdown or out:
        _write(to_comment(section), out)
    if out or not markdown:
        terminal.print_section(section)
    if comparison.failed:
        raise typer.Exit(FINDING)


@app.command("history")
def history_command(
    folder: Annotated[Path, Argument(metavar="RESULTS_DIR", help="A folder of runs.")],
    baseline: Annotated[
        Path | None, Option(metavar="RUN", help="The pinned run. Default: each GPU model's first.")
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where to write.")] = Path("reports/history"),
) -> None:
    """Plot speedups across runs, and exit 1 if the latest is slower than the pinned run."""
    from fairlap import terminal
    from fairlap.analysis.history import histories
    from fairlap.report.history import history_findings, history_section
    from fairlap.report.render import write_pages
    from fairlap.results.folder import read_run, read_runs

    runs = read_runs(folder, lambda error: print(f"fairlap: left out: {error}", file=sys.stderr))
    found = histories(runs, read_run(baseline) if baseline else None)
    for history in found:
        terminal.print_section(history_findings(history))
    for page in write_pages("fairlap history", map(history_section, found), out):
        print(f"Report: {page}")
    if any(history.failed for history in found):
        raise typer.Exit(FINDING)


@app.command("list")
def list_command(
    what: Annotated[Listing | None, Argument(help="Default: all three.")] = None,
) -> None:
    """Show the families, implementations and shipped experiments."""
    from fairlap import terminal
    from fairlap.catalog import FAMILIES
    from fairlap.experiment import load_experiments

    if what in (None, Listing.families):
        terminal.print_families(FAMILIES.values())
    if what in (None, Listing.implementations):
        terminal.print_implementations(FAMILIES.values())
    if what in (None, Listing.experiments):
        terminal.print_experiments(load_experiments([], FAMILIES))


def main() -> None:
    cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8")
    try:
        app(prog_name="fairlap")
    except (FairlapError, OSError) as error:
        if isinstance(error, OSError) and error.filename:
            error = FairlapError(f"{error.filename}: {error.strerror}. Check the path.")
        print(f"fairlap: {error}", file=sys.stderr)
        sys.exit(CANNOT_DO)
