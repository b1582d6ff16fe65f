"""The backends that are built on cub::DeviceBatchedTopK. They differ in how they pad."""

from dataclasses import dataclass
from typing import Any

import torch

from fairlap.common.paths import KERNELS
from fairlap.jit import Library
from fairlap.jit.cccl import chosen_cccl, own_tree
from fairlap.jit.dispatch import Backend
from fairlap.launch import Launch, NativeLaunch
from fairlap.topk.call import Call
from fairlap.topk.problem import lay_out
from fairlap.topk.variant import Variant

_HEADER = "cub/device/device_batched_topk.cuh"


def cub_pads() -> bool:
    """Whether the chosen CCCL has an OutputPadding of its own."""
    return chosen_cccl().mentions(_HEADER, "OutputPadding")


def _cub_sorts() -> bool:
    """A CCCL from before sorted output says so in a static_assert."""
    refusal = "only implements cuda::execution::output_ordering::unsorted"
    return not (own_tree() and chosen_cccl().mentions(_HEADER, refusal))


def bind_with_scratch(entry: Any, call: Call) -> Launch:
    """For an entry point that, as CUB does, only sets `scratch_bytes` when it has no scratch."""
    device, problem = call.keys.device, lay_out(call)
    NativeLaunch(entry, problem, device)()
    # Each call gets its own scratch, so that streams and graphs can run concurrently.
    scratch = torch.empty(max(problem.scratch_bytes, 1), dtype=torch.uint8, device=device)
    problem.scratch = scratch.data_ptr()
    return NativeLaunch(entry, problem, device, keep=call, scratch=scratch)


@dataclass(frozen=True)
class _Kernel:
    name: str  # its entry point is fairlap_topk_<name>
    source: str  # in kernels/topk


_UNPADDED = _Kernel("cub_unpadded", "cub_stock.cu")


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
        if variant.padded and not self.pads:
            return f"{self.kernel.name} does not pad; remove padding, or choose another impl"
        if reason := variant.why_not_cub(variant.target_capability()):
            return reason
        if variant.sorted and not _cub_sorts():
            return "this CCCL's DeviceBatchedTopK has no sorted output"
        if variant.padded and self.needs_upstream_padding and not cub_pads():
            return "this CCCL has no OutputPadding of its own; give one with --cccl"
        return None

    def library(self, variant: Variant) -> Library:
        defines = variant.defines(variant.target_capability())
        return Library(KERNELS / "topk" / self._kernel_for(variant).source, defines)

    def bind(self, call: Call) -> Launch:
        variant = Variant.of(call)
        name = f"fairlap_topk_{self._kernel_for(variant).name}"
        return bind_with_scratch(self.library(variant).entry(name, call.keys.device), call)

    def _kernel_for(self, variant: Variant) -> _Kernel:
        if variant.transform and self.transform:
            return self.transform
        return _UNPADDED if self.pads and not variant.padded else self.kernel


CUB_BACKENDS: dict[str, Backend[Call, Variant]] = {
    way.kernel.name: Backend(("cuda",), way.bind, variant_library=way.library, why_not=way.why_not)
    for way in (
        _Padding(
            _Kernel("cub_fused", "cub_fused.cu"),
            transform=_Kernel("cub_transform", "cub_transform.cu"),
        ),
        _Padding(_Kernel("cub_tail_kernel", "cub_stock.cu")),
        _Padding(_Kernel("cub_prefill", "cub_stock.cu")),
        _Padding(_UNPADDED, pads=False),
        _Padding(_Kernel("cub_no_property", "cub_no_property.cu"), pads=False),
        _Padding(_Kernel("cub_upstream", "cub_upstream.cu"), needs_upstream_padding=True),
    )
}
