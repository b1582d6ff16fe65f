"""Finds the compilers, and knows the flags that fairlap builds with."""

import os
import platform
import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fairlap.errors import FairlapError
from fairlap.jit.cccl import INSTALL_CUDA, Cccl, cccl

RESOURCE_USAGE = "--resource-usage"  # has ptxas log each kernel's registers and spills


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]  # the program, and the flags that name paths on this machine
    flags: tuple[str, ...]
    version: str
    # What else affects the output: the CPU that -march=native means, and the included headers.
    fingerprint: str


class CannotBuild(FairlapError):
    """There is no compiler, or the cache is read-only. A warm cache can do without a build."""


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
    return Compiler(
        command=(program,),
        flags=("-std=c++17", "-O3", *target, "-fopenmp", "-shared", "-fPIC"),
        version=_ask(program, "--version").splitlines()[0],
        fingerprint=_ask(program, *target, "-dM", "-E", "-x", "c++", os.devnull),
    )


@cache
def cuda_compiler(architecture: str, headers: Cccl | None = None) -> Compiler:
    """nvcc for one architecture, such as "sm_90". The default headers are the wheel's."""
    program = cuda_program("nvcc")
    if program is None:
        raise CannotBuild(f"no CUDA compiler: nvcc was not found. {INSTALL_CUDA}")
    host, headers = host_compiler(), headers or cccl()
    release = re.search(r"V(\d[\d.]*)", _ask(program, "--version"))
    # nvcc looks for its runtime in lib64, and the wheels put it in lib.
    paths = ["-L", str(Path(program).parents[1] / "lib")]
    for include in (headers.include, *headers.other_includes):
        paths += "-I", str(include)
    return Compiler(
        command=(str(program), "-ccbin", *host.command, *paths),
        flags=(
            "-std=c++17",
            "-O3",
            f"-arch={architecture}",
            "-shared",
            "-Xcompiler=-fPIC",
            RESOURCE_USAGE,
        ),
        version=f"nvcc {release[1] if release else 'of unknown version'}",
        fingerprint=host.version + headers.sha256,
    )


def cuda_program(name: str) -> str | None:
    """A program of the CUDA toolkit, from its wheel or from an installed toolkit."""
    from cuda.pathfinder import find_nvidia_binary_utility

    return find_nvidia_binary_utility(name) or shutil.which(name)


def _ask(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode or not result.stdout:
        detail = result.stderr.strip().partition("\n")[0] or "no answer"
        raise FairlapError(f"{command[0]} does not work as a compiler ({detail}). Reinstall it.")
    return result.stdout
