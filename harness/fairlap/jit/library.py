"""A source file with C entry points, built when first used."""

import ctypes
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import torch

from fairlap.errors import FairlapError
from fairlap.jit.cache import BuildError, build
from fairlap.jit.cccl import TESTED_VERSION, chosen_cccl, own_tree
from fairlap.jit.driver import refuse_old_driver
from fairlap.jit.toolchain import Compiler, cuda_compiler, host_compiler
from fairlap.launch import NativeLaunch


@dataclass(frozen=True)
class Library:
    """A `.cpp` file for the host compiler, or a `.cu` file for nvcc."""

    source: Path
    defines: tuple[str, ...] = ()  # NAME=value
    follows_cccl: bool = True  # False for the timers, which must not change with --cccl
    # Extra compiler flags. They may hold paths, so runs do not record them.
    flags: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "source", Path(self.source))

    def compiler(self, device: torch.device | None = None) -> Compiler:
        """CUDA sources are built for `device`, or for the current one."""
        compiler = host_compiler()
        if self.source.suffix == ".cu":
            major, minor = torch.cuda.get_device_capability(device)
            compiler = cuda_compiler(
                f"sm_{major}{minor}", chosen_cccl() if self.follows_cccl else None
            )
        if not self.flags:
            return compiler
        fingerprint = f"{compiler.fingerprint}{self.flags}"
        return replace(compiler, command=(*compiler.command, *self.flags), fingerprint=fingerprint)

    def load(self, device: torch.device | None = None) -> ctypes.CDLL:
        return _load(self, self.compiler(device))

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


# Build once per process. Otherwise a source edited during a run would be measured under the
# hash that the run recorded at its start.
_build_once = cache(build)


def _build(library: Library, compiler: Compiler) -> Path:
    try:
        return _build_once(library.source, compiler, library.defines)
    except BuildError as error:
        if not _uses_chosen_cccl(library) or chosen_cccl().is_tested:
            raise
        untested = (
            f"CCCL {chosen_cccl().version} is untested (fairlap is tested with {TESTED_VERSION})"
        )
        raise BuildError(f"{untested}, and {error}") from None


def _uses_chosen_cccl(library: Library) -> bool:
    return library.follows_cccl and library.source.suffix == ".cu"


@cache
def _load(library: Library, compiler: Compiler) -> ctypes.CDLL:
    source = library.source
    if source.suffix == ".cu":
        refuse_old_driver()
    try:
        return ctypes.CDLL(str(_build(library, compiler)))
    except OSError as error:
        raise FairlapError(
            f"{source.name} builds but does not load ({error}). Check that CXX is a C++ compiler."
        ) from None


def build_all(libraries: Iterable[Library]) -> dict[Library, str]:
    """Fills the cache, with one compiler per core.

    Returns the first error of each library that the user's own CCCL cannot build. Any other
    failure is raised.
    """

    def first_error(library: Library, compiler: Compiler) -> str | None:
        try:
            _build(library, compiler)
        except BuildError as error:
            if not (own_tree() and _uses_chosen_cccl(library)):
                raise
            return error.first_error
        return None

    compilers = {library: library.compiler() for library in libraries}
    with ThreadPoolExecutor(len(psutil.Process().cpu_affinity())) as pool:
        errors = pool.map(first_error, compilers, compilers.values())
        return {library: error for library, error in zip(compilers, errors, strict=True) if error}
