"""Finds the compilers and CCCL, and knows the flags that fairlap builds with."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fairlap.errors import FairlapError

_INSTALL_CUDA = "Install it with: pip install 'cuda-cccl[minimal-cu13]'"


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]  # the program, and the flags that name paths on this machine
    flags: tuple[str, ...]
    version: str
    # Whatever else decides the output: the CPU behind -march=native, the headers behind -I.
    fingerprint: str


@dataclass(frozen=True)
class Cccl:
    include: Path
    version: str
    sha256: str


@cache
def host_compiler() -> Compiler:
    name = os.environ.get("CXX") or "g++"
    program = shutil.which(name)
    if program is None:
        raise FairlapError(f"no C++ compiler: {name!r} was not found. Install g++, or set CXX.")
    target = ["-march=native"]
    if platform.machine() == "x86_64":
        target.append("-mprefer-vector-width=512")
    return Compiler(
        command=(program,),
        flags=("-std=c++17", "-O3", *target, "-fopenmp", "-shared", "-fPIC"),
        version=_ask(program, "--version").splitlines()[0],
        fingerprint=_ask(program, *target, "-dM", "-E", "-x", "c++", os.devnull),
    )


@cache
def cuda_compiler(architecture: str) -> Compiler:
    """nvcc for one architecture, such as "sm_90"."""
    from cuda.pathfinder import find_nvidia_binary_utility

    program = find_nvidia_binary_utility("nvcc") or shutil.which("nvcc")
    if program is None:
        raise FairlapError(f"no CUDA compiler: nvcc was not found. {_INSTALL_CUDA}")
    host, headers = host_compiler(), cccl()
    release = re.search(r"V(\d[\d.]*)", _ask(program, "--version"))
    # nvcc looks for its runtime in lib64, and the wheels put it in lib.
    paths = "-I", str(headers.include), "-L", str(Path(program).parents[1] / "lib")
    return Compiler(
        command=(str(program), "-ccbin", *host.command, *paths),
        flags=("-std=c++17", "-O3", f"-arch={architecture}", "-shared", "-Xcompiler=-fPIC"),
        version=f"nvcc {release[1] if release else 'of unknown version'}",
        fingerprint=host.version + headers.sha256,
    )


@cache
def cccl() -> Cccl:
    """The wheel's CCCL, which is newer than the CUDA toolkit's own."""
    try:
        from cuda.cccl import get_include_paths

        include = Path(get_include_paths().cub)
    except (ImportError, RuntimeError) as error:
        raise FairlapError(f"no CCCL headers: {error}. {_INSTALL_CUDA}") from None
    digest = hashlib.sha256()
    for header in sorted(include.rglob("*")):
        if header.is_file() and header.suffix not in (".py", ".pyc"):
            digest.update(str(header.relative_to(include)).encode() + header.read_bytes())
    defines = (include / "cuda/std/__cccl/version.h").read_text()
    number = int(re.findall(r"#define CCCL_VERSION (\d+)", defines)[0])
    version = f"{number // 10**6}.{number // 1000 % 1000}.{number % 1000}"
    return Cccl(include, version, digest.hexdigest())


def _ask(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode or not result.stdout:
        detail = result.stderr.strip().partition("\n")[0] or "no answer"
        raise FairlapError(f"{command[0]} does not work as a compiler ({detail}). Reinstall it.")
    return result.stdout
