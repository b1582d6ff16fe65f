"""How times, ratios and sizes are written."""

import math

from fairlap.analysis.findings import BreakEven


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


def speedup_text(ratio: float) -> str:
    """Such as "1.86×", or for 0.08, "12.5× slower"."""
    return f"{number(1 / ratio)}× slower" if _is_slower(ratio) else f"{number(max(ratio, 1))}×"


def speedup_with_interval(ratio: float, low: float, high: float) -> str:
    if _is_slower(ratio):
        return with_interval(1 / ratio, 1 / high, 1 / low, "× slower")
    return with_interval(max(ratio, 1), low, high, "×")


def faster(ratio: float) -> str:
    """For a sentence."""
    return speedup_text(ratio) + " faster" * (not _is_slower(ratio))


def speedup_range(least: float, most: float) -> str:
    if faster(least) == faster(most):
        return faster(least)
    if _is_slower(most):
        return f"{number(1 / most)}× to {faster(least)}"
    return f"{'from ' * _is_slower(least)}{speedup_text(least)} to {faster(most)}"


def crossing(sizes: BreakEven) -> str:
    """From which size the faster side wins, to follow its name."""
    if sizes.first_win is None:
        return "wins at no size in this run"
    if sizes.always_from == sizes.smallest:
        return f"wins at every size, down to {byte_size(sizes.smallest)} of input that must be read"
    start = f"first wins at {byte_size(sizes.first_win)} of input that must be read"
    if sizes.always_from is None:
        return f"{start}, but does not win the largest case"
    if sizes.always_from == sizes.first_win:
        return f"{start}, and wins every larger case"
    return f"{start}, and wins every case from {byte_size(sizes.always_from)}"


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


def _is_slower(ratio: float) -> bool:
    return bool(round(1 / ratio, 2) > 1)


def _decimals(value: float, digits: int = 3) -> int:
    return max(0, digits - 1 - math.floor(math.log10(value))) if value > 0 else 2
