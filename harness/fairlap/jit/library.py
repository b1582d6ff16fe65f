"""A source file with C entry points, built when first used."""

import ctypes
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import torch

from fairlap.errors import FairlapError
from fairlap.jit.cache import build
from fairlap.jit.toolchain import Compiler, cuda_compiler, host_compiler


@dataclass(frozen=True)
class Library:
    """A `.cpp` file for the host compiler, or a `.cu` file for nvcc."""

    source: Path
    defines: tuple[str, ...] = ()  # NAME=value

    def compiler(self, device: torch.device | None = None) -> Compiler:
        """CUDA sources are built for `device`, or for the current one."""
        if self.source.suffix != ".cu":
            return host_compiler()
        major, minor = torch.cuda.get_device_capability(device)
        return cuda_compiler(f"sm_{major}{minor}")

    def load(self, device: torch.device | None = None) -> ctypes.CDLL:
        return _load(self.source, self.compiler(device), self.defines)

    def entry(self, name: str, device: torch.device | None = None) -> Any:
        """The function `const char* name(void* arguments, void* stream)`: null, or an error."""
        function = getattr(self.load(device), name)
        function.argtypes = [ctypes.c_void_p, ctypes.c_void_p]
        function.restype = ctypes.c_char_p
        return function


@cache
def _load(source: Path, compiler: Compiler, defines: tuple[str, ...]) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(build(source, compiler, defines)))
    except OSError as error:
        raise FairlapError(
            f"{source.name} builds but does not load ({error}). Check that CXX is a C++ compiler."
        ) from None


def build_all(libraries: Iterable[Library]) -> None:
    """Fills the cache, one compiler a core."""
    jobs = [(library.source, library.compiler(), library.defines) for library in libraries]
    with ThreadPoolExecutor(len(psutil.Process().cpu_affinity())) as pool:
        list(pool.map(lambda job: build(*job), jobs))
