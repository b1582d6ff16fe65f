"""Reads names in any letter case, and sizes such as 128K."""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from fairlap.errors import FairlapError, unknown

T = TypeVar("T")

_SIZE = re.compile(r"(\d{1,20}|\d{0,20}\.\d{1,20}) ?(?:([kmg])i?)?", re.IGNORECASE)
_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30}


def folded(name: str) -> str:
    return name.strip().casefold()


def find(name: str, known: Iterable[str]) -> str | None:
    """The known name that equals `name`, ignoring letter case."""
    names = list(known)
    return name if name in names else next((n for n in names if folded(n) == folded(name)), None)


def resolve(kind: str, name: str, known: Iterable[str]) -> str:
    names = list(known)
    if (found := find(name, names)) is None:
        raise FairlapError(unknown(kind, name, names))
    return found


def respelt(table: Mapping[str, T], known: Iterable[str]) -> dict[str, T]:
    """A copy of `table` in which each key that matches a known name is spelt as that name."""
    names, result = list(known), dict[str, T]()
    for key, value in table.items():
        name = find(key, names) or key
        if name in result:
            raise FairlapError(f"{name} is given twice, in two spellings. Remove one.")
        result[name] = value
    return result


def as_list(value: T | list[T]) -> list[T]:
    return value if isinstance(value, list) else [value]


def alternatives(annotation: Any) -> tuple[inspect.Type, ...]:
    info = inspect.type_info(annotation)
    info = info.type if isinstance(info, inspect.Metadata) else info
    return info.types if isinstance(info, inspect.UnionType) else (info,)


def as_type(value: Any, annotation: Any) -> Any:
    """Converts `value` to the annotated type: "128K" to 131072, "Float32" to "float32"."""
    kinds = alternatives(annotation)
    choices = [c for kind in kinds if isinstance(kind, inspect.LiteralType) for c in kind.values]
    if isinstance(value, Decimal):  # a TOML float, with its digits as they were written
        value = str(value)
    is_real = any(isinstance(kind, inspect.FloatType) for kind in kinds)
    if not is_real and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", str(value).strip()):
        raise FairlapError(f"{value} is ambiguous, because a dot may group digits. Leave it out.")
    meant = value
    if isinstance(value, str) and not any(isinstance(kind, inspect.StrType) for kind in kinds):
        meant = find(value, (choice for choice in choices if isinstance(choice, str)))
        meant = _number(value.strip()) if meant is None else meant
    if isinstance(meant, float) and meant.is_integer():
        meant = int(meant)
    try:
        return msgspec.convert(meant, annotation, strict=not isinstance(meant, str))
    except msgspec.ValidationError as error:
        if choices:
            raise FairlapError(unknown("value", value, choices)) from None
        raise FairlapError(f"bad value {value}. {error}.") from None


def _number(text: str) -> int | float | str:
    if re.fullmatch(r"0\d+|\d+(, ?\d+)+", text):
        raise FairlapError(
            f"{text!r} is ambiguous: it may be digits that a comma groups, or a value of its own. "
            "Write 131072 or 128K for one value, and a list for several."
        )
    if re.fullmatch(r"[\d.]+ ?[kmg]i?b", text, re.IGNORECASE):
        raise FairlapError(f"{text!r} is bytes, and axes count items. Write a size like 128K.")
    if size := _SIZE.fullmatch(text.replace("_", "")):
        number = Decimal(size[1]) * _UNITS[folded(size[2] or "")]
        return int(number) if number == int(number) else float(number)
    return text
