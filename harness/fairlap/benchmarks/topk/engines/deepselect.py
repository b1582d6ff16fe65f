"""DeepSeek's DeepSelect, from the copy that SGLang ships."""

from dataclasses import replace
from typing import NamedTuple

import torch

from fairlap.benchmarks.topk.engines.engine import (
    Shape,
    caller,
    engine_kernel,
    require_decode,
    require_transform,
)
from fairlap.benchmarks.topk.engines.flashinfer import FLASHINFER
from fairlap.benchmarks.topk.engines.sglang import SGLANG
from fairlap.benchmarks.topk.transforms import DECODE
from fairlap.binding.backend import Call, Kernel
from fairlap.errors import Skipped
from fairlap.family import Inputs
from fairlap.jit import Library
from fairlap.launch import NativeLaunch
from fairlap.topk.variant import CUDA_TYPES, Variant

CUTLASS = replace(FLASHINFER, files="data/cutlass/include/**/*.*", settings=())

_ROW_ALIGNMENT, _OUTPUT_ALIGNMENT = 128, 32  # bytes
_MIN_CLUSTERED_WIDTH, _MAX_CLUSTERED_K, _MAX_CLUSTERED_BLOCKS = 16_385, 1024, 264
_FLAGS = (
    *("-std=c++20", "--expt-extended-lambda", "-Xptxas=--register-usage-level=10"),
    *("--use_fast_math", "--ftz=false"),  # it counts with subnormal floats
)


class _Tuning(NamedTuple):
    max_k: int
    threads: int = 512
    blocks_per_sm: int = 1
    round_keys: int = 8192
    refill: int = 4096
    stages: int = 3
    cluster: int = 1


# Every tuning that SGLang 1.0.1 chooses among.
_TUNINGS = {
    torch.float32: (_Tuning(512), _Tuning(1024), _Tuning(4096, threads=256, round_keys=4096)),
    torch.bfloat16: (
        *(_Tuning(512, stages=5), _Tuning(512, 256, 2, 4096, stages=4)),
        _Tuning(512, 256, 3, 4096, refill=2048, stages=2),
        *(_Tuning(1024, stages=5), _Tuning(1024, 256, 2, 4096), _Tuning(4096)),
    ),
}
_CLUSTERS = tuple(_Tuning(_MAX_CLUSTERED_K, stages=5, cluster=size) for size in (2, 3, 4, 8, 16))


def _libraries(shape: Shape) -> list[Library]:
    variant, rows, _ = shape
    require_transform(variant)
    fitting = [one for one in _TUNINGS.get(variant.key, ()) if variant.k <= one.max_k]
    row_bytes, output_bytes = variant.width * variant.key.itemsize, 4 * variant.k
    if not fitting or row_bytes % _ROW_ALIGNMENT or output_bytes % _OUTPUT_ALIGNMENT:
        raise Skipped("it takes float32 or bfloat16 in rows of whole 128 bytes, and k up to 4,096")
    if variant.has_starts or variant.target_capability()[0] not in (9, 10):
        raise Skipped("it needs SM90 or SM100, and windows that start at 0")
    tunings = [one for one in fitting if one.max_k == fitting[0].max_k]
    is_clustered = variant.width >= _MIN_CLUSTERED_WIDTH and variant.k <= _MAX_CLUSTERED_K
    if variant.key == torch.bfloat16 and is_clustered:
        tunings += [one for one in _CLUSTERS if rows * one.cluster <= _MAX_CLUSTERED_BLOCKS]

    vendor = SGLANG.folder() / "kernels/jit/csrc/deep_select/vendor"
    includes = (
        vendor,
        vendor / "3rdparty/kerutils/include",
        CUTLASS.folder() / "data/cutlass/include",
    )
    shared = {"key": CUDA_TYPES[variant.key], "paged": int(not variant.indices)}

    def library(tuning: _Tuning) -> Library:
        defines = (
            f"DEEP_{name.upper()}={one}" for name, one in (shared | tuning._asdict()).items()
        )
        return caller("deepselect.cu", SGLANG, includes, defines, _FLAGS)

    return list(map(library, tunings))


def _launches(shape: Shape, call: Call[Variant], inputs: Inputs) -> list[NativeLaunch]:
    if not call.variant.indices:
        require_decode(inputs)
    name = "fairlap_topk_deepselect" + "_with_offsets" * (DECODE not in inputs.known)
    return [Kernel(library.entry(name, call.device))(call) for library in _libraries(shape)]


DEEPSELECT = engine_kernel(
    "deepselect",
    "DeepSeek's DeepSelect as SGLang ships it, with whichever tuning is fastest for the case.",
    SGLANG,
    _libraries,
    _launches,
    features=("page_size",),
)
