"""A backend is one way to run an op. The op's `impl` argument picks it by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from fairlap.errors import Unsupported, unknown
from fairlap.jit.library import Library
from fairlap.launch import DeviceType, Launch

CallT = TypeVar("CallT")  # an op's validated arguments, with their tensors
VariantT = TypeVar("VariantT")  # the dtypes, sizes and options of a call, without its tensors


@dataclass(frozen=True)
class Backend(Generic[CallT, VariantT]):
    devices: tuple[DeviceType, ...]  # where a call's tensors may be
    bind: Callable[[CallT], Launch]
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

    def refuse_unsupported(self, variant: VariantT) -> None:
        if reason := self.why_not(variant):
            raise Unsupported(reason)


def choose(
    backends: Mapping[str, Backend[CallT, VariantT]], impl: object, device: str
) -> Backend[CallT, VariantT]:
    if not isinstance(impl, str) or impl not in backends:
        raise ValueError(unknown("impl", impl, backends))
    backend = backends[impl]
    if device not in backend.devices:
        raise ValueError(f"impl {impl!r} takes {backend.device} tensors, not {device}")
    return backend
