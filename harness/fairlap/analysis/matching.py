"""Finds one run's cases in another by their axes, since a case's name changes with its sweep."""

from collections.abc import Callable, Collection, Hashable

from msgspec.structs import replace

from fairlap.results.records import AxisValue, CaseRecord, Place, Run


def renamed_like(run: Run, other: Run) -> list[CaseRecord]:
    """The cases of `run`, each with the names that it has in `other`, if it is there.

    A case that shares only its name with one of `other` is given a new input hash. So two cases
    did the same work if their names and their hashes are equal.
    """
    places = _places_in(other, run)
    taken, names = set(places.values()), {case.place for case in other.cases}
    cases = []
    for case in run.cases:
        if (place := case.place) in places:
            case = replace(case, experiment=places[place][0], case=places[place][1])
        elif place in taken:
            case = replace(case, case=f"{case.case}, as it was")
        elif place in names:
            case = replace(case, input_sha256=f"{case.input_sha256} {case.axes}")
        cases.append(case)
    return cases


def _places_in(other: Run, run: Run) -> dict[Place, Place]:
    own, theirs = ({one.name for one in side.header.experiments} for side in (run, other))
    identity, their_identity = (
        _identifier(*sides, own & theirs) for sides in [(run, other), (other, run)]
    )
    free: dict[Hashable, list[Place]] = {}
    for case in other.cases:
        free.setdefault(their_identity(case), []).append(case.place)
    return {case.place: one.pop(0) for case in run.cases if (one := free.get(identity(case)))}


def _identifier(run: Run, other: Run, shared: Collection[str]) -> Callable[[CaseRecord], Hashable]:
    """An experiment that is not `shared` may have been renamed, so its name is left out."""
    defaults = _defaults(other)
    files: dict[AxisValue, str] = {file.name: file.sha256 for file in run.header.settings.data}

    def identity(case: CaseRecord) -> Hashable:
        axes = defaults.get(case.family, {}) | case.axes
        values = frozenset((axis, files.get(value, value)) for axis, value in axes.items())
        return case.family, case.experiment if case.experiment in shared else None, values

    return identity


def _defaults(run: Run) -> dict[str, dict[str, AxisValue]]:
    """By family. The first case stands in for the defaults that a run did not store."""
    first = {case.family: case.axes for case in reversed(run.cases)}
    return {one.name: first.get(one.name, {}) | one.defaults for one in run.header.families}
