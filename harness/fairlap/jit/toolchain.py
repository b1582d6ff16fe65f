"""Finds the compilers, and knows the flags that fairlap builds with."""

import os
import platform
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fairlap.errors import FairlapError
from fairlap.jit.cccl import Cccl, cccl
from fairlap.jit.toolkit import CannotBuild, find_or_download_nvcc, nvcc_version

# Or g++ gives two builds of one source the same static variables, in templates and inline
# functions. The second would then take the first one's set-up for its own.
_OWN_STATICS = "-fno-gnu-unique"


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]  # the program, and the flags that name paths on this machine
    flags: tuple[str, ...]
    version: str
    # What else affects the output: the CPU that -march=native means, and the included headers.
    fingerprint: str


@cache
def host_compiler(portable: bool = False) -> Compiler:
    """It builds for this machine's CPU, or if `portable`, for any of the same architecture."""
    name = os.environ.get("CXX") or "g++"
    program = shutil.which(name)
    if program is None:
        raise CannotBuild(f"no C++ compiler: {name!r} was not found. Install g++, or set CXX.")
    target = [] if portable else ["-march=native"]
    if platform.machine() == "x86_64" and not portable:
        target.append("-mprefer-vector-width=512")
    version = _ask(program, "--version").splitlines()[0]
    own_statics = [] if "clang" in version else [_OWN_STATICS]
    return Compiler(
        command=(program,),
        flags=("-std=c++17", "-O3", *target, "-fopenmp", "-shared", "-fPIC", *own_statics),
        version=version,
        fingerprint=_ask(program, *target, "-dM", "-E", "-x", "c++", os.devnull),
    )


@cache
def cuda_compiler(architecture: str, headers: Cccl | None = None) -> Compiler:
    """nvcc for one architecture, such as "sm_90". The default headers are the wheel's."""
    host, headers = host_compiler(), headers or cccl()
    program = find_or_download_nvcc()
    # nvcc looks for its runtime in lib64, and the wheels put it in lib.
    paths = ["-L", str(Path(program).parents[1] / "lib")]
    for include in (headers.include, *headers.other_includes):
        paths += "-I", str(include)
    return Compiler(
        command=(program, "-ccbin", *host.command, *paths),
        flags=(
            "-std=c++17",
            "-O3",
            f"-arch={architecture}",
            "-shared",
            *(f"-Xcompiler={flag}" for flag in host.flags if flag in ("-fPIC", _OWN_STATICS)),
            "--resource-usage",  # has ptxas log each kernel's registers and spills
        ),
        version=f"nvcc {nvcc_version(program)}",
        fingerprint=host.version + headers.sha256,
    )


def _ask(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode or not result.stdout:
        detail = result.stderr.strip().partition("\n")[0] or "no answer"
        raise FairlapError(f"{command[0]} does not work as a compiler ({detail}). Reinstall it.")
    return result.stdout
