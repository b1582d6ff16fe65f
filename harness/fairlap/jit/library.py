"""A source file with C entry points, built when first used."""

import ctypes
import os
import platform
import sysconfig
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from fairlap.common.paths import KERNELS
from fairlap.common.watchdog import on_every_core
from fairlap.errors import FairlapError
from fairlap.jit.architectures import MIN_CAPABILITY
from fairlap.jit.cache import BuildError, build, recall, record
from fairlap.jit.cccl import TESTED_VERSION, cccl, chosen_cccl, own_tree
from fairlap.jit.driver import refuse_old_driver
from fairlap.jit.toolchain import Compiler, cuda_compiler, host_compiler
from fairlap.jit.toolkit import CannotBuild, find_nvcc
from fairlap.launch import NativeLaunch

NATIVE, PORTABLE = "native", "portable"  # the targets of a .cpp file
_OMP_PAUSE_SOFT = 1
_OPS_FOLDERS = (KERNELS / "ngram", KERNELS / "topk", KERNELS / "baselines")


@dataclass(frozen=True)
class Library:
    """A `.cpp` file for the host compiler, or a `.cu` file for nvcc."""

    source: Path
    defines: tuple[str, ...] = ()  # NAME=value
    follows_cccl: bool = True  # False for the timers, which must not change with --cccl
    # Extra compiler flags. They may hold paths, so runs do not record them.
    flags: tuple[str, ...] = ()
    portable: bool = False  # a .cpp file that is built for any CPU, and not just for this one
    binds_python: bool = False  # an op.cpp

    def __post_init__(self) -> None:
        object.__setattr__(self, "source", Path(self.source))

    def target(self, device: torch.device | None = None) -> str:
        """Such as "sm_90": the architecture of `device`, or of the current GPU."""
        if self.source.suffix != ".cu":
            return PORTABLE if self.portable else NATIVE
        capability = torch.cuda.get_device_capability(device)
        if capability < MIN_CAPABILITY and self.source.parent in _OPS_FOLDERS:
            raise FairlapError(
                "this GPU is SM{}{}, and fairlap's kernels need SM80 or later.".format(*capability)
            )
        return "sm_{}{}".format(*capability)

    def compiler(self, device: torch.device | None = None) -> Compiler:
        return self.compiler_for(self.target(device))

    def compiler_for(self, target: str) -> Compiler:
        if self.source.suffix == ".cu":
            compiler = cuda_compiler(target, chosen_cccl() if self.follows_cccl else None)
        else:
            compiler = host_compiler(portable=True) if target == PORTABLE else host_compiler()
        if self.binds_python:
            compiler = replace(compiler, command=(*compiler.command, *_python_includes()))
        if not self.flags:
            return compiler
        fingerprint = f"{compiler.fingerprint}{self.flags}"
        if any(flag.startswith("-std=") for flag in self.flags):  # the later default would win
            compiler = replace(compiler, flags=tuple(f for f in compiler.flags if "-std=" not in f))
        return replace(compiler, command=(*compiler.command, *self.flags), fingerprint=fingerprint)

    def file(self) -> Path:
        """The shared library for this machine, which is built if need be."""
        return _build_or_recall(self, self.target())

    def load(self, device: torch.device | None = None) -> ctypes.CDLL:
        if self.source.suffix == ".cu":
            refuse_old_driver()
        return _load(self, self.target(device), own_tree())

    def entry(self, name: str, device: torch.device | None = None) -> Any:
        """The function `const char* name(void* arguments, void* stream)`: null, or an error."""
        function = getattr(self.load(device), name)
        function.argtypes = [ctypes.c_void_p, ctypes.c_void_p]
        function.restype = ctypes.c_char_p
        return function

    def bind(self, name: str, *arguments: torch.Tensor | int | float) -> NativeLaunch:
        """A launch of `name`, whose struct has a pointer, int64_t or double for each argument."""
        tensors = [one for one in arguments if isinstance(one, torch.Tensor)]
        device = tensors[0].device if tensors else torch.device("cpu")
        fields = [
            (f"field_{place}", ctypes.c_double if isinstance(one, float) else ctypes.c_int64)
            for place, one in enumerate(arguments)
        ]
        layout = type("Arguments", (ctypes.Structure,), {"_fields_": fields})
        values = (one.data_ptr() if isinstance(one, torch.Tensor) else one for one in arguments)
        return NativeLaunch(self.entry(name, device), layout(*values), device, keep=tensors)


