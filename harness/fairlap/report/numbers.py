"""How times, ratios and sizes are written."""

import math


def number(value: float) -> str:
    """Three significant digits, or every whole digit of a larger number."""
    return f"{value:,.{_decimals(value)}f}"


def with_interval(value: float, low: float, high: float, unit: str = "", digits: int = 3) -> str:
    """The bounds are rounded outwards, so that printing never narrows an interval."""
    decimals = _decimals(value, digits)
    scale = 10**decimals
    low, high = math.floor(low * scale) / scale, math.ceil(high * scale) / scale
    return f"{value:,.{decimals}f}{unit} ({low:,.{decimals}f}–{high:,.{decimals}f})"


def ratio_range(least: float, most: float) -> str:
    return " to ".join(dict.fromkeys(f"{number(ratio)}×" for ratio in (least, most)))


def percent(ratio: float) -> str:
    """A ratio as a change."""
    return f"{ratio - 1:+,.1%}"


def byte_size(size: float) -> str:
    size = float(f"{size:.3g}")
    power = min(int(math.log10(max(size, 1)) // 3), 3)
    return f"{size / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB')[power]}"


def axis_text(value: object) -> str:
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "" if value is None else str(value)


def count(many: int, noun: str) -> str:
    return f"{many:,} {noun}{'' if many == 1 else 's'}"


def _decimals(value: float, digits: int = 3) -> int:
    return max(0, digits - 1 - math.floor(math.log10(value))) if value > 0 else 2
