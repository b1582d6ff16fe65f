"""Reads an experiment file into validated cases."""

import hashlib
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from fairlap.common.files import read_toml
from fairlap.common.paths import EXPERIMENTS
from fairlap.common.spelling import as_list, as_type, find, resolve, respelt
from fairlap.errors import FairlapError, unknown
from fairlap.family import Case, Data, Family
from fairlap.results.records import Overhead

MAX_CASES = 10_000

Families = Mapping[str, Family[Any]]
Grid = dict[str, list[Any]]  # axis -> values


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
    step: bool = False
    on_request: bool = False

    def with_data(self, data: Data) -> "Experiment":
        cases = tuple(one for case in self.cases for one in self.family.expand(case, data))
        axes = dict.fromkeys((*self.swept, *self.family.axes.__struct_fields__))
        return replace(self, cases=cases, swept=_varying(axes, [case.axes for case in cases]))

    def sha256(self) -> str:
        """Hashes all that it measures. Case names omit the fixed axes."""
        return hashlib.sha256(
            repr((self.cases, self.implementations, self.step)).encode()
        ).hexdigest()


class _File(msgspec.Struct):
    family: str
    title: str = ""
    description: str = ""
    on_request: bool = False  # a run that names no experiment leaves it out
    step: bool = False  # adds that timer
    implementations: str | list[str] | None = None
    overhead: dict[str, Any] | None = None
    axes: dict[str, Any] = {}
    cases: list[dict[str, Any]] = []  # each adds to `axes`, for shapes that are not a product


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(EXPERIMENTS.glob("*.toml"))}


def known_experiments(families: Families) -> dict[str, Path | dict[str, Any]]:
    own = {
        name: {"family": family.name, **table}
        for family in families.values()
        for name, table in family.experiments.items()
    }
    return {**shipped(), **own}


def _is_on_request(source: Path | dict[str, Any]) -> bool:
    return bool((read_toml(source) if isinstance(source, Path) else source).get("on_request"))


def load_experiments(
    names: Sequence[str], families: Families, overrides: Sequence[str] = ()
) -> list[Experiment]:
    """Each name is a known experiment or a TOML path. No names means all but those on request.

    An override, such as "batch=1,64", applies to each experiment whose family has that axis.
    """
    known = known_experiments(families)
    sources: dict[str, Path | dict[str, Any]] = {}
    for given in names or [name for name in known if not _is_on_request(known[name])]:
        path, name = Path(given), find(given, known)
        if not name and not path.suffix and not path.is_file():
            raise FairlapError(f"{unknown('experiment', given, known)} Or give a TOML path.")
        source = known[name] if name else path
        first = sources.setdefault(name or path.stem, source)
        if first != source and not (isinstance(first, Path) and first.resolve() == path.resolve()):
            raise FairlapError(f"two experiments have one name, {path.stem}. Rename the file.")

    values = _parse_overrides(overrides)
    experiments: list[Experiment] = []
    for name, source in sources.items():
        experiments.append(_load(name, source, families, values))
        refuse_too_many(sum(len(experiment.cases) for experiment in experiments))
    axes = dict.fromkeys(axis for one in experiments for axis in one.family.axes.__struct_fields__)
    for axis in values:
        resolve("axis for --set", axis, axes)
    return experiments


def cases_of(family: Family[Any], overrides: Sequence[str], **defaults: Any) -> list[Any]:
    """The axes of every combination of the overrides' values."""
    grid = _grid(family, defaults | _parse_overrides(overrides))
    refuse_too_many(math.prod(map(len, grid.values())))
    return _points(family, grid)


def refuse_too_many(cases: int) -> None:
    if cases > MAX_CASES:
        raise FairlapError(f"{cases:,} cases, over the limit of {MAX_CASES:,}. Sweep fewer values.")


def _parse_overrides(overrides: Sequence[str]) -> Grid:
    grid: Grid = {}
    for override in overrides:
        axis, _, text = (part.strip() for part in override.partition("="))
        values = [one for value in text.strip("[]").split(",") if (one := value.strip(" \"'"))]
        if not axis or not values:
            raise FairlapError(f"--set {override}: write AXIS=VALUE,..., such as batch=1,64.")
        if find(axis, grid):
            raise FairlapError(f"--set {axis} is given twice. Put its values in one list.")
        grid[axis] = values
    return grid


