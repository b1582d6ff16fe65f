"""Reads the name of a GPU architecture."""

import re
import subprocess
from functools import cache

from fairlap.errors import FairlapError
from fairlap.jit.toolchain import cuda_compiler

MIN_CAPABILITY = (8, 0)


def capability_of(architecture: str) -> tuple[int, int]:
    digits = re.fullmatch(r"(?:sm_?)?([0-9]{1,2})\.?([0-9])", architecture.lower())
    if not digits:
        raise FairlapError(f"--arch {architecture}: write a name such as sm_90.")
    capability = int(digits[1]), int(digits[2])
    if capability < MIN_CAPABILITY:
        raise FairlapError(f"--arch {architecture}: fairlap's kernels need sm_80 or later.")
    if "sm_{}{}".format(*capability) not in _known():
        raise FairlapError(f"--arch {architecture}: nvcc knows only {', '.join(_known())}.")
    return capability


@cache
def _known() -> list[str]:
    nvcc = cuda_compiler("sm_90").command[0]
    return subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split()
