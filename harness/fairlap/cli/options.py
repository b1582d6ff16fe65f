"""The exit codes, and the options that several commands take."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from fairlap.common.paths import CCCL_VARIABLE

FINDING, CANNOT_DO, INTERRUPTED = 1, 2, 130
DEFAULT_TIMEOUT_S = 60.0

Plugins = Annotated[
    list[Path] | None,
    Option("--plugin", metavar="FILE.py", help="Add its implementations and families."),
]
Cccl = Annotated[
    Path | None,
    Option(metavar="DIR", envvar=CCCL_VARIABLE, help="A CCCL checkout or include folder."),
]
Device = Annotated[int | None, Option(metavar="N", min=0, help="The GPU, as torch counts them.")]
Seed = Annotated[int, Option(metavar="N", min=0, max=2**32, help="Seeds all that is random.")]
Timeout = Annotated[
    float, Option(metavar="SECONDS", min=1, help="How long a call may take before it has hung.")
]


def split_names(lists: list[str] | None) -> list[str]:
    return [name for names in lists or [] for name in names.replace(",", " ").split()]


def print_error(message: object, error: BaseException) -> None:
    print(f"fairlap: {message}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