def _load(
    name: str, source: Path | dict[str, Any], families: Families, overrides: Grid
) -> Experiment:
    table = read_toml(source) if isinstance(source, Path) else source
    is_shipped = source == shipped().get(name)
    try:
        experiment = _parse(name, table, families, overrides)
    except (FairlapError, msgspec.ValidationError) as error:
        place = source if isinstance(source, Path) and not is_shipped else name
        changed = " with --set" if overrides else ""
        raise FairlapError(f"{place}{changed}: {str(error).replace('$.', '')}") from None
    chosen = *experiment.implementations, *(experiment.family.guests if is_shipped else ())
    return replace(experiment, implementations=tuple(dict.fromkeys(chosen)))


def _parse(name: str, table: dict[str, Any], families: Families, overrides: Grid) -> Experiment:
    table = respelt(table, _File.__struct_fields__)
    for key in table:
        resolve("key", key, _File.__struct_fields__)
    if "family" not in table:
        choices = " or ".join(f'family = "{name}"' for name in families)
        raise FairlapError(f"no family. Begin the file with {choices}.")
    if isinstance(table.get("cases"), dict):
        raise FairlapError("[cases] needs double brackets. Write [[cases]].")
    file = msgspec.convert(table, _File)
    family = families[resolve("family", file.family, families)]

    axes = family.axes.__struct_fields__
    overrides = {key: values for key, values in respelt(overrides, axes).items() if key in axes}
    refuse_too_many(len(file.cases))
    shared = respelt(file.axes, axes)
    tables = [shared | respelt(extra, axes) | overrides for extra in file.cases or [{}]]
    refuse_too_many(sum(math.prod(len(as_list(v)) or 1 for v in one.values()) for one in tables))
    grids = [_grid(family, one) for one in tables]
    points = [point for grid in grids for point in _points(family, grid)]

    given = dict.fromkeys(axis for grid in grids for axis in grid)
    swept = _varying(given, points)
    cases: dict[str, Case] = {}
    for point in points:
        label = _label({axis: getattr(point, axis) for axis in swept or given})
        # An override can make several cases identical.
        if label in cases and not overrides:
            raise FairlapError(f"the case {label} appears twice. Remove one.")
        cases[label] = Case(label, point)
    implementations = _implementations(family, file.implementations)
    overhead = _overhead(family, file.overhead, [*swept, *overrides], implementations)
    return Experiment(
        name=name,
        title=file.title or name,
        description=file.description.strip(),
        family=family,
        cases=tuple(cases.values()),
        swept=swept,
        implementations=implementations,
        overhead=overhead if overhead and overhead.axis in swept else None,
        step=file.step,
        on_request=file.on_request,
    )


def _varying(axes: Iterable[str], points: Sequence[Any]) -> tuple[str, ...]:
    return tuple(axis for axis in axes if len({getattr(point, axis) for point in points}) > 1)


def _grid(family: Family[Any], table: dict[str, Any]) -> Grid:
    types = {field.name: field.type for field in msgspec.structs.fields(family.axes)}
    grid = {}
    for axis, given in table.items():
        if axis not in types and find(axis, _File.__struct_fields__):
            raise FairlapError(f"{axis} is not an axis. Move it above the file's first [table].")
        annotation = types[resolve("axis", axis, types)]
        if given == []:
            raise FairlapError(f"axis {axis} is an empty list. Give it a value.")
        try:
            grid[axis] = [as_type(value, annotation) for value in as_list(given)]
        except FairlapError as error:
            raise FairlapError(f"axis {axis}: {error}") from None
    return grid


def _points(family: Family[Any], grid: Grid) -> list[Any]:
    combinations = itertools.product(*grid.values())
    return [_point(family, dict(zip(grid, values, strict=True))) for values in combinations]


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
        return tuple(impl.name for impl in family.implementations if impl.runs_by_default)
    if named == []:
        raise FairlapError("implementations is an empty list. Name some, or remove the key.")
    known = [impl.name for impl in family.implementations]
    return tuple(resolve("implementation", name, known) for name in as_list(named))


def _overhead(
    family: Family[Any],
    table: dict[str, Any] | None,
    swept: Sequence[str],
    implementations: Sequence[str],
) -> Overhead | None:
    if table is None:
        return None
    try:
        given = msgspec.convert(respelt(table, Overhead.__struct_fields__), Overhead)
        axis = resolve("swept axis", given.axis, swept)
        over = resolve("implementation", given.over, implementations)
        known = [impl.name for impl in family.implementations]
        of = tuple(resolve("implementation", name, known) for name in given.of)
        return Overhead(axis, over, given.note, of)
    except (FairlapError, msgspec.ValidationError) as error:
        raise FairlapError(f"overhead: {error}") from None
