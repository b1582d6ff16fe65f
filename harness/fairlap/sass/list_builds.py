"""A script that lists the CUDA builds behind some experiments, as JSON in and out.

It also runs on older revisions of fairlap, so it uses only names that every release has.
"""

import dataclasses
import json
import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import msgspec

from fairlap.errors import FairlapError
from fairlap.jit.cache import source_hashes

_FLOORS = "read_floor", "empty_launch"
_read_once = cache(source_hashes)


def _builds(request: dict[str, Any]) -> Iterator[dict[str, Any]]:
    families = (
        import_module("fairlap.plugins").load_catalog([*map(Path, request["plugins"])]).families
    )
    load = import_module("fairlap.experiment").load_experiments
    only = [name.casefold() for name in request["only"]]
    for experiment in load(request["experiments"], families, request["overrides"]):
        for impl in experiment.family.implementations:
            is_ours = not (impl.peer or impl.name in _FLOORS)
            by_default = is_ours and impl.name in experiment.implementations
            if impl.device == "cuda" and (impl.name.casefold() in only if only else by_default):
                for architecture, capability in request["capabilities"].items():
                    # An implementation picks its libraries for the GPU that torch reports.
                    with mock.patch("torch.cuda.get_device_capability") as reported:
                        reported.return_value = tuple(capability)
                        yield from _builds_of(impl, experiment, architecture)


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
        cccl = str(import_module("fairlap.jit.cccl").chosen_cccl())
        return {"cccl": cccl, "uses": list(_builds(request))}
    except FairlapError as error:
        return {"error": str(error)}


if __name__ == "__main__":
    # To a file, because a plug-in may print.
    Path(sys.argv[2]).write_text(json.dumps(_answer(json.loads(sys.argv[1]))), encoding="utf-8")
