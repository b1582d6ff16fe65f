"""The backends that are built on cub::DeviceBatchedTopK. They differ in how they pad."""

from dataclasses import dataclass

from fairlap.binding.backend import Backend, Kernel
from fairlap.common.paths import KERNELS
from fairlap.jit import Library
from fairlap.jit.cccl import chosen_cccl, own_tree
from fairlap.topk.variant import Variant

_HEADER = "cub/device/device_batched_topk.cuh"


def cub_pads() -> bool:
    """Whether the chosen CCCL has an OutputPadding of its own."""
    return chosen_cccl().mentions(_HEADER, "OutputPadding")


def _cub_sorts() -> bool:
    """A CCCL from before sorted output says so in a static_assert."""
    refusal = "only implements cuda::execution::output_ordering::unsorted"
    return not (own_tree() and chosen_cccl().mentions(_HEADER, refusal))


@dataclass(frozen=True)
class _Kernel:
    name: str  # its entry point is fairlap_topk_<name>
    source: str  # in kernels/


_UNPADDED = _Kernel("cub_unpadded", "baselines/cub_stock.cu")
_PREFILL = _Kernel("cub_prefill", "baselines/cub_prefill.cu")


@dataclass(frozen=True)
class _Padding:
    """One way to pad CUB's output."""

    kernel: _Kernel
    transform: _Kernel | None = None
    needs_upstream_padding: bool = False
    pads: bool = True

    def why_not(self, variant: Variant) -> str | None:
        if variant.transform and not self.transform:
            return f"{self.kernel.name} has no transforms"
        is_asked_to_pad = variant.padded and not variant.has_default_pads
        if is_asked_to_pad and not self.pads:
            return f"{self.kernel.name} does not pad; remove padding, or choose another impl"
        if reason := variant.why_not_cub(variant.target_capability()):
            return reason
        if variant.sorted and not _cub_sorts():
            return "this CCCL's DeviceBatchedTopK has no sorted output"
        if is_asked_to_pad and self.needs_upstream_padding and not cub_pads():
            return "this CCCL has no OutputPadding of its own; give one with --cccl"
        return None

    def library(self, variant: Variant) -> Library:
        defines = variant.defines(variant.target_capability())
        return Library(KERNELS / self._kernel_for(variant).source, defines)

    def binder(self, variant: Variant) -> Kernel:
        name = f"fairlap_topk_{self._kernel_for(variant).name}"
        return Kernel(self.library(variant).entry(name, variant.device), uses_scratch=True)

    def _kernel_for(self, variant: Variant) -> _Kernel:
        if variant.transform and self.transform:
            return self.transform
        if variant.has_default_pads and (self.needs_upstream_padding or not self.pads):
            return _PREFILL
        return _UNPADDED if self.pads and not variant.padded else self.kernel


CUB_BACKENDS: dict[str, Backend[Variant]] = {
    way.kernel.name: Backend(
        ("cuda",), way.binder, variant_library=way.library, why_not=way.why_not
    )
    for way in (
        _Padding(
            _Kernel("cub_fused", "topk/cub_fused.cu"),
            transform=_Kernel("cub_transform", "topk/cub_transform.cu"),
        ),
        _Padding(_Kernel("cub_tail_kernel", "baselines/cub_tail_kernel.cu")),
        _Padding(_PREFILL),
        _Padding(_UNPADDED, pads=False),
        _Padding(_Kernel("cub_no_property", "topk/cub_no_property.cu"), pads=False),
        _Padding(_Kernel("cub_upstream", "baselines/cub_upstream.cu"), needs_upstream_padding=True),
    )
}
