"""The kernels that each implementation of a run is built from."""

import sys
from collections.abc import Collection, Iterable
from typing import Any

from fairlap.common.watchdog import on_every_core
from fairlap.family import Implementation
from fairlap.jit import Library
from fairlap.measure.machine_code import NoDisassembler, kernels_of, sha256_of
from fairlap.results.records import Kernel
from fairlap.run.plan import Plan


class KernelInventory:
    def __init__(self) -> None:
        self._kernels: dict[Library, list[Kernel]] = {}
        self.by_hash: dict[str, list[Kernel]] = {}

    def read(self, plan: Plan, unbuilt: Collection[Library]) -> None:
        """Call it once the plan's libraries are built."""
        uses = [(impl, case.axes) for one, case in plan.cases for impl in plan.runnable(one)]
        libraries = {one for use in uses for one in _libraries(*use)}.difference(unbuilt)
        files = {library: library.file() for library in libraries}
        try:
            found = on_every_core(kernels_of, files.values())
        except NoDisassembler as error:
            print(f"fairlap: this run stores no machine code, because {error}", file=sys.stderr)
            return
        self._kernels = {library: found[file] for library, file in files.items()}
        for use in uses:
            if kernels := self._kernels_of(*use):
                self.by_hash[sha256_of(kernels)] = kernels

    def hashes(self, implementations: Iterable[Implementation], axes: Any) -> dict[str, str]:
        found = {impl.name: self._kernels_of(impl, axes) for impl in implementations}
        return {name: sha256_of(kernels) for name, kernels in found.items() if kernels}

    def _kernels_of(self, impl: Implementation, axes: Any) -> list[Kernel]:
        return [kernel for one in _libraries(impl, axes) for kernel in self._kernels.get(one, ())]


def _libraries(impl: Implementation, axes: Any) -> list[Library]:
    # A peer's library is large, and the run records its version.
    return [] if impl.peer else [one for one in impl.libraries(axes) if one.source.suffix == ".cu"]
