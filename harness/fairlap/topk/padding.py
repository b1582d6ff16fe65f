"""What fills the slots that a short row cannot."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class OutputPadding:
    """The key and value that fill a short row's remaining slots. Omit `value` for keys only."""

    key: float
    value: float | None = None


def pads_of(padding: Any) -> tuple[float | None, float | None]:
    if padding is None:
        return None, None
    if not isinstance(padding, OutputPadding):
        raise TypeError(f"padding must be an OutputPadding, not {type(padding).__name__}")
    if padding.key is None:
        raise TypeError("padding.key must be a number, not None")
    return padding.key, padding.value
