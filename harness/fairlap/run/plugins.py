"""Loads plug-ins: Python files that add families, or implementations of existing ones."""

import hashlib
import importlib.util
import re
import site
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec
from msgspec import inspect

from fairlap.benchmarks.catalog import FAMILIES
from fairlap.benchmarks.topk.policy import policy_file
from fairlap.common.files import refuse_unusable
from fairlap.common.paths import PACKAGE
from fairlap.common.spelling import alternatives, find, resolve
from fairlap.errors import PLUGIN_MODULE, FairlapError, one_line
from fairlap.family import Family, Implementation
from fairlap.jit import Library
from fairlap.jit.cache import source_hashes
from fairlap.results.records import TUNED_CUB, DataFile
from fairlap.run.experiment import shipped

MAX_FILE_BYTES = 1 << 20

_NAME = re.compile(r"\w[\w.+-]*")
# What a stored run can hold as the value of an axis.
_AXIS_TYPES = (
    *(inspect.IntType, inspect.FloatType, inspect.StrType),
    *(inspect.BoolType, inspect.LiteralType, inspect.NoneType),
)


@dataclass(frozen=True)
class Catalog:
    """The built-in families, with what each plug-in's FAMILIES and IMPLEMENTATIONS add."""

    families: dict[str, Family[Any]]
    plugins: list[DataFile]


def load_catalog(plugins: Sequence[Path] = ()) -> Catalog:
    catalog = Catalog(dict(FAMILIES), [])
    if policy_file():
        catalog.families["topk"] = replace(FAMILIES["topk"], guests=(TUNED_CUB,))
    for number, path in enumerate(plugins):
        known = set(sys.modules)
        module = _import(path, f"{PLUGIN_MODULE}{number}")
        try:
            _add(module, catalog.families)
        except FairlapError as error:
            raise FairlapError(f"{path}: {error}") from None
        imported = [sys.modules[name] for name in sorted(sys.modules.keys() - known)]
        digest = _sha256([module, *imported])
        catalog.plugins.append(DataFile(kind="plugin", name=path.name, sha256=digest))
    return catalog


def _sha256(modules: Sequence[ModuleType]) -> str:
    """Hashes the modules that are the user's own, and the sources of their Libraries."""
    digests: dict[Path, str] = {}
    installed: list[str | Path] = [
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        PACKAGE,
    ]
    for module in modules:
        path = Path(getattr(module, "__dict__", {}).get("__file__") or "").resolve()
        is_installed = module is not modules[0] and any(
            path.is_relative_to(Path(folder).resolve()) for folder in installed
        )
        if path.is_file() and not is_installed:
            libraries = [one.source for one in vars(module).values() if isinstance(one, Library)]
            for source in filter(Path.is_file, [path, *libraries]):
                digests |= source_hashes(source)
    return hashlib.sha256(repr(list(digests.values())).encode()).hexdigest()


def _import(path: Path, name: str) -> ModuleType:
    refuse_unusable(path, MAX_FILE_BYTES)
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    if path.suffix != ".py" or spec is None or spec.loader is None:
        raise FairlapError(f"{path}: a plug-in is a .py file. It can name a .cu file in a Library.")
    sys.path.append(str(path.resolve().parent))  # so that it can import the files beside it
    # Triton and dataclasses look a module up by its name.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        # Compile the source directly. The loader's cached bytecode can miss a quick edit.
        exec(compile(path.read_bytes(), path.resolve(), "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise FairlapError(f"{path}: {one_line(error)}") from None
    return module


def _add(module: ModuleType, families: dict[str, Family[Any]]) -> None:
    new, added = getattr(module, "FAMILIES", ()), getattr(module, "IMPLEMENTATIONS", {})
    if not (new or added):
        raise FairlapError("it adds nothing. Define IMPLEMENTATIONS or FAMILIES.")
    if not _is_list_of(Family, new):
        raise FairlapError("FAMILIES must be a list of Family.")
    if not isinstance(added, dict) or not all(
        _is_list_of(Implementation, i) for i in added.values()
    ):
        raise FairlapError('IMPLEMENTATIONS must be like {"topk": [Implementation(...)]}.')
    for family in new:
        _refuse_names("family", [*families, family.name])
        families[family.name] = family
        _refuse_unstorable_axes(family)
    for name, implementations in added.items():
        name = resolve("family", str(name), families)
        families[name] = _extended(families[name], implementations)
    own = [name for family in families.values() for name in family.experiments]
    _refuse_names("experiment", [*shipped(), *own])
    for family in families.values():
        _refuse_names("implementation", [impl.name for impl in family.implementations])


def _is_list_of(kind: type, items: object) -> bool:
    return isinstance(items, list | tuple) and all(isinstance(item, kind) for item in items)


def _extended(family: Family[Any], implementations: Sequence[Implementation]) -> Family[Any]:
    """Puts the new implementations first, and makes the family's own ones their baselines."""
    best = [
        impl.name
        for impl in reversed(family.implementations)
        if not (impl.reference or impl.on_request or impl.name in family.baselines)
    ]
    return replace(
        family,
        implementations=(*implementations, *family.implementations),
        baselines=(*family.baselines, *best),
        guests=(*family.guests, *(impl.name for impl in implementations if impl.runs_by_default)),
    )


def _refuse_names(kind: str, names: Sequence[str]) -> None:
    for place, name in enumerate(names):
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise FairlapError(f"the {kind} {name!r} needs a name of letters, digits and _ . + -")
        if find(name, names[:place]):
            raise FairlapError(f"the {kind} name {name!r} is taken. Choose another.")


def _refuse_unstorable_axes(family: Family[Any]) -> None:
    if not (isinstance(family.axes, type) and issubclass(family.axes, msgspec.Struct)):
        raise FairlapError(f"the axes of {family.name} must be a msgspec.Struct class.")
    for field in msgspec.structs.fields(family.axes):
        if not all(isinstance(kind, _AXIS_TYPES) for kind in alternatives(field.type)):
            raise FairlapError(f"axis {field.name} must be an int, float, str, bool or Literal.")
