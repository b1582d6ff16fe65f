"""`fairlap profile`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fairlap.cli import options
from fairlap.errors import FairlapError
from fairlap.run.request import RunRequest

_SUFFIX = ".ncu-rep"


def profile_command(
    experiment: Annotated[str, Argument(metavar="EXPERIMENT", help="A shipped name or TOML path.")],
    only: Annotated[str, Option(metavar="IMPL", help="The implementation.")],
    ncu_flags: Annotated[
        list[str] | None, Argument(metavar="[-- NCU_FLAGS]", help="Passed on to ncu.")
    ] = None,
    where: options.Where = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Default: reports/profile-<UTC time>.ncu-rep.")
    ] = None,
    trace: options.Traces = None,
    scores: options.Scores = None,
    data: options.Data = None,
    overrides: options.Overrides = None,
    plugins: options.Plugins = None,
    cccl: options.Cccl = None,
    policy: options.Policy = None,
    device: options.Device = None,
    seed: options.Seed = 0,
) -> None:
    """Run one case's verified launch under Nsight Compute, and save the report."""
    if len(names := options.split_names([only])) != 1:
        raise FairlapError("--only takes one implementation here.")
    if ncu_flags and not ncu_flags[0].startswith("-"):
        raise FairlapError(
            f"{ncu_flags[0]}: profile takes one experiment. Flags for ncu follow --."
        )
    report = out or Path("reports", datetime.now(UTC).strftime("profile-%Y%m%d-%H%M%S"))
    report = report if report.suffix == _SUFFIX else Path(f"{report}{_SUFFIX}")
    if report.exists():
        raise FairlapError(f"{report} is in use, and fairlap never overwrites. Give a new --out.")
    request = RunRequest(
        experiments=[experiment],
        overrides=overrides or [],
        only=names,
        files=options.data_files(trace, scores, data),
        plugins=plugins or [],
        cccl=cccl,
        policy=policy,
        device=device,
        seed=seed,
    )
    request.enter()  # the profiled process inherits its GPU and its CCCL
    from fairlap.run import profile

    status = profile.profile(request, where or [], report, ncu_flags or [])
    if report.exists():
        print(f"Report: {report}")
    if status == profile.WRONG:
        raise typer.Exit(options.FINDING)
    if status == profile.CANNOT_DO:
        raise typer.Exit(options.CANNOT_DO)
    if status or not report.exists():
        raise FairlapError("ncu did not profile the launch. Its message is above.")
