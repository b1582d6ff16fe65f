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
    if "sm_{}{}".format(*capability) not in known_to_nvcc():
        raise FairlapError(f"--arch {architecture}: nvcc knows only {', '.join(known_to_nvcc())}.")
    return capability


@cache
def known_to_nvcc() -> list[str]:
    """Of the architectures that fairlap supports."""
    nvcc = cuda_compiler("sm_90").command[0]
    names = subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split()
    return [name for name in names if divmod(int(name.removeprefix("sm_")), 10) >= MIN_CAPABILITY]
