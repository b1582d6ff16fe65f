"""The backend that is built on cub::DeviceTopK, which spreads one long row over the whole GPU."""

from fairlap.binding.backend import Backend, Kernel
from fairlap.common.paths import KERNELS
from fairlap.jit import Library
from fairlap.topk.variant import CUDA_TYPES, Variant


def _library(variant: Variant) -> Library:
    macros = {
        "KEY": CUDA_TYPES[variant.key],
        "VALUE_BYTES": variant.value_bytes,
        "INDICES": int(variant.indices),
        "LARGEST": int(variant.largest),
    }
    defines = tuple(f"TOPK_{name}={value}" for name, value in macros.items())
    return Library(KERNELS / "baselines/cub_device.cu", defines)


def _why_not(variant: Variant) -> str | None:
    if variant.transform or variant.sorted or variant.tie_break:
        return "cub::DeviceTopK has no transforms, sorted output or tie-break"
    if not variant.is_one_array:
        return "cub::DeviceTopK takes one row, whose length and k the host knows"
    return None


def _kernel(variant: Variant) -> Kernel:
    entry = _library(variant).entry("fairlap_topk_cub_device", variant.device)
    return Kernel(entry, uses_scratch=True)


CUB_DEVICE = Backend(("cuda",), _kernel, variant_library=_library, why_not=_why_not)
