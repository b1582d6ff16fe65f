"""Shortens kernels' names, which for CUB's run to thousands of characters."""

import re
import subprocess
from collections.abc import Collection

_NUMBER = re.compile(r"(?:\([\w ]+\))?(-?\d+)[ul]*")
_SHORT_TYPE = re.compile(r"[\w ]+")


def short_names(symbols: Collection[str]) -> list[str]:
    """Such as `select_small_k<…, 16, 4, false>`: no namespace, and only simple arguments."""
    # c++filt is part of binutils, which the host compiler needs too.
    command = ["c++filt", "--no-params", "--no-recurse-limit"]
    names = subprocess.run(command, input="\n".join(symbols), capture_output=True, text=True)
    return [_shortened(name) for name in names.stdout.splitlines()]


def _shortened(name: str) -> str:
    function, _, rest = name.partition("<")
    function = function.rpartition("::")[2].rpartition(" ")[2]
    if not rest:
        return function
    nested = rest.removesuffix(">")
    while (flat := re.sub(r"<[^<>]*>", "…", nested)) != nested:
        nested = flat
    shown = [_argument(argument.strip()) for argument in nested.split(",")]
    return f"{function}<{re.sub(r'…(, …)+', '…', ', '.join(shown))}>"


def _argument(text: str) -> str:
    if number := _NUMBER.fullmatch(text):
        return number[1]
    return text if _SHORT_TYPE.fullmatch(text) else "…"
