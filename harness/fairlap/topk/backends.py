"""The top-k backends by name, and the default among them."""

import warnings
from dataclasses import replace

from fairlap.binding.backend import Backend, Binder, Kernel, choose
from fairlap.common.paths import KERNELS
from fairlap.jit import Library
from fairlap.topk.cub import CUB_BACKENDS
from fairlap.topk.cub_device import CUB_DEVICE
from fairlap.topk.limits import MAX_WIDTH
from fairlap.topk.native import NATIVE
from fairlap.topk.ordered_transform import ORDERED_TRANSFORM
from fairlap.topk.plain_radix import PLAIN_RADIX
from fairlap.topk.torch_topk import TORCH_TOPK
from fairlap.topk.variant import Variant

OP_LIBRARY = Library(KERNELS / "topk/op.cpp", portable=True, binds_python=True)
CPU_LIBRARY = Library(KERNELS / "topk/cpu.cpp")

BACKENDS: dict[str, Backend[Variant]] = {
    "cpu": Backend(
        ("cpu",), lambda _: Kernel(CPU_LIBRARY.entry("fairlap_topk_cpu")), (CPU_LIBRARY,)
    ),
    "torch_topk": TORCH_TOPK,
    "native": NATIVE,
    "plain_radix": PLAIN_RADIX,
    **CUB_BACKENDS,
    "cub_device_topk": CUB_DEVICE,
}


def default_for(variant: Variant) -> str:
    if variant.device.type == "cpu":
        return "cpu"
    if not NATIVE.why_not(variant):
        return "native"
    if variant.width > MAX_WIDTH:
        return "torch_topk" if CUB_DEVICE.why_not(variant) else "cub_device_topk"
    is_cubs = variant.transform or not BACKENDS["cub_fused"].why_not(variant)
    return "cub_fused" if is_cubs else "torch_topk"


def binder_for(variant: Variant, impl: str | None) -> Binder:
    def backend_for(variant: Variant) -> Backend[Variant]:
        name = impl or default_for(variant)
        if impl is None and name == "cub_fused" and variant.deterministic:
            return ORDERED_TRANSFORM
        return choose(BACKENDS, name, variant.device)

    if impl is None and default_for(variant) == "torch_topk":
        # With a tie-break it orders floats by their bits, as the other defaults do.
        variant = replace(variant, tie_break=variant.tie_break or "smaller_index")
    if not variant.is_torch_deterministic or variant.deterministic:
        return backend_for(variant).binder_for(variant)
    stricter = replace(variant, deterministic=True, tie_break=variant.tie_break or "smaller_index")
    if not (reason := backend_for(stricter).why_not(stricter)):
        return backend_for(stricter).binder(stricter)
    # The call worked before torch's setting had a meaning here, so it must not raise.
    warnings.warn(f"this top-k is not deterministic: {reason}", stacklevel=6)
    return backend_for(variant).bind  # not a Kernel, so that the next such call warns too
