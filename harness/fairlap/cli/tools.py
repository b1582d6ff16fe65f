"""The commands that look at kernels or at the machine, and store no run."""

from enum import StrEnum
from itertools import groupby
from typing import Annotated

import typer
from typer import Argument, Option

from fairlap.cli import options
from fairlap.errors import FairlapError
from fairlap.run.request import CheckRequest, Setup


class Listing(StrEnum):
    families = "families"
    implementations = "implementations"
    experiments = "experiments"


def check_command(
    implementations: Annotated[
        list[str] | None,
        Argument(metavar="[IMPL]...", help="Default: the plug-ins', or without one, all."),
    ] = None,
    family: Annotated[str | None, Option(metavar="NAME", help="Just this family's.")] = None,
    cases: Annotated[int, Option(metavar="N", min=0, max=10**6, help="Random cases.")] = 200,
    case: Annotated[str | None, Option(metavar="NAME", help="Replay this one case.")] = None,
    plugins: options.Plugins = None,
    cccl: options.Cccl = None,
    device: options.Device = None,
    timeout: options.Timeout = options.DEFAULT_TIMEOUT_S,
    seed: options.Seed = 0,
) -> None:
    """Try implementations on edge cases and random ones, and exit 1 if one fails."""
    from fairlap.check.report import run_checks

    request = CheckRequest(
        implementations=options.split_names(implementations),
        family=family,
        case=case,
        random_cases=cases,
        plugins=plugins or [],
        cccl=cccl,
        device=device,
        seed=seed,
    )
    if not run_checks(request, timeout):
        raise typer.Exit(options.FINDING)


def doctor_command(cccl: options.Cccl = None, device: options.Device = None) -> None:
    """Check the driver, GPU, compilers, CCCL and cache, and exit 1 on a fault."""
    Setup(cccl=cccl, device=device).enter()
    from fairlap.cli.doctor import examine

    if not examine():
        raise typer.Exit(options.FINDING)


def build_command(
    arch: Annotated[
        list[str] | None,
        Option(metavar="sm_90,...", help="The GPUs to build for. Default: this machine's, if any."),
    ] = None,
    cub: Annotated[
        list[str] | None,
        Option(
            metavar="AXIS=VALUE,...",
            help="Also build CUB's top-k for the calls with these axes. Give width and k at least.",
        ),
    ] = None,
    cccl: options.Cccl = None,
) -> None:
    """Fill the cache for the ops, so that a process needs no compiler. It needs no GPU."""
    Setup(cccl=cccl).enter()
    import torch

    from fairlap.cli.build import jobs_for
    from fairlap.common.paths import cache_folder
    from fairlap.jit.library import build_for

    own = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
    architectures = options.split_names(arch) or ["sm_{}{}".format(*one) for one in own]
    if cub and not architectures:
        raise FairlapError("--cub needs a GPU to build for. Add --arch, such as --arch sm_90.")
    jobs = jobs_for(architectures, cub or [])
    targets = ", ".join(["the CPU", *dict.fromkeys(architectures)])
    print(f"Building {len(jobs)} libraries for {targets}.", flush=True)
    if errors := build_for(jobs):
        raise FairlapError(next(iter(errors.values())))
    print(f"They are in {cache_folder()}.")
    if not architectures:
        print("There is no GPU here. To build for one, add --arch, such as --arch sm_90.")


def peers_command() -> None:
    """Download the pinned peers' files into the cache, so that later runs time them too."""
    from fairlap.benchmarks.catalog import PEERS
    from fairlap.benchmarks.peers import fetch

    missing = []
    for first, *others in (list(group) for _, group in groupby(PEERS, lambda peer: peer.fetched)):
        name = f"{first.distribution} {first.release}"
        try:
            if not all(peer.files_in(peer.fetched) for peer in (first, *others)):
                print(f"{name}: downloading", flush=True)
                fetch([first, *others])
            print(f"{name}: in {first.fetched}")
        except FairlapError as error:
            print(f"{name}: MISSING. {error}")
            missing.append(first)
    if missing:
        variables = ", ".join(f"${peer.variable}" for peer in missing)
        raise FairlapError(
            f"missing: {', '.join(peer.distribution for peer in missing)}. Offline, copy "
            f"{missing[0].fetched.parent} from another machine, or unpack each one and name its "
            f"folder in {variables}."
        )


def list_command(
    what: Annotated[Listing | None, Argument(help="Default: all three.")] = None,
    plugins: options.Plugins = None,
) -> None:
    """Show the families, implementations and experiments."""
    from fairlap.cli import terminal
    from fairlap.run.experiment import known_experiments, load_experiments
    from fairlap.run.plugins import load_catalog

    families = load_catalog(plugins or []).families
    if what in (None, Listing.families):
        terminal.print_families(families.values())
    if what in (None, Listing.implementations):
        terminal.print_implementations(families.values())
    if what in (None, Listing.experiments):
        terminal.print_experiments(load_experiments(list(known_experiments(families)), families))
