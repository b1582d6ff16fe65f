"""`fairlap tune`."""

import sys
import time
from typing import Annotated

import typer
from typer import Argument, Option

from fairlap.cli import options
from fairlap.errors import FairlapError
from fairlap.run.request import RunRequest

DEFAULT_BUDGET_S, MAX_BUDGET_S = 450, 7 * 24 * 3600
HANG_S = 10.0


def tune_command(
    experiments: Annotated[
        list[str], Argument(metavar="EXPERIMENT...", help="Shipped names or TOML paths.")
    ],
    budget: Annotated[
        int,
        Option(metavar="SECONDS", min=1, max=MAX_BUDGET_S, help="For all of it, builds included."),
    ] = DEFAULT_BUDGET_S,
    cccl: options.Cccl = None,
    overrides: options.Overrides = None,
    out: options.Out = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on with the search in --out, for another --budget.")
    ] = False,
    device: options.Device = None,
    timeout: options.Timeout = HANG_S,
    seed: options.Seed = 0,
) -> None:
    """Search for a faster policy of cub::DeviceBatchedTopK, and verify every candidate."""
    started = time.monotonic()
    from fairlap.cli import terminal
    from fairlap.tune import journal, tuning

    if resume and not out:
        raise FairlapError("--resume needs the search's folder. Repeat its command with --out DIR.")
    if out and (out / journal.HEADER).is_file():
        if not resume:
            raise FairlapError(f"{out} holds a search. Give a new --out, or add --resume.")
    else:
        options.refuse_used(out)
    request = RunRequest(
        experiments=experiments, overrides=overrides or [], cccl=cccl, device=device, seed=seed
    )
    options.stop_on_sigterm()
    try:
        verdict, folder = tuning.Tuner(request, timeout, terminal.progress).tune(
            out, started, budget
        )
    except KeyboardInterrupt as stop:
        options.print_error("interrupted.", stop)
        raise typer.Exit(options.INTERRUPTED) from None
    sys.stdout.write((folder / tuning.COMMENT).read_text(encoding="utf-8"))
    if verdict.has_won:
        print(f"Policy: {folder / tuning.POLICY} and {folder / tuning.HEADER}", file=sys.stderr)
    print(f"Search: {folder}", file=sys.stderr)
