"""Binds a validated call to the implementation that `impl` names."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from fairlap.common.paths import KERNELS
from fairlap.errors import unknown
from fairlap.jit import Library
from fairlap.jit.cccl import chosen_cccl
from fairlap.launch import Launch, NativeLaunch
from fairlap.topk.call import Call
from fairlap.topk.native import bind_native, why_not_native
from fairlap.topk.problem import lay_out
from fairlap.topk.torch_topk import bind_torch_topk
from fairlap.topk.variant import Unsupported, Variant

CPU_LIBRARY = Library(KERNELS / "topk/cpu.cpp")
CUB_IMPLS = ("cub_fused", "cub_tail_kernel", "cub_prefill", "cub_unpadded", "cub_upstream")


@dataclass(frozen=True)
class Backend:
    devices: tuple[str, ...]
    bind: Callable[[Call], Launch]


def cub_library(name: str, variant: Variant, device: torch.device | None = None) -> Library:
    if variant.transform and name != "cub_fused":
        raise Unsupported(f"{name} has no transforms")
    defines = variant.defines(torch.cuda.get_device_capability(device))
    if name == "cub_upstream" and not cub_pads():
        raise Unsupported("this CCCL has no OutputPadding of its own; give one with --cccl")
    own_source = name if name in ("cub_fused", "cub_upstream") else "cub_stock"
    stem = "cub_transform" if variant.transform else own_source
    return Library(KERNELS / f"topk/{stem}.cu", defines)


def cub_pads() -> bool:
    return chosen_cccl().mentions("cub/device/device_batched_topk.cuh", "OutputPadding")


def _bind_cpu(call: Call) -> Launch:
    entry = CPU_LIBRARY.entry("fairlap_topk_cpu")
    return NativeLaunch(entry, lay_out(call), call.keys.device, keep=call)


def _bind_cub(name: str, call: Call) -> Launch:
    if not call.pads:
        name = "cub_unpadded"  # with nothing to pad, they are all stock CUB
    elif name == "cub_unpadded" and not call.transform:
        raise Unsupported("cub_unpadded does not pad; remove padding, or choose another impl")
    device, problem = call.keys.device, lay_out(call)
    library = cub_library(name, Variant.of(call), device)
    entry = library.entry(f"fairlap_topk_{'cub_transform' if call.transform else name}", device)
    NativeLaunch(entry, problem, device)()  # with no scratch, it only says how much it needs
    # Each call has its own, which is what makes two streams and graphs safe.
    scratch = torch.empty(max(problem.scratch_bytes, 1), dtype=torch.uint8, device=device)
    problem.scratch = scratch.data_ptr()
    return NativeLaunch(entry, problem, device, keep=call, scratch=scratch)


BACKENDS = {
    "cpu": Backend(("cpu",), _bind_cpu),
    "torch_topk": Backend(("cpu", "cuda"), bind_torch_topk),
    "native": Backend(("cuda",), bind_native),
    **{name: Backend(("cuda",), partial(_bind_cub, name)) for name in CUB_IMPLS},
}


def default_for(call: Call, device: str) -> str:
    if device == "cpu":
        return "cpu"
    return "cub_fused" if why_not_native(Variant.of(call)) else "native"


def bind(call: Call, impl: str | None) -> Launch:
    device = call.keys.device.type
    name = default_for(call, device) if impl is None else impl
    if not isinstance(name, str) or name not in BACKENDS:
        raise ValueError(unknown("impl", name, BACKENDS))
    backend = BACKENDS[name]
    if device not in backend.devices:
        raise ValueError(f"impl {name!r} takes {backend.devices[0]} tensors, not {device}")
    return backend.bind(call)
