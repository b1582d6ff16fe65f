"""Helps the families' trials to shrink a failing input."""

from collections.abc import Iterator

_FINEST_CUT = 32


def cuts(length: int) -> Iterator[slice]:
    """Slices to remove from a sequence: each half, then each quarter, and so on."""
    size = length
    while size > 1 and length // size < _FINEST_CUT:
        size = -(-size // 2)
        yield from (slice(start, start + size) for start in reversed(range(0, length, size)))
