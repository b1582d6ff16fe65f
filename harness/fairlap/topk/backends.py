"""The top-k backends by name, and the default among them."""

import warnings

import torch

from fairlap.common.arguments import refuse_meta
from fairlap.common.paths import KERNELS
from fairlap.jit import Library
from fairlap.jit.dispatch import Backend, choose
from fairlap.launch import Launch, NativeLaunch
from fairlap.topk.call import MAX_WIDTH, Call
from fairlap.topk.cub import CUB_BACKENDS
from fairlap.topk.cub_device import CUB_DEVICE
from fairlap.topk.native import NATIVE
from fairlap.topk.problem import lay_out
from fairlap.topk.torch_topk import TORCH_TOPK
from fairlap.topk.variant import Variant

CPU_LIBRARY = Library(KERNELS / "topk/cpu.cpp")


def _bind_cpu(call: Call) -> Launch:
    entry = CPU_LIBRARY.entry("fairlap_topk_cpu")
    return NativeLaunch(entry, lay_out(call), call.keys.device, keep=call)


BACKENDS: dict[str, Backend[Call, Variant]] = {
    "cpu": Backend(("cpu",), _bind_cpu, (CPU_LIBRARY,)),
    "torch_topk": TORCH_TOPK,
    "native": NATIVE,
    **CUB_BACKENDS,
    "cub_device_topk": CUB_DEVICE,
}


def default_for(call: Call, device: str) -> str:
    if device == "cpu":
        return "cpu"
    variant = Variant.of(call)
    if not NATIVE.why_not(variant):
        return "native"
    if variant.width > MAX_WIDTH:
        return "torch_topk" if CUB_DEVICE.why_not(variant) else "cub_device_topk"
    return "torch_topk" if call.deterministic and not call.transform else "cub_fused"


def bind(call: Call, impl: str | None) -> Launch:
    refuse_meta(call.keys.device)
    if torch.are_deterministic_algorithms_enabled() and not call.deterministic:
        stricter = call.made_deterministic()
        if reason := _backend_for(stricter, impl).why_not(Variant.of(stricter)):
            # The call worked before torch's setting had a meaning here, so it must not raise.
            warnings.warn(f"this top-k is not deterministic: {reason}", stacklevel=5)
        else:
            call = stricter
    backend = _backend_for(call, impl)
    backend.refuse_unsupported(Variant.of(call))
    return backend.bind(call)


def _backend_for(call: Call, impl: str | None) -> Backend[Call, Variant]:
    device = call.keys.device.type
    return choose(BACKENDS, default_for(call, device) if impl is None else impl, device)
