"""`fairlap regress`."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Annotated

import typer
from typer import Option

from fairlap.cli import options
from fairlap.common.output import write_whole
from fairlap.errors import FairlapError
from fairlap.run.request import RunRequest


def regress_command(
    experiments: options.Experiments = None,
    base: options.Base = None,
    base_cccl: options.BaseCccl = None,
    cccl: options.Cccl = None,
    policy: options.Policy = None,
    out: options.Out = None,
    subset: options.Subset = False,
    force: options.Force = False,
    bisect: Annotated[
        bool, Option("--bisect", help="For `git bisect run`: exit 125 where there is no verdict.")
    ] = False,
    quick: options.Quick = False,
    only: options.Only = None,
    require_gpu: options.RequireGpu = False,
    trace: options.Traces = None,
    scores: options.Scores = None,
    data: options.Data = None,
    overrides: options.Overrides = None,
    plugins: options.Plugins = None,
    device: options.Device = None,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT_S,
    seed: options.Seed = 0,
) -> None:
    """Measure a base and the working tree on one GPU, and exit 1 on a regression."""
    from fairlap.cli import terminal
    from fairlap.report.blocks import Paragraph
    from fairlap.report.comparison import comment_section
    from fairlap.report.numbers import count
    from fairlap.report.render import to_comment
    from fairlap.results.folder import claim_default_folder
    from fairlap.run.bisect import is_past_the_change
    from fairlap.run.regress import measure_and_judge
    from fairlap.run.sides import Side, WorkingTree, at_revision

    if bool(base) == bool(base_cccl):
        raise FairlapError("give one of --base REV and --base-cccl DIR.")
    options.refuse_used(None if bisect else out)
    values = {
        "only": only,
        "set": overrides,
        "trace": trace,
        "scores": scores,
        "data": data,
        "device": [] if device is None else [device],
        "timeout": [timeout],
        "seed": [seed],
    }
    flags = [f"--{name}={value}" for name, given in values.items() for value in given or ()]
    flags += ["--quick"] * quick + ["--require-gpu"] * require_gpu
    request = RunRequest(
        experiments=experiments or [],
        overrides=overrides or [],
        only=options.split_names(only),
        files=options.data_files(trace, scores, data),
        plugins=plugins or [],
        cccl=cccl,
        policy=policy,
        device=device,
        quick=quick,
        require_gpu=require_gpu,
        seed=seed,
    )

    options.stop_on_sigterm()
    with ExitStack() as held:
        files = [path for paths in request.files.values() for path in paths]
        inputs = request.experiments, request.plugins, base_cccl or cccl, flags, files
        old = Side("the base CCCL", *inputs, policy=policy)
        if base:
            old = held.enter_context(at_revision(old, base))
        held.enter_context(_children_print_to_stderr())
        new = held.enter_context(closing(WorkingTree(request, timeout, terminal.progress)))
        folder = out if out and not bisect else claim_default_folder(out)
        try:
            comparison, repeated = measure_and_judge(old, new, folder, subset=subset, force=force)
        except KeyboardInterrupt as stop:
            options.print_error("`regress` itself has no --resume. Start it again.", stop)
            raise typer.Exit(options.INTERRUPTED) from None

    section = comment_section(comparison)
    if repeated:
        again = f"Measured again on both sides before this verdict: {count(repeated, 'case')}."
        section.blocks.insert(1, Paragraph(again))
    write_whole({folder / "comment.md": (comment := to_comment(section))})
    sys.stdout.write(comment)
    print(f"Runs: {folder / 'base'} and {folder / 'new'}", file=sys.stderr)
    comparison.refuse_if_blocked()
    if is_past_the_change(comparison, base) if bisect else comparison.failed:
        raise typer.Exit(options.FINDING)


@contextmanager
def _children_print_to_stderr() -> Iterator[None]:
    """Keeps what a plug-in prints out of the comment."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)
