"""`fairlap run`."""

import re
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from fairlap.cli import options
from fairlap.cli.stored import render
from fairlap.errors import FairlapError
from fairlap.run.request import RunRequest

MAX_SHARDS = 10_000


def run_command(
    experiments: options.Experiments = None,
    out: Annotated[
        Path | None, Option(metavar="RUN", help="A new folder. Default: results/<UTC time>.")
    ] = None,
    quick: options.Quick = False,
    only: options.Only = None,
    require_gpu: options.RequireGpu = False,
    trace: options.Traces = None,
    scores: options.Scores = None,
    data: options.Data = None,
    overrides: options.Overrides = None,
    plugins: options.Plugins = None,
    cccl: options.Cccl = None,
    policy: options.Policy = None,
    device: options.Device = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Measure the Ith of N parts, counting from 1.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Finish the run in --out, if it has begun.")
    ] = False,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT_S,
    seed: options.Seed = 0,
    note: Annotated[str, Option(help="A line for the report, such as a data credit.")] = "",
    report: Annotated[bool, Option("--report", help="Render the report afterwards.")] = False,
    tables: Annotated[
        bool, Option("--tables", help="Print every table and warning, however many.")
    ] = False,
) -> None:
    """Measure experiments, and store the run."""
    from fairlap.run.supervisor import Supervisor

    if resume and not out:
        raise FairlapError("--resume needs the run's folder. Repeat its command with --out RUN.")
    request = RunRequest(
        experiments=experiments or [],
        overrides=overrides or [],
        only=options.split_names(only),
        files=options.data_files(trace, scores, data),
        plugins=plugins or [],
        cccl=cccl,
        policy=policy,
        device=device,
        shard=None if shard is None else _shard(shard),
        quick=quick,
        require_gpu=require_gpu,
        seed=seed,
        note=note,
    )
    options.stop_on_sigterm()
    with closing(Supervisor(request, timeout)) as bench:
        # Import these while the child is starting.
        from fairlap.analysis.caveats import has_failures
        from fairlap.cli import terminal
        from fairlap.run.recording import record_run

        try:
            with terminal.progress() as progress:
                run, folder = record_run(bench, out, progress, resume=resume)
        except KeyboardInterrupt as stop:
            options.print_error("interrupted.", stop)
            raise typer.Exit(options.INTERRUPTED) from None
    terminal.print_summary(run, everything=tables)
    print(f"Run: {folder}")
    if report:
        render(run, folder, None)
    if has_failures(run):
        raise typer.Exit(options.FINDING)


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.replace(" ", ""))
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= MAX_SHARDS:
        raise FairlapError(
            f"--shard {text}: write I/N, such as 1/4, with 1 <= I <= N <= {MAX_SHARDS:,}."
        )
    return int(found[1]), int(found[2])
