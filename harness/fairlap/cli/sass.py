"""`fairlap sass`."""

import sys
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from fairlap.cli import options
from fairlap.common.output import write_whole
from fairlap.errors import FairlapError


def sass_command(
    experiments: options.Experiments = None,
    only: Annotated[
        list[str] | None, Option(metavar="IMPL,...", help="Default: all but peers and floors.")
    ] = None,
    arch: Annotated[
        list[str] | None,
        Option(
            metavar="sm_90,...", help="Default: sm_80, sm_90, sm_100, and those that CUB tunes for."
        ),
    ] = None,
    base: options.Base = None,
    base_cccl: options.BaseCccl = None,
    cccl: options.Cccl = None,
    policy: options.Policy = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="A new folder for the diffs. Default: reports/sass-<UTC time>."),
    ] = None,
    overrides: options.Overrides = None,
    plugins: options.Plugins = None,
) -> None:
    """Show each kernel's resources, and how its machine code differs from a base. Needs no GPU."""
    from fairlap.jit.architectures import capability_of
    from fairlap.report.render import to_comment
    from fairlap.run.sides import Side, at_revision
    from fairlap.sass.inspection import inspect

    if base and base_cccl:
        raise FairlapError("give only one of --base REV and --base-cccl DIR.")
    options.refuse_used(out)
    problems, architectures = [], []
    for name in options.split_names(arch):
        try:
            architectures.append("sm_{}{}".format(*capability_of(name)))
        except FairlapError as error:
            problems.append(str(error))
    if problems and not architectures:
        raise FairlapError(" ".join(problems))

    options.stop_on_sigterm()
    new = Side("the working tree", experiments or [], plugins or [], cccl, policy=policy)
    with ExitStack() as held:
        old = replace(new, name="the base CCCL", cccl=base_cccl) if base_cccl else None
        if base:
            old = held.enter_context(at_revision(new, base))
        found = inspect(
            old, new, options.split_names(only), overrides or [], architectures, problems
        )

    sys.stdout.write(to_comment(found.section))
    if found.diffs:
        folder = out or Path("reports", datetime.now(UTC).strftime("sass-%Y%m%d-%H%M%S"))
        write_whole({folder / name: text for name, text in found.diffs.items()})
        print(f"Diffs: {folder}", file=sys.stderr)
    for problem in found.problems:
        print(f"fairlap: {problem}", file=sys.stderr)
    if found.problems:
        raise typer.Exit(options.CANNOT_DO)
