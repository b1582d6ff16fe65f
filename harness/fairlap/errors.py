"""The errors that fairlap raises on purpose."""

import re
import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

PLUGIN_MODULE = "fairlap_plugin_"  # how the name of a plug-in's module begins


class FairlapError(Exception):
    """The job cannot be done. The message names the place and the remedy."""


class Skipped(Exception):
    """A case or an implementation cannot run here, through no fault of its own."""

    def __init__(self, reason: str, *, missing: str = "support") -> None:
        super().__init__(reason)
        self.missing = missing  # what it lacks, as one word: "gpu", "trace"


def one_line(error: BaseException) -> str:
    """With the place in a plug-in, if any, but no path: a stored run holds none."""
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
