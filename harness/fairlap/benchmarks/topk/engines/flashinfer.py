"""FlashInfer's radix kernels for the two transforms."""

from fairlap.benchmarks.peers import Peer
from fairlap.benchmarks.topk.engines.engine import (
    Shape,
    caller,
    engine_kernel,
    require_transform,
    zeroed_scratch,
)
from fairlap.binding.backend import Call, Kernel
from fairlap.family import Inputs
from fairlap.jit import Library
from fairlap.launch import NativeLaunch
from fairlap.topk.variant import CUDA_TYPES, Variant

FLASHINFER = Peer(
    "flashinfer",
    "flashinfer-python",
    "0.7.8",
    "data/include/flashinfer/*.*",
    ("FLASHINFER_TOPK_ALGO",),
)
_WORKSPACE_BYTES = 1 << 20


def _library(variant: Variant) -> Library:
    require_transform(variant)
    includes = [FLASHINFER.folder() / "data/include"]
    return caller("flashinfer.cu", FLASHINFER, includes, [f"TOPK_KEY={CUDA_TYPES[variant.key]}"])


def _launches(shape: Shape, call: Call[Variant], inputs: Inputs) -> list[NativeLaunch]:
    entry = _library(call.variant).entry("fairlap_topk_flashinfer", call.device)
    return [Kernel(entry)(call, zeroed_scratch(_WORKSPACE_BYTES, call))]


RADIX = engine_kernel(
    "flashinfer",
    "FlashInfer's radix kernels that write indices. Where its dispatch picks CUB, cub_fused "
    "stands for it.",
    FLASHINFER,
    lambda shape: [_library(shape.variant)],
    _launches,
    backend="radix",
)