def _python_includes() -> list[str]:
    """The code uses only what is the same in every Python and torch, so neither is in its key."""
    python = Path(sysconfig.get_path("include"))
    if not (python / "Python.h").is_file():
        raise CannotBuild("Python's headers are missing. Install them: on Debian, python3-dev.")
    return [f"-I{python}", f"-I{Path(torch.__file__).parent / 'include'}"]


# Build once per process. Otherwise a source edited during a run would be measured under the
# hash that the run recorded at its start.
_build_once, _record_once = cache(build), cache(record)


def _build(library: Library, target: str) -> Path:
    try:
        built = _build_once(library.source, library.compiler_for(target), library.defines)
    except BuildError as error:
        if not _uses_chosen_cccl(library) or chosen_cccl().is_tested:
            raise
        untested = (
            f"CCCL {chosen_cccl().version} is untested (fairlap is tested with {TESTED_VERSION})"
        )
        raise BuildError(f"{untested}, and {error}") from None
    _record_once(library.source, _recipe(library, target), built)
    return built


def _build_or_recall(library: Library, target: str) -> Path:
    targets = (target, PORTABLE) if target == NATIVE else (target,)
    recalled = filter(None, (recall(library.source, _recipe(library, one)) for one in targets))
    would_download = library.source.suffix == ".cu" and not find_nvcc()
    if would_download and (built := next(recalled, None)):
        return built
    try:
        return _build(library, target)
    except CannotBuild as error:
        if built := next(recalled, None):
            return built
        raise CannotBuild(
            f"{error} Or fill the cache with `fairlap build`: it lacks {library.source.name} for "
            "this call."
        ) from None


def _recipe(library: Library, target: str) -> tuple[object, ...]:
    """What decides whether a library can serve here, apart from its sources."""
    needs = _cpu_features() if target == NATIVE else None
    if library.source.suffix == ".cu":
        needs = (chosen_cccl() if library.follows_cccl else cccl()).sha256
    return platform.machine(), target, needs, library.defines, library.flags


@cache
def _cpu_features() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line for line in lines if line.startswith(("flags", "Features"))), "")


def _uses_chosen_cccl(library: Library) -> bool:
    return library.follows_cccl and library.source.suffix == ".cu"


@cache
def _load(library: Library, target: str, cccl_tree: Path | None) -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(str(_build_or_recall(library, target)))
    except OSError as error:
        raise FairlapError(
            f"{library.source.name} builds but does not load ({error}). Check that CXX is a C++ "
            "compiler."
        ) from None
    # A forked child has none of OpenMP's threads, and would wait for them forever. Once they have
    # been ended, each side starts its own.
    if end_threads := getattr(loaded, "omp_pause_resource_all", None):
        os.register_at_fork(before=partial(end_threads, _OMP_PAUSE_SOFT))
    return loaded


def build_all(libraries: Iterable[Library]) -> dict[Library, str]:
    """Fills the cache for this machine, with one compiler per core.

    Returns the first error of each library that the user's own CCCL cannot build. Any other
    failure is raised.
    """
    return build_for([(library, library.target()) for library in libraries])


def build_for(jobs: Sequence[tuple[Library, str]]) -> dict[Library, str]:
    """As `build_all`, for each library and its target."""

    def first_error(library: Library, target: str) -> str | None:
        try:
            _build(library, target)
        except BuildError as error:
            if not (own_tree() and _uses_chosen_cccl(library)):
                raise
            return error.first_error
        return None

    for library, target in jobs:
        library.compiler_for(target)  # here, or every thread would examine the toolchain at once
    errors = on_every_core(lambda job: first_error(*job), jobs)
    return {library: error for (library, _), error in errors.items() if error}
