"""The exit codes, and the options that several commands take."""

import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fairlap.common.paths import CCCL_VARIABLE
from fairlap.errors import FairlapError

FINDING, CANNOT_DO, INTERRUPTED = 1, 2, 130
SKIP_THIS_COMMIT = 125  # to `git bisect run`, in place of CANNOT_DO
DEFAULT_TIMEOUT_S = 60.0

Experiments = Annotated[
    list[str] | None,
    Argument(
        metavar="[EXPERIMENT]...",
        help="Shipped names or TOML paths. Default: all but those on request.",
    ),
]
Quick = Annotated[bool, Option("--quick", help="The same cases with fewer samples.")]
Only = Annotated[
    list[str] | None, Option(metavar="IMPL,...", help="Run just these implementations.")
]
RequireGpu = Annotated[
    bool, Option("--require-gpu", help="Fail where GPU implementations would be skipped.")
]
Traces = Annotated[
    list[Path] | None, Option(metavar="FILE", help="JSON Lines of prompt_ids and completion_ids.")
]
Scores = Annotated[
    list[Path] | None, Option(metavar="FILE", help="Keys for top-k: .npz, .npy or .safetensors.")
]
Data = Annotated[
    list[str] | None, Option(metavar="KIND=FILE", help="A file for a plug-in's family.")
]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="AXIS=VALUE,...", help="Override an axis.")
]
Subset = Annotated[
    bool, Option("--subset", help="What the new run was not asked to measure is not missing.")
]
Force = Annotated[bool, Option("--force", help="Give a verdict even where it is in doubt.")]
Plugins = Annotated[
    list[Path] | None,
    Option("--plugin", metavar="FILE.py", help="Add its implementations and families."),
]
Cccl = Annotated[
    Path | None,
    Option(metavar="DIR", envvar=CCCL_VARIABLE, help="A CCCL checkout or include folder."),
]
Policy = Annotated[
    Path | None, Option(metavar="FILE", help="A policy.toml of `fairlap tune`, for cub_tuned.")
]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="A new folder. Default: results/<UTC time>.")
]
Base = Annotated[
    str | None, Option(metavar="REV", help="The git revision to hold the working tree to.")
]
BaseCccl = Annotated[Path | None, Option(metavar="DIR", help="Or the CCCL tree to hold --cccl to.")]
Where = Annotated[
    list[str] | None, Option(metavar="AXIS=VALUE,...", help="Just these cases. May be repeated.")
]
Device = Annotated[int | None, Option(metavar="N", min=0, help="The GPU, as torch counts them.")]
Seed = Annotated[int, Option(metavar="N", min=0, max=2**32, help="Seeds all that is random.")]
Timeout = Annotated[
    float, Option(metavar="SECONDS", min=1, help="How long a call may take before it has hung.")
]


def split_names(lists: list[str] | None) -> list[str]:
    return [name for names in lists or [] for name in names.replace(",", " ").split()]


def data_files(
    traces: list[Path] | None, scores: list[Path] | None, others: list[str] | None
) -> dict[str, list[Path]]:
    files = {"trace": [*(traces or ())], "scores": [*(scores or ())]}
    for given in others or ():
        kind, _, path = given.partition("=")
        if not path:
            raise FairlapError(f"--data {given}: write KIND=FILE.")
        files.setdefault(kind, []).append(Path(path))
    return files


def refuse_used(out: Path | None) -> None:
    if out and out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise FairlapError(f"{out} is in use, and fairlap never overwrites. Give a new --out.")


def stop_on_sigterm() -> None:
    """Treats a scheduler's SIGTERM as Ctrl-C, so that what is under way gets tidied up."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def print_error(message: object, error: BaseException) -> None:
    print(f"fairlap: {message}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
