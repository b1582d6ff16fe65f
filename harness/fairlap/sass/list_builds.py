"""A script that lists the CUDA builds behind some experiments, as JSON in and out.

It also runs on the base's fairlap, so it may use only names that commit 7a3dcb0 has.
"""

import dataclasses
import json
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import torch

from fairlap.errors import FairlapError
from fairlap.jit.cache import source_hashes
from fairlap.jit.cccl import chosen_cccl
from fairlap.results.records import EMPTY_LAUNCH, READ_FLOOR
from fairlap.run.experiment import load_experiments
from fairlap.run.plugins import load_catalog

_read_once = cache(source_hashes)


def _builds(request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    families = load_catalog([*map(Path, request["plugins"])]).families
    only = [name.casefold() for name in request["only"]]
    for experiment in load_experiments(request["experiments"], families, request["overrides"]):
        for impl in experiment.family.implementations:
            is_ours = not (impl.peer or impl.name in (READ_FLOOR, EMPTY_LAUNCH))
            by_default = is_ours and impl.name in experiment.implementations
            if impl.device == "cuda" and (impl.name.casefold() in only if only else by_default):
                for architecture, capability in request["capabilities"].items():
                    _pretend_to_have(tuple(capability))
                    yield from _builds_of(impl, experiment, architecture)


def _pretend_to_have(capability: tuple[int, int]) -> None:
    """A plug-in, like fairlap itself, asks torch which GPU to pick its libraries for."""
    torch.cuda.get_device_capability = lambda device=None: capability


def _builds_of(impl: Any, experiment: Any, architecture: str) -> Iterator[dict[str, Any]]:
    for case in experiment.cases:
        fields = msgspec.structs.fields(case.axes)
        values = ((field, getattr(case.axes, field.name)) for field in fields)
        # Without the defaults, so that a case is the same once its family has a new axis.
        axes = sorted(f"{field.name}={value}" for field, value in values if value != field.default)
        for library in impl.libraries(case.axes):
            if library.source.suffix == ".cu":
                if library.source.is_file():
                    _read_once(library.source)  # so that the witness sees where each file is
                yield {
                    "architecture": architecture,
                    "impl": impl.name,
                    "case": " ".join([experiment.family.name, *axes]),
                    "recipe": {
                        "source": str(library.source),
                        "defines": library.defines,
                        "compiler": dataclasses.asdict(library.compiler()),
                    },
                }


def _answer(request: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"cccl": str(chosen_cccl()), "uses": list(_builds(request))}
    except FairlapError as error:
        return {"error": str(error)}


if __name__ == "__main__":
    # To a file, because a plug-in may print.
    Path(sys.argv[2]).write_text(json.dumps(_answer(json.loads(sys.argv[1]))), encoding="utf-8")
