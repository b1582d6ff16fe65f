"""Picks cases by conditions on their axes, as --where gives them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from fairlap.common.spelling import as_type, find, folded, resolve
from fairlap.errors import FairlapError, unknown

T = TypeVar("T")


def where(
    cases: list[T], conditions: Iterable[str], axes_of: Callable[[T], Mapping[str, object]]
) -> list[T]:
    """Each condition is like "rows=1,32" or "rows=1,k=8"."""
    wanted: dict[str, list[str]] = {}
    axes = dict.fromkeys(axis for case in cases for axis in axes_of(case))
    for condition in conditions:
        axis = None
        for item in condition.split(","):
            name, is_new, value = item.rpartition("=")
            axis = resolve("axis", name, axes) if is_new else axis
            if not axis or not value.strip():
                raise FairlapError(f"--where {condition}: write AXIS=VALUE,..., such as rows=1,32.")
            wanted.setdefault(axis, []).append(value.strip())
    for axis, texts in wanted.items():
        cases = [case for case in cases if axis in axes_of(case)]
        present = list(dict.fromkeys(axes_of(case)[axis] for case in cases))
        values = [_value(axis, text, present) for text in texts]
        cases = [case for case in cases if axes_of(case)[axis] in values]
    return cases


def _value(axis: str, text: str, present: Sequence[object]) -> object:
    by_text = {str(value): value for value in present}
    if (found := find(text, by_text)) is not None:
        return by_text[found]
    if folded(text)[0].isdigit() and (number := as_type(text, float)) in present:  # such as 128K
        return present[present.index(number)]
    raise FairlapError(unknown(f"value of {axis}", text, by_text))
