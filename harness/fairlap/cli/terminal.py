"""The progress bar, and the tables that the commands print."""

import math
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import msgspec
import rich.progress
import rich.table
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeElapsedColumn

from fairlap.analysis.caveats import disturbances, gaps
from fairlap.analysis.findings import featured_impl
from fairlap.analysis.tables import speedup_table, time_table
from fairlap.report import tables
from fairlap.report.answers import answers
from fairlap.report.blocks import Bullets, Code, Paragraph, Section, Table
from fairlap.report.findings import unpaired
from fairlap.report.numbers import count
from fairlap.report.peers import standings
from fairlap.results.records import Run
from fairlap.run.recording import Progress

if TYPE_CHECKING:  # these need torch, and comparing runs does not
    from fairlap.family import Family
    from fairlap.run.experiment import Experiment

_UNWRAPPED = 10_000
_LOGGED_STEPS = 10
_SUMMARY_ROWS = 40
_CLOSING_ROWS = 7  # blank lines, what was left out, and the paths of the run and its report
_ROWS_AROUND_A_TABLE = 4


@contextmanager
def progress() -> Iterator[Progress]:
    """A progress bar on a terminal, or about ten lines in a log."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    step = TextColumn("{task.description}", markup=False)
    # No refresh thread: it would compete with the code being timed.
    with rich.progress.Progress(
        *columns,
        step,
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not console.is_terminal,
    ) as bar:
        task, logged = bar.add_task("", visible=False), 0

        def announce(description: str, done: int, cases: int) -> None:
            nonlocal logged
            bar.update(task, description=description, completed=done, total=cases, visible=True)
            bar.refresh()
            stride = math.ceil(max(cases, 1) / _LOGGED_STEPS)
            if not console.is_terminal and (done // stride > logged // stride or done == logged):
                logged = done
                print(f"[{done}/{cases}] {description}", file=sys.stderr, flush=True)

        yield announce


def print_summary(run: Run, *, everything: bool = False) -> None:
    """The answers, after as many of the tables and the caveats as fit a screen."""
    times, speedups = time_table(run), speedup_table(run)
    found = answers(run)
    ending = [f"{answer.question} {answer.sentence}" for answer in found]
    ending += [standing.sentence() for standing in standings(run, times, speedups)]
    caveats, shown = gaps(run) + disturbances(run, times), []
    for family in run.header.families:
        own = times[times["family"] == family.name]
        caveats += unpaired(family, own)
        shown += [tables.overview(family, name, own) for name in own["experiment"].unique()]
        featured = speedups["impl"] == featured_impl(family, own)
        pairs = speedups if everything else speedups[featured]
        shown.append(tables.summary(family, pairs, f"{family.name}: speedups"))

    room = math.inf if everything else _SUMMARY_ROWS - _rows(ending) - _CLOSING_ROWS
    fitting = [one for n, one in enumerate(caveats, 1) if n == 1 or _rows(caveats[:n]) <= room]
    room -= _rows(fitting)
    tables_fit = sum(len(table.rows) + _ROWS_AROUND_A_TABLE for table in shown) <= room
    for table in shown if tables_fit else []:
        _print(table)
    print(*fitting, *[""] * bool(fitting), *ending, sep="\n", end="\n\n")
    left_out = [count(len(caveats) - len(fitting), "more warning")] * (fitting != caveats)
    if left_out := left_out + ["the tables"] * (not tables_fit):
        print(f"Not shown: {' and '.join(left_out)}. See the report, or pass --tables.")


def _rows(lines: Iterable[str]) -> int:
    """How many rows they take once a terminal has wrapped them."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _UNWRAPPED
    return sum(math.ceil(len(line) / width) for line in lines)


def print_section(section: Section) -> None:
    print(section.title, end="\n\n")
    for block in section.blocks:
        match block:
            case Table():
                _print(block)
            case Paragraph(text) | Code(text):
                print(text, end="\n\n")
            case Bullets(items):
                print(*items, sep="\n", end="\n\n")


def print_families(families: Iterable["Family[Any]"]) -> None:
    rows = [
        [family.name, ", ".join(map(_axis, msgspec.structs.fields(family.axes))), family.summary]
        for family in families
    ]
    _print(Table("Families", ["family", "axes, with defaults", "what it is"], rows, labels=3))


def _axis(field: msgspec.structs.FieldInfo) -> str:
    return (
        field.name if field.required or field.default is None else f"{field.name}={field.default}"
    )


def print_implementations(families: Iterable["Family[Any]"]) -> None:
    rows = [
        [
            family.name,
            impl.name,
            impl.device,
            tables.role(impl.name, impl.reference, family.baselines),
            impl.summary,
        ]
        for family in families
        for impl in family.implementations
    ]
    header = ["family", "implementation", "tensors", "role", "what it is"]
    _print(Table("Implementations", header, rows, labels=5))


def print_experiments(experiments: Iterable["Experiment"]) -> None:
    rows = [
        [one.family.name, one.name, one.title, "on request" * one.on_request, str(len(one.cases))]
        for one in experiments
    ]
    _print(Table("Experiments", ["family", "experiment", "title", "runs", "cases"], rows, labels=4))


def _print(table: Table) -> None:
    if not table.rows:
        return
    print(table.caption)
    grid = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False)
    for index, heading in enumerate(table.header):
        grid.add_column(
            heading, justify="left" if index < table.labels else "right", overflow="fold"
        )
    for row in table.rows:
        grid.add_row(*row)
    width = None if sys.stdout.isatty() else _UNWRAPPED
    Console(markup=False, highlight=False, emoji=False, width=width).print(grid)
    print()
