"""The top-k backends by name, and the default among them."""

from fairlap.common.arguments import refuse_meta
from fairlap.common.paths import KERNELS
from fairlap.jit import Library
from fairlap.jit.dispatch import Backend, choose
from fairlap.launch import Launch, NativeLaunch
from fairlap.topk.call import Call
from fairlap.topk.cub import CUB_BACKENDS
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
}


def default_for(call: Call, device: str) -> str:
    if device == "cpu":
        return "cpu"
    return "cub_fused" if NATIVE.why_not(Variant.of(call)) else "native"


def bind(call: Call, impl: str | None) -> Launch:
    refuse_meta(call.keys.device)
    device = call.keys.device.type
    backend = choose(BACKENDS, default_for(call, device) if impl is None else impl, device)
    backend.refuse_unsupported(Variant.of(call))
    return backend.bind(call)
