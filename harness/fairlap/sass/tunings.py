"""The architectures for which a CCCL tree tunes the algorithms that a library uses."""

import re
from functools import cache
from itertools import pairwise
from pathlib import Path

from fairlap.jit.architectures import MIN_CAPABILITY
from fairlap.jit.cache import source_hashes
from fairlap.sass.builds import Recipe

_ALGORITHM = re.compile(rb"#\s*include\s*<cub/device/device_(\w+)\.cuh>")
# Where a tuning begins. An upper bound, which follows `<`, has none of its own.
_CAPABILITY = re.compile(rb"[=>]=\s*(?:::)?(?:cuda::)?compute_capability\s*\{\s*(\d+),\s*(\d)\s*\}")


def tuned_for(recipe: Recipe) -> set[str]:
    """Names such as "sm_103"."""
    command = recipe.compiler.command
    includes = [Path(folder) for flag, folder in pairwise(command) if flag == "-I"]
    return {
        name
        for algorithm in _algorithms(Path(recipe.source))
        for include in includes
        for name in _mentioned(include / "cub/device/dispatch", algorithm)
    }


@cache
def _algorithms(source: Path) -> set[str]:
    files = source_hashes(source) if source.is_file() else ()
    return {name.decode() for file in files for name in _ALGORITHM.findall(file.read_bytes())}


@cache
def _mentioned(folder: Path, algorithm: str) -> set[str]:
    files = folder / f"dispatch_{algorithm}.cuh", folder / f"tuning/tuning_{algorithm}.cuh"
    pairs = (
        pair for file in files if file.is_file() for pair in _CAPABILITY.findall(file.read_bytes())
    )
    capabilities = {(int(major), int(minor)) for major, minor in pairs}
    return {"sm_{}{}".format(*one) for one in capabilities if one >= MIN_CAPABILITY}
