"""cub::DeviceTopK as a peer. It takes one array, whose length the host knows."""

from fairlap.common.paths import KERNELS
from fairlap.jit import Library
from fairlap.jit.dispatch import Backend
from fairlap.launch import Launch
from fairlap.topk.call import Call
from fairlap.topk.cub import bind_with_scratch
from fairlap.topk.variant import CUDA_TYPES, Variant


def _library(variant: Variant) -> Library:
    defines = f"TOPK_KEY={CUDA_TYPES[variant.key]}", f"TOPK_LARGEST={int(variant.largest)}"
    return Library(KERNELS / "topk/cub_device.cu", defines)


def _why_not(variant: Variant) -> str | None:
    if variant.transform or variant.sorted or variant.tie_break:
        return "cub::DeviceTopK has no transforms, sorted output or tie-break"
    return None


def _bind(call: Call) -> Launch:
    """The call has one full row."""
    entry = _library(Variant.of(call)).entry("fairlap_topk_cub_device", call.keys.device)
    return bind_with_scratch(entry, call)


CUB_DEVICE_BACKEND = Backend[Call, Variant](
    ("cuda",), _bind, variant_library=_library, why_not=_why_not
)
