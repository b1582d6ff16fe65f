"""`fairlap table` and `fairlap figure`. They need no torch, compiler or GPU."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fairlap.cli.options import Where, split_names
from fairlap.cli.stored import RunFolder
from fairlap.common.output import write_whole
from fairlap.errors import FairlapError

Only = Annotated[list[str] | None, Option(metavar="IMPL,...", help="Just these implementations.")]
Timer = Annotated[
    str | None,
    Option(
        metavar="NAME", help="cold, warm, wall, call, step or host. Default: the first there is."
    ),
]
Over = Annotated[
    str | None,
    Option(metavar="IMPL", help="Divide by it, or by each case's 'fastest' peer."),
]
Title = Annotated[str | None, Option(metavar="TEXT", help="In place of the experiment's title.")]


def table_command(
    folder: RunFolder,
    experiments: Annotated[
        list[str] | None, Argument(metavar="[EXPERIMENT]...", help="Default: all.")
    ] = None,
    only: Only = None,
    where: Where = None,
    timer: Timer = None,
    over: Over = None,
    title: Title = None,
) -> None:
    """Print times or speedups as Markdown, to paste into a pull request."""
    from fairlap.report.excerpt import excerpt_tables
    from fairlap.report.render import to_markdown
    from fairlap.report.selection import select
    from fairlap.results.folder import read_run

    run = read_run(folder)
    selection = select(run, experiments or [], split_names(only), where or [], timer, over, title)
    sys.stdout.write(to_markdown(excerpt_tables(run, selection)))


def figure_command(
    folder: RunFolder,
    experiment: Annotated[str, Argument(metavar="EXPERIMENT", help="One of the run's.")],
    out: Annotated[Path, Option(metavar="FILE", help="A .png, .svg or .pdf file.")],
    only: Only = None,
    where: Where = None,
    timer: Timer = None,
    over: Over = None,
    title: Title = None,
) -> None:
    """Draw one experiment's times or speedups."""
    suffix = out.suffix.lower()
    if suffix not in (".png", ".svg", ".pdf"):
        raise FairlapError(f"--out {out}: end the name in .png, .svg or .pdf.")
    from fairlap.report.excerpt import excerpt_figure
    from fairlap.report.selection import select
    from fairlap.results.folder import read_run

    selection = select(
        read_run(folder), [experiment], split_names(only), where or [], timer, over, title
    )
    figure = excerpt_figure(selection)
    write_whole({out: {".png": figure.png, ".svg": figure.svg}.get(suffix) or figure.pdf()})
    print(f"Figure: {out}")
