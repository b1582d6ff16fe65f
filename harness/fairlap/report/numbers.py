"""How times and ratios are written."""

import math


def number(value: float) -> str:
    """Three significant digits, or every whole digit of a larger number."""
    return f"{value:,.{_decimals(value)}f}"


def with_interval(value: float, low: float, high: float, unit: str = "") -> str:
    """The bounds are rounded outwards, so that printing never narrows an interval."""
    decimals = _decimals(value)
    scale = 10**decimals
    low, high = math.floor(low * scale) / scale, math.ceil(high * scale) / scale
    return f"{number(value)}{unit} ({low:,.{decimals}f}–{high:,.{decimals}f})"


def _decimals(value: float) -> int:
    return max(0, 2 - math.floor(math.log10(value))) if value > 0 else 2
