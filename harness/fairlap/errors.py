"""The errors that fairlap raises on purpose."""

import re
import traceback
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal

PLUGIN_MODULE = "fairlap_plugin_"  # the prefix of every plug-in's module name

# What a skipped implementation lacks: one of GATED_SKIPS, a kind of data file, or a peer.
Missing = Literal[
    "gpu",
    "support",
    "build",
    "trace",
    "scores",
    "vllm",
    "flashinfer",
    "sglang",
    "tvm_ffi",
    "nvidia_cutlass_dsl",
]
# `fairlap compare` fails when a time that the base run has is skipped for one of these.
GATED_SKIPS: tuple[Missing, ...] = ("gpu", "support", "build")


class FairlapError(Exception):
    """The job cannot be done. The message names the place and the remedy."""


class Unsupported(ValueError):
    """An op's call is valid, but the chosen implementation or this GPU cannot run it."""


class WrongResult(Exception):
    """An implementation gave a wrong output, or wrote where it must not."""

    outputs: Mapping[str, Any] | None = None  # the tensors, if their values are what is wrong
    workload: Any = None  # the Workload that those are wrong for


class Skipped(Exception):
    """A case or an implementation cannot run here, through no fault of its own.

    A plug-in may also set `missing` to the name of its own data kind or optional package.
    """

    def __init__(self, reason: str, *, missing: Missing = "support") -> None:
        super().__init__(reason)
        # A misspelt "gpu" would count as an optional package, and so pass the regression gate.
        meant = get_close_matches(str(missing).casefold(), GATED_SKIPS, n=1, cutoff=0.75)
        if meant and missing != meant[0]:
            raise ValueError(f"Skipped(missing={missing!r}): did you mean {meant[0]!r}?")
        self.missing = missing


def one_line(error: BaseException) -> str:
    """The error's type and first line, and the plug-in line that raised it, if there is one.

    Folders are removed, because the text goes into stored runs, which hold no paths.
    """
    first_line = str(error).strip().partition("\n")[0]
    places = [
        f" ({Path(frame.f_code.co_filename).name}:{line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if str(frame.f_globals.get("__name__")).startswith(PLUGIN_MODULE)
    ]
    return f"{type(error).__name__}: {without_folders(first_line)}{''.join(places[-1:])}"


def without_folders(text: str) -> str:
    return re.sub(r"(?<![\w.:/])/(?:[^/\n:'\"]*[^/\s:'\"]/)+", "", text)


def unknown(kind: str, name: object, known: Iterable[object]) -> str:
    """A message for a name that is not among `known`."""
    names = [str(choice) for choice in known]
    close = get_close_matches(str(name), names, n=1)
    guess = f" Did you mean {close[0]!r}?" if close else ""
    return f"unknown {kind} {name!r}.{guess} Choose from: {', '.join(names)}."
