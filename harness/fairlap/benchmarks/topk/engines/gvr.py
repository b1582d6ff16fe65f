"""NVIDIA's GVR top-k, as FlashInfer ships it.

Its own Python picks the kernel and the arguments. The kernel is written in the CuTe DSL, and
gvr_compiler.py builds it ahead of time, so that its launch has no Python and is kept in the cache.
"""

import ctypes
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import torch

from fairlap.benchmarks.peers import Peer
from fairlap.benchmarks.topk.engines.engine import (
    Shape,
    engine_kernel,
    require_decode,
    require_transform,
    zeroed_scratch,
)
from fairlap.benchmarks.topk.engines.flashinfer import FLASHINFER
from fairlap.binding.backend import Call
from fairlap.common.paths import KERNELS
from fairlap.errors import Skipped
from fairlap.family import Inputs
from fairlap.jit import Library
from fairlap.jit.toolchain import Compiler
from fairlap.launch import NativeLaunch
from fairlap.topk.variant import Variant

GVR = replace(FLASHINFER, files="topk_varlen/kernels/gvr2_topk_*.py", settings=())
CUTE_DSL = Peer(
    "nvidia_cutlass_dsl", "nvidia-cutlass-dsl-libs-cu13", "4.9.0", "cu13/lib/*.a", form="tool"
)

_ASSUMED_SMS = 148  # a B200's, which its dispatch is written for
_MAX_ARGUMENTS = 32  # mirrored by kernels/peers/gvr.cu


@dataclass(frozen=True)
class _GvrLibrary(Library):
    request: str = ""  # the call of its device module that compiles the kernel

    def compiler_for(self, target: str) -> Compiler:
        nvcc, script = super().compiler_for(target), Path(__file__).with_name("gvr_compiler.py")
        folders = CUTE_DSL.folder(), GVR.folder() / "topk_varlen/kernels"
        command = sys.executable, "-P", script, *folders, target, self.request, *nvcc.command
        fingerprint = nvcc.fingerprint + self.request + script.read_text(encoding="utf-8")
        return replace(nvcc, command=tuple(map(str, command)), fingerprint=fingerprint)


class _DeviceModule:
    """Stands in for its device module. It notes which kernel is asked for, and its arguments."""

    STATIC_BYTES = 0  # the library adds the real number
    library: Library
    arguments: tuple[Any, ...]

    def __getattr__(self, function: str) -> Callable[..., Callable[..., None]]:
        def compiled(*positional: Any, **keywords: Any) -> Callable[..., None]:
            request = repr((function, positional, keywords))
            defines = (f"PEER_FILES={GVR.digest()}{CUTE_DSL.digest()}",)
            source = KERNELS / "peers/gvr.cu"
            self.library = _GvrLibrary(source, defines, follows_cccl=False, request=request)
            return lambda *arguments: setattr(self, "arguments", arguments)

        return compiled


def _dispatches(variant: Variant) -> Iterator[tuple[Any, _DeviceModule]]:
    """Its host module as it is, and with this GPU's number of SMs where it assumes another."""
    require_transform(variant)
    if variant.key != torch.float32 or variant.k not in (512, 1024, 2048) or variant.width % 4:
        raise Skipped("it takes float32 in aligned rows, and a k of 512, 1,024 or 2,048")
    if variant.target_capability()[0] not in (9, 10):
        raise Skipped("it needs SM90 or SM100")
    file = GVR.folder() / "topk_varlen/kernels/gvr2_topk_host.py"
    own = torch.cuda.get_device_properties(variant.device).multi_processor_count
    for count in dict.fromkeys((_ASSUMED_SMS, min(own, _ASSUMED_SMS))):
        host: Any = ModuleType("fairlap_gvr")
        exec(_compiled_for(file, count), vars(host))
        host._dev_mod = _DeviceModule()
        yield host, host._dev_mod


@cache
def _compiled_for(file: Path, multiprocessors: int) -> CodeType:
    source = re.sub(rf"\b{_ASSUMED_SMS}\b", str(multiprocessors), file.read_text(encoding="utf-8"))
    return compile(source, file, "exec")


def _libraries(shape: Shape) -> Iterator[Library]:
    variant, rows, page_size = shape
    page_bits = None if variant.indices else page_size.bit_length() - 1
    for host, device in _dispatches(variant):
        host._varlen_launcher(rows, variant.width, variant.k, variant.width, 1, 1, True, page_bits)
        yield device.library


def _launches(shape: Shape, call: Call[Variant], inputs: Inputs) -> Iterator[NativeLaunch]:
    require_decode(inputs)
    for host, device in _dispatches(call.variant):
        host.run_varlen(
            *(inputs["keys"], None, inputs["lengths"], inputs["values_out"]),
            top_k=inputs["k"],
            max_seq_len=call.variant.width,
            workspace=zeroed_scratch(host.workspace_bytes(), call),
            page_table=inputs.get("src_page_table"),
            page_size=shape.page_size,
        )
        yield _launch(device.library, device.arguments, call.device)


class _Tensor(ctypes.Structure):
    """The DSL's struct for a matrix. That for a vector is a prefix of it."""

    _fields_ = (("data", ctypes.c_void_p), ("shape", ctypes.c_int32 * 2), ("pitch", ctypes.c_int64))


def _launch(library: Library, arguments: tuple[Any, ...], device: torch.device) -> NativeLaunch:
    values = [
        _Tensor(one.data_ptr(), (len(one), one.shape[-1]), one.shape[-1])
        if isinstance(one, torch.Tensor)
        else ctypes.c_int32(one)
        for one in arguments
    ]
    addresses = (ctypes.c_void_p * _MAX_ARGUMENTS)(*map(ctypes.addressof, values))
    entry = library.entry("fairlap_topk_gvr", device)
    return NativeLaunch(entry, addresses, device, keep=(arguments, values))


GVR_TOPK = engine_kernel(
    "gvr",
    "NVIDIA's top-k as FlashInfer ships it, with no hint from an earlier step. Its dispatch "
    "assumes 148 SMs, so it is also tried with the real number, and the faster counts.",
    GVR,
    _libraries,
    _launches,
    features=("page_size",),
)
