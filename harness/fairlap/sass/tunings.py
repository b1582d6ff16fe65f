"""The architectures for which a CCCL tree tunes the algorithms that a library uses."""

import re
from functools import cache
from itertools import pairwise
from pathlib import Path

from fairlap.jit.architectures import MIN_CAPABILITY
from fairlap.jit.cache import source_hashes
from fairlap.sass.builds import Recipe

_INCLUDE = re.compile(r"#\s*include\s*<(cub/[\w/]+\.cuh)>")
# The way from a source to a tuning. A dispatch also includes others, which it may never use.
_LEVELS = (
    "cub/cub.cuh",
    "cub/device/device_",
    "cub/device/dispatch/dispatch_",
    "cub/device/dispatch/tuning/",
)
# Where a tuning begins. An upper bound, which follows `<`, has none of its own.
_CAPABILITY = re.compile(r"[=>]=\s*(?:::)?(?:cuda::)?compute_capability\s*\{\s*(\d+),\s*(\d)\s*\}")


def tuned_for(recipe: Recipe) -> set[str]:
    """Names such as "sm_103"."""
    command = recipe.compiler.command
    includes = tuple(Path(folder) for flag, folder in pairwise(command) if flag == "-I")
    return _tuned_for(Path(recipe.source), includes)


@cache
def _tuned_for(source: Path, includes: tuple[Path, ...]) -> set[str]:
    own = [_text(file) for file in source_hashes(source)] if source.is_file() else []
    cubs: list[str] = []
    for level in _LEVELS:
        names = {name for text in own + cubs for name in _INCLUDE.findall(text)}
        files = (folder / name for name in names if name.startswith(level) for folder in includes)
        cubs += [_text(file) for file in files if file.is_file()]
    pairs = {
        (int(major), int(minor)) for text in cubs for major, minor in _CAPABILITY.findall(text)
    }
    return {"sm_{}{}".format(*one) for one in pairs if one >= MIN_CAPABILITY}


def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace")
