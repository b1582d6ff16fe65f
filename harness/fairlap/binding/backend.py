"""A backend is one way to run an op. The op's `impl` argument picks it by name."""

import ctypes
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch

from fairlap.errors import Unsupported
from fairlap.jit import Library
from fairlap.launch import DeviceType, Launch, NativeLaunch

VariantT = TypeVar("VariantT")  # the dtypes, sizes and options of a call, without its tensors

_SCRATCH_DATA, _SCRATCH_BYTES = 0, 1  # the words of a `fairlap::Scratch`


@dataclass(frozen=True)
class Call(Generic[VariantT]):
    """A call that its op has checked."""

    problem: bytes  # a struct of the kernels' own, which begins with its scratch
    arguments: Mapping[str, Any]  # by their names in the schema. `problem` points into them
    variant: VariantT
    device: torch.device


Binder = Callable[[Call[Any]], Launch]


@dataclass(frozen=True)
class Kernel:
    """A binder that is one C entry point, which a plain call can use without binding it."""

    entry: Any
    uses_scratch: bool = False

    def __call__(self, call: Call[Any], scratch: torch.Tensor | None = None) -> NativeLaunch:
        problem = (ctypes.c_uint64 * (len(call.problem) // 8)).from_buffer_copy(call.problem)
        if self.uses_scratch:
            problem[_SCRATCH_BYTES] = 1  # which only asks
            NativeLaunch(self.entry, problem, call.device)()
            # Each launch gets its own, so that streams and graphs can run concurrently.
            if size := problem[_SCRATCH_BYTES]:
                scratch = torch.empty(size, dtype=torch.uint8, device=call.device)
        problem[_SCRATCH_DATA] = 0 if scratch is None else scratch.data_ptr()
        return NativeLaunch(self.entry, problem, call.device, keep=call, scratch=scratch)


@dataclass(frozen=True)
class Backend(Generic[VariantT]):
    devices: tuple[DeviceType, ...]  # where a call's tensors may be
    binder: Callable[[VariantT], Binder]
    libraries: tuple[Library, ...] = ()  # those that every call uses
    variant_library: Callable[[VariantT], Library] | None = None  # compiled for each variant
    why_not: Callable[[VariantT], str | None] = lambda variant: None  # None if it can run it

    @property
    def device(self) -> DeviceType:
        """The device that it is benchmarked on."""
        return "cuda" if "cuda" in self.devices else "cpu"

    def libraries_for(self, variant: VariantT) -> list[Library]:
        """What to build before such a call, or nothing if it cannot run it."""
        if self.why_not(variant):
            return []
        return [*self.libraries, *([self.variant_library(variant)] if self.variant_library else [])]

    def binder_for(self, variant: VariantT) -> Binder:
        if reason := self.why_not(variant):
            raise Unsupported(reason)
        return self.binder(variant)

    def bind(self, call: Call[VariantT]) -> Launch:
        return self.binder_for(call.variant)(call)


def choose(
    backends: Mapping[str, Backend[VariantT]], impl: str, device: torch.device
) -> Backend[VariantT]:
    backend = backends[impl]
    if device.type not in backend.devices:
        raise ValueError(f"impl {impl!r} takes {backend.device} tensors, not {device.type}")
    return backend
