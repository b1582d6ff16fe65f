"""An experiment file -> validated cases."""

import itertools
import math
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from fairlap.errors import FairlapError, unknown
from fairlap.family import Case, Data, Family
from fairlap.files import read_text
from fairlap.paths import EXPERIMENTS
from fairlap.results.records import Overhead

MAX_CASES = 10_000
MAX_FILE_BYTES = 1 << 20

Families = Mapping[str, Family[Any]]


@dataclass(frozen=True)
class Experiment:
    name: str
    title: str
    description: str
    family: Family[Any]
    cases: tuple[Case, ...]
    swept: tuple[str, ...]  # the axes whose values differ between cases
    implementations: tuple[str, ...]
    overhead: Overhead | None = None

    def with_data(self, data: Data) -> "Experiment":
        cases = tuple(one for case in self.cases for one in self.family.expand(case, data))
        axes = dict.fromkeys((*self.swept, *self.family.axes.__struct_fields__))
        return replace(self, cases=cases, swept=_varying(axes, [case.axes for case in cases]))


class _File(msgspec.Struct):
    family: str
    title: str = ""
    description: str = ""
    implementations: str | list[str] | None = None
    overhead: Overhead | None = None
    axes: dict[str, Any] = {}
    cases: list[dict[str, Any]] = []  # each adds to `axes`, for shapes that are not a product


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(EXPERIMENTS.glob("*.toml"))}


def load_experiments(names: Sequence[str], families: Families) -> list[Experiment]:
    """Each name is a shipped experiment or a TOML path. No names means every shipped one."""
    paths: dict[str, Path] = {}
    for name in names or shipped():
        path = shipped().get(name, Path(name))
        if not path.suffix and not path.is_file():
            raise FairlapError(f"{unknown('experiment', name, shipped())} Or give a TOML path.")
        if paths.setdefault(path.stem, path).resolve() != path.resolve():
            raise FairlapError(f"{paths[path.stem]} and {path} have one name. Rename either.")
    return [load_experiment(path, families) for path in paths.values()]


def load_experiment(path: Path, families: Families) -> Experiment:
    text = read_text(path, MAX_FILE_BYTES)
    try:
        return _parse(path.stem, tomllib.loads(text), families)
    except tomllib.TOMLDecodeError as error:
        raise FairlapError(f"{path}: not valid TOML: {error}") from None
    except (FairlapError, msgspec.ValidationError) as error:
        raise FairlapError(f"{path}: {str(error).replace('$.', '')}") from None


def _parse(name: str, table: dict[str, Any], families: Families) -> Experiment:
    for key in table:
        if key not in _File.__struct_fields__:
            raise FairlapError(unknown("key", key, _File.__struct_fields__))
    if "family" not in table:
        choices = " or ".join(f'family = "{name}"' for name in families)
        raise FairlapError(f"no family. Begin the file with {choices}.")
    if isinstance(table.get("cases"), dict):
        raise FairlapError("[cases] needs double brackets. Write [[cases]].")
    file = msgspec.convert(table, _File)
    if file.family not in families:
        raise FairlapError(unknown("family", file.family, families))
    family = families[file.family]

    grids = [_grid(family, file.axes | extra) for extra in file.cases or [{}]]
    count = sum(math.prod(map(len, grid.values())) for grid in grids)
    if count > MAX_CASES:
        raise FairlapError(f"{count:,} cases, over the limit of {MAX_CASES:,}. Sweep fewer values.")
    points = [
        _point(family, dict(zip(grid, values, strict=True)))
        for grid in grids
        for values in itertools.product(*grid.values())
    ]

    given = dict.fromkeys(axis for grid in grids for axis in grid)
    swept = _varying(given, points)
    cases: dict[str, Case] = {}
    for point in points:
        label = _label({axis: getattr(point, axis) for axis in swept or given})
        if label in cases:
            raise FairlapError(f"the case {label} appears twice. Remove one.")
        cases[label] = Case(label, point)
    implementations = _implementations(family, file.implementations)
    if file.overhead and file.overhead.axis not in swept:
        raise FairlapError(f"overhead: {unknown('swept axis', file.overhead.axis, swept)}")
    if file.overhead and file.overhead.over not in implementations:
        raise FairlapError(
            f"overhead: {unknown('implementation', file.overhead.over, implementations)}"
        )
    return Experiment(
        name=name,
        title=file.title or name,
        description=file.description.strip(),
        family=family,
        cases=tuple(cases.values()),
        swept=swept,
        implementations=implementations,
        overhead=file.overhead,
    )


def _varying(axes: Iterable[str], points: Sequence[Any]) -> tuple[str, ...]:
    return tuple(axis for axis in axes if len({getattr(point, axis) for point in points}) > 1)


def _grid(family: Family[Any], table: dict[str, Any]) -> dict[str, list[Any]]:
    types = {field.name: field.type for field in msgspec.structs.fields(family.axes)}
    grid = {}
    for axis, given in table.items():
        if axis in _File.__struct_fields__:
            raise FairlapError(f"{axis} is not an axis. Move it above the file's first [table].")
        if axis not in types:
            raise FairlapError(unknown("axis", axis, types))
        grid[axis] = given if isinstance(given, list) else [given]
        if not grid[axis]:
            raise FairlapError(f"axis {axis} is an empty list. Give it a value.")
        for value in grid[axis]:
            _check_value(axis, value, types[axis])
    return grid


def _check_value(axis: str, value: Any, annotation: Any) -> None:
    try:
        msgspec.convert(value, annotation)
    except msgspec.ValidationError as error:
        kind = msgspec.inspect.type_info(annotation)
        for one in kind.types if isinstance(kind, msgspec.inspect.UnionType) else [kind]:
            if isinstance(one, msgspec.inspect.LiteralType):
                raise FairlapError(f"axis {axis}: {unknown('value', value, one.values)}") from None
        raise FairlapError(f"axis {axis}: bad value {value!r}. {error}.") from None


def _point(family: Family[Any], values: dict[str, Any]) -> Any:
    for field in msgspec.structs.fields(family.axes):
        if field.required and field.name not in values:
            raise FairlapError(f"axis {field.name} has no value. Add one under [axes].")
    try:
        return msgspec.convert(values, family.axes)
    except msgspec.ValidationError as error:
        raise FairlapError(f"case {_label(values)}: {error}") from None


def _label(values: Mapping[str, Any]) -> str:
    parts = [f"{axis}={value}" for axis, value in values.items() if value is not None]
    return " ".join(parts) or "default"


def _implementations(family: Family[Any], named: str | list[str] | None) -> tuple[str, ...]:
    if named is None:
        return tuple(impl.name for impl in family.implementations if not impl.on_request)
    names = [named] if isinstance(named, str) else named
    if not names:
        raise FairlapError("implementations is an empty list. Name some, or remove the key.")
    known = [impl.name for impl in family.implementations]
    for name in names:
        if name not in known:
            raise FairlapError(unknown("implementation", name, known))
    return tuple(names)
