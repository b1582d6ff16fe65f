"""Keeps the import paths and names of earlier releases working.

Nothing in fairlap uses them. When you move or rename something that was released, add it here.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# The new package of each module that moved, and its old names, all below `fairlap`.
_MOVED_TO = {
    "common": "arguments files git paths spelling",
    "binding": "op",
    "measure": "arena isolation verify timing results.provenance",
    "measure.timing": "timing.device timing.host timing.sampling timing.telemetry timing.timers",
    "report": "results.export",
    "benchmarks": "catalog peers shrink",
    "benchmarks.ngram": "ngram.axes ngram.family ngram.oracle ngram.rows ngram.trace ngram.trials "
    "ngram.vllm ngram.workloads",
    "benchmarks.topk": "topk.axes topk.family topk.flashinfer topk.oracle topk.rows topk.scores "
    "topk.transforms topk.trials topk.workloads",
    "replay": "ngram.replay.drafters ngram.replay.engine ngram.replay.report ngram.replay.sweep "
    "ngram.replay.tokenizer",
    "run": "experiment memory plan plugins recording request runner supervisor",
    "cli": "doctor terminal",
}
MOVED_MODULES = {
    "turns": "measure.gpu_lock",
    "ngram.replay": "replay",
    **{
        old: f"{package}.{old.rpartition('.')[2]}"
        for package, modules in _MOVED_TO.items()
        for old in modules.split()
    },
}
# By old module: each old name, and where it is now.
MOVED_NAMES = {
    "turns": {"turn_on": "measure.gpu_lock.gpu_lock"},
    "timing.device": {"Stage": "measure.timing.device.DeviceTimer"},
    "timing.telemetry": {"current_card": "measure.timing.telemetry.current_gpu_id"},
    "analysis.findings": {"lead_of": "analysis.findings.featured_impl"},
    "results.folder": {"read_runs": "_released._read_runs"},
    "ngram.backends": {"Backend": "_released._ngram_backend"},
    "topk.call": {"describe_transform": "_released._describe_transform"},
    "topk.backends": {
        "CUB_IMPLS": "_released._CUB_IMPLS",
        "cub_library": "_released._cub_library",
        "cub_pads": "topk.cub.cub_pads",
    },
}
# By old module: each function or class, with a keyword's old name and its new one.
RENAMED_KEYWORDS = {
    "report.figures.heat_map": {"heat_map": ("lead", "impl")},
    "turns": {"gpu_lock": ("card", "gpu_id")},
    "timing.timers": dict.fromkeys(
        ("ColdTimer", "WarmTimer", "WallTimer"), ("stage", "device_timer")
    ),
}
_PREFIX = "fairlap."


class Finder:
    """For sys.meta_path."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith(_PREFIX):
            return None
        old = name.removeprefix(_PREFIX)
        if old in MOVED_MODULES:
            return ModuleSpec(name, _Alias())
        renames = old in MOVED_NAMES or old in RENAMED_KEYWORDS
        if renames and (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _WithOldNames(name, spec.origin)
            return spec
        return None


class _Alias(Loader):
    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix(_PREFIX)
        # The importer returns what sys.modules holds, so both paths give the same module.
        moved = sys.modules[module.__name__] = import_module(_PREFIX + MOVED_MODULES[old])
        _add_old_names(moved, old)


class _WithOldNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _add_old_names(module, module.__name__.removeprefix(_PREFIX))


def _add_old_names(module: ModuleType, old: str) -> None:
    for name, keywords in RENAMED_KEYWORDS.get(old, {}).items():
        owner = getattr(module, name)
        owner, name = (owner, "__init__") if isinstance(owner, type) else (module, name)
        setattr(owner, name, _taking_old_keyword(getattr(owner, name), *keywords))
    for name, place in MOVED_NAMES.get(old, {}).items():
        home, _, new_name = place.rpartition(".")
        setattr(module, name, getattr(import_module(_PREFIX + home), new_name))


def _taking_old_keyword(function: Callable[..., Any], old: str, new: str) -> Callable[..., Any]:
    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **{new if k == old else k: v for k, v in keywords.items()})

    return call


# What follows has no counterpart with the same arguments.

_CUB_IMPLS = ("cub_fused", "cub_tail_kernel", "cub_prefill", "cub_unpadded", "cub_upstream")


def _read_runs(folder: Any, on_error: Callable[[Any], None]) -> list[Any]:
    from fairlap.errors import FairlapError
    from fairlap.results.archive import Archive, whole

    archive = Archive(folder)
    runs = archive.study(lambda stored: list(map(whole, stored)))
    for error in archive.damaged.values():
        on_error(error)
    if not runs:
        raise FairlapError(f"{folder} holds no run that can be read.")
    return runs


def _ngram_backend(device: Any, libraries: Any, bind: Any) -> Any:
    from fairlap.jit.dispatch import Backend

    return Backend((device,), bind, libraries)


def _cub_library(name: str, variant: Any, device: Any = None) -> Any:
    from fairlap.topk.cub import CUB_BACKENDS

    variant = replace(variant, device=device, padded=name != "cub_unpadded")
    CUB_BACKENDS[name].refuse_unsupported(variant)
    return CUB_BACKENDS[name].libraries_for(variant)[0]


def _describe_transform(arguments: Mapping[str, Any]) -> Any:
    from fairlap.topk.call import page_table_call, ragged_call

    keys, lengths, k, out = (arguments[name] for name in ("input", "lengths", "k", "out"))
    starts, batches = arguments.get("row_starts"), arguments.get("row_to_batch")
    if "src_page_table" in arguments:
        return page_table_call(keys, arguments["src_page_table"], lengths, k, batches, starts, out)
    return ragged_call(keys, arguments["offsets"], lengths, k, starts, out)
