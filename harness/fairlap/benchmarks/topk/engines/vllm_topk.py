"""The top-k kernels of vLLM's sparse-attention indexer.

Its persistent kernel is left out. That one spins on a grid barrier, which can hang a shared GPU,
and vLLM chooses it only where the clusters cannot run.
"""

from collections.abc import Iterator
from dataclasses import replace

import torch

from fairlap.benchmarks.ngram.vllm import VLLM
from fairlap.benchmarks.topk.engines.engine import (
    Shape,
    caller,
    engine_kernel,
    require_decode,
    require_transform,
    zeroed_scratch,
)
from fairlap.binding.backend import Call, Kernel
from fairlap.common.paths import KERNELS
from fairlap.errors import Skipped
from fairlap.family import Inputs
from fairlap.jit import Library
from fairlap.launch import NativeLaunch
from fairlap.topk.variant import CUDA_TYPES, Variant

SOURCES = replace(VLLM, files="../csrc/**/*.*")

_MAX_CLUSTERED_ROWS, _MAX_CLUSTERED_BLOCKS = 64, 264
_WORKSPACE_BYTES, _ROW_ALIGNMENT = 1 << 20, 16


def _kernels(shape: Shape) -> Iterator[tuple[Library, str]]:
    variant, rows, _ = shape
    require_transform(variant)
    is_aligned = variant.width * variant.key.itemsize % _ROW_ALIGNMENT == 0
    if variant.key == torch.float16 or variant.k not in (512, 1024, 2048) or not is_aligned:
        raise Skipped(
            "it takes float32 or bfloat16 in aligned rows, and a k of 512, 1,024 or 2,048"
        )
    if not variant.indices or variant.has_starts or variant.target_capability()[0] not in (9, 10):
        raise Skipped("it has no page table, and is timed on SM90 or SM100, on whole rows")
    sources = SOURCES.folder().parent / "csrc"
    includes = KERNELS / "peers/vllm_stand_ins", sources, sources / "attention/dsa/topk"

    def library(source: str, *defines: str) -> Library:
        return caller(source, SOURCES, includes, defines, ["-std=c++20"])

    defines = f"TOPK_KEY={CUDA_TYPES[variant.key]}", f"TOPK_K={variant.k}"
    if rows <= _MAX_CLUSTERED_ROWS:
        for size in (2, 4, 8, 16):
            if rows * size <= _MAX_CLUSTERED_BLOCKS:
                yield library("vllm_clusters.cu", *defines), f"cluster_{size}"
    for name in ("sampled", "filtered"):
        yield library("vllm_rows.cu", *defines), name
    if variant.key == torch.float32:
        yield library("vllm_prefill.cu"), "prefill"


def _launches(shape: Shape, call: Call[Variant], inputs: Inputs) -> Iterator[NativeLaunch]:
    require_decode(inputs)
    for library, name in _kernels(shape):
        entry = library.entry(f"fairlap_topk_vllm_{name}", call.device)
        yield Kernel(entry)(call, zeroed_scratch(_WORKSPACE_BYTES, call))


VLLM_TOPK = engine_kernel(
    "vllm_topk",
    "The top-k of vLLM's sparse-attention indexer, with whichever kernel is fastest for the case.",
    SOURCES,
    lambda shape: (library for library, _ in _kernels(shape)),
    _launches,
)
