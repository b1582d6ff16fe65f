"""Finds a CUDA toolkit that can build the kernels, or downloads one into the cache.

nvcc cannot be one of fairlap's dependencies. It must be of the same release as the runtime's
headers, and torch pins those: pip would either replace torch, or pair parts that do not compile.
"""

import importlib.metadata
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from filelock import FileLock

from fairlap.common.paths import cache_folder
from fairlap.common.pip import run_pip
from fairlap.common.watchdog import watched
from fairlap.errors import FairlapError
from fairlap.jit.driver import TOOLKIT_MAJOR

TESTED_TOOLKIT = "13.0.3"
# Each is a wheel of its own, and nvcc's does not ask for the others' versions.
_PARTS = "nvidia-cuda-nvcc", "nvidia-nvvm", "nvidia-cuda-crt", "nvidia-cuda-runtime"
_NVCC_IN_A_WHEEL = f"nvidia/cu{TOOLKIT_MAJOR}/bin/nvcc"


class CannotBuild(FairlapError):
    """There is no compiler, or the cache is read-only. A warm cache can do without a build."""


def cuda_program(name: str) -> str | None:
    """A program of the CUDA toolkit, from its wheel or from an installed toolkit."""
    from cuda.pathfinder import find_nvidia_binary_utility

    return find_nvidia_binary_utility(name) or shutil.which(name)


def find_nvcc() -> str | None:
    """The first nvcc on this machine that will do. It downloads nothing."""
    places = cuda_program("nvcc"), shutil.which("nvcc"), shutil.which(_home() / _NVCC_IN_A_WHEEL)
    return next((str(nvcc) for nvcc in places if nvcc and _will_do(str(nvcc))), None)


def find_or_download_nvcc() -> str:
    if nvcc := find_nvcc():
        return nvcc
    try:
        _download(_home())
    except (FairlapError, OSError) as error:
        raise CannotBuild(
            f"no CUDA compiler: there is no whole CUDA {TOOLKIT_MAJOR} toolkit here, and none "
            f"could be downloaded ({error}). Put such a toolkit's nvcc on PATH, or copy "
            f"{_home()} from a machine where `fairlap doctor` has run."
        ) from None
    return str(_home() / _NVCC_IN_A_WHEEL)


@cache
def nvcc_version(nvcc: str) -> str:
    """Such as "13.0.88", or nothing if the program does not work."""
    answer = subprocess.run([nvcc, "--version"], capture_output=True, text=True, errors="replace")
    return found[1] if (found := re.search(r"V(\d[\d.]*)", answer.stdout)) else ""


def _will_do(nvcc: str) -> bool:
    if not nvcc_version(nvcc).startswith(f"{TOOLKIT_MAJOR}."):
        return False
    if not nvcc.endswith(_NVCC_IN_A_WHEEL):
        return True  # a toolkit that was installed as a whole
    site = [nvcc.removesuffix(_NVCC_IN_A_WHEEL)]
    wheels = (
        one for name in _PARTS for one in importlib.metadata.distributions(name=name, path=site)
    )
    releases = [wheel.version.split(".")[:2] for wheel in wheels]
    return releases == [nvcc_version(nvcc).split(".")[:2]] * len(_PARTS)


def _home() -> Path:
    return cache_folder() / f"cuda-toolkit-{TESTED_TOOLKIT}"


def _download(home: Path) -> None:
    home.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{home}.lock"), watched(home.parent) as watchdog:
        if find_nvcc():  # another process downloaded it meanwhile
            return
        print(f"fairlap: downloading nvcc, once, into {home}", file=sys.stderr, flush=True)
        toolkit = f"cuda-toolkit[crt,cudart,nvcc,nvvm]=={TESTED_TOOLKIT}"
        run_pip(watchdog, "install", "--no-user", "--target", watchdog.folder / "whole", toolkit)
        shutil.rmtree(home, ignore_errors=True)  # a damaged one
        (watchdog.folder / "whole").rename(home)
