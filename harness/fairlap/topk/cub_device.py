"""The backend that is built on cub::DeviceTopK, which spreads one long row over the whole GPU."""

from fairlap.common.paths import KERNELS
from fairlap.jit import Library
from fairlap.jit.dispatch import Backend
from fairlap.launch import Launch
from fairlap.topk.call import Call
from fairlap.topk.cub import bind_with_scratch
from fairlap.topk.variant import CUDA_TYPES, Variant


def _library(variant: Variant) -> Library:
    macros = {
        "KEY": CUDA_TYPES[variant.key],
        "VALUE_BYTES": variant.value_bytes,
        "INDICES": int(variant.indices),
        "LARGEST": int(variant.largest),
    }
    defines = tuple(f"TOPK_{name}={value}" for name, value in macros.items())
    return Library(KERNELS / "topk/cub_device.cu", defines)


def _why_not(variant: Variant) -> str | None:
    if variant.transform or variant.sorted or variant.tie_break:
        return "cub::DeviceTopK has no transforms, sorted output or tie-break"
    if not variant.is_one_array:
        return "cub::DeviceTopK takes one row, whose length and k the host knows"
    return None


def _bind(call: Call) -> Launch:
    entry = _library(Variant.of(call)).entry("fairlap_topk_cub_device", call.keys.device)
    return bind_with_scratch(entry, call)


CUB_DEVICE = Backend[Call, Variant](("cuda",), _bind, variant_library=_library, why_not=_why_not)
