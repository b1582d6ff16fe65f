"""The compile-time properties of a top-k call, and what CUB makes of them."""

from dataclasses import dataclass
from typing import Any

import torch

from fairlap.errors import Unsupported
from fairlap.topk.limits import INT32_MAX, MAX_WIDTH, TieBreak

# The static bounds on the width at which CUB changes its tile size or, at 8192, its backend.
WIDTH_BUCKETS = (256, 1024, 2048, 4096, 8191, 8192, 16384, MAX_WIDTH)
_SMALLEST_SORT = 32
_CURRENT_GPU = torch.device("cuda")
# CUB's largest tile of keys or values that fits a block's static shared memory.
_TILE_BYTES = 32 << 10
_CLUSTERS_FROM, _CLUSTERS_FROM_WIDTH = (9, 0), 8192
# In C++17, nvcc 13.0 trips CUB's assertion about backends on every determinism requirement.
_NO_BACKEND_ASSERTION = "CUB_DISABLE_TOPK_UNSUPPORTED_ARCH_ASSERT"
CUDA_TYPES = {
    torch.float32: "float",
    torch.float16: "__half",
    torch.bfloat16: "__nv_bfloat16",
    torch.float64: "double",
    torch.int8: "int8_t",
    torch.int16: "int16_t",
    torch.int32: "int32_t",
    torch.int64: "int64_t",
}


@dataclass(frozen=True, kw_only=True)
class Variant:
    key: torch.dtype
    value_bytes: int = 4  # 0 for keys alone
    indices: bool = True
    transform: bool = False
    width: int = 1
    k: int = 1
    largest: bool = True
    sorted: bool = False
    tie_break: TieBreak | None = None
    deterministic: bool = False
    is_torch_deterministic: bool = False  # by torch's setting, or for a checkpoint
    padded: bool = True
    has_default_pads: bool = False  # the caller gave none, but the outputs are new
    # The bit patterns of NaN that have the sign set, if they rank highest as in torch.
    negative_nans: int = 0
    has_int64: bool = False  # among the per-row tensors
    derives_lengths: bool = False  # from row_ends, next_n or compress_ratio
    has_starts: bool = False
    has_raw_indices: bool = False
    is_one_array: bool = False  # one row, with neither lengths nor k on the device
    static_bounds: bool = False  # CUB is compiled for this very width and k, as in its benchmarks
    device: torch.device = _CURRENT_GPU
    capability: tuple[int, int] | None = None  # in place of a device, to build without a GPU

    @classmethod
    def reported(cls, key: str, **fields: Any) -> "Variant":
        """As op.cpp gives it: with sizes rounded, or left out with all that needs no new build."""
        return cls(key=getattr(torch, key), **fields)

    def target_capability(self) -> tuple[int, int]:
        return self.capability or torch.cuda.get_device_capability(self.device)

    @property
    def block_items(self) -> int:
        """The most items that one block can select from, or sort."""
        return _TILE_BYTES // max(self.key.itemsize, self.value_bytes, 2)  # its widest holds 16,384

    def static_limits(self) -> tuple[int, int]:
        """The bounds on the width and on k that CUB is compiled for."""
        if self.static_bounds:
            return self.width, self.k
        width = next(bucket for bucket in WIDTH_BUCKETS if self.width <= bucket)
        # CUB uses the bound on k only to size its sort, so other calls share one build.
        bounds_sort = self.sorted and self.k <= min(width, self.block_items)
        sort_tile = max(1 << max(self.k - 1, 0).bit_length(), _SMALLEST_SORT)
        return width, sort_tile if bounds_sort else INT32_MAX

    def uses_clusters(self, capability: tuple[int, int]) -> bool:
        """Whether CUB chooses its cluster backend, and not its baseline one."""
        width, _ = self.static_limits()
        is_wide = width >= _CLUSTERS_FROM_WIDTH or width > self.block_items
        return capability >= _CLUSTERS_FROM and (is_wide or bool(self.tie_break))

    def defines(self, capability: tuple[int, int]) -> tuple[str, ...]:
        """The macros of kernels/topk/cub_variant.cuh."""
        if reason := self.why_not_cub(capability):
            raise Unsupported(reason)
        width, k = self.static_limits()
        macros = {
            "KEY": CUDA_TYPES[self.key],
            "VALUE_BYTES": self.value_bytes,
            "INDICES": int(self.indices),
            "MAY_HAVE_INT64": int(self.has_int64),
            "MAY_DERIVE_LENGTHS": int(self.derives_lengths),
            "HAS_STARTS": int(self.has_starts),
            "HAS_RAW_INDICES": int(self.has_raw_indices),
            "LARGEST": int(self.largest),
            "MAX_WIDTH": width,
            "MAX_K": k,
            "CONSTANT_K": int(self.static_bounds),
            "ORDER": "sorted" if self.sorted else "unsorted",
            "DETERMINISM": "gpu_to_gpu" if self.tie_break else "not_guaranteed",
            "TIE_BREAK": f"prefer_{self.tie_break}" if self.tie_break else "unspecified",
        }
        defines = tuple(f"TOPK_{name}={value}" for name, value in macros.items())
        return (*defines, _NO_BACKEND_ASSERTION) if self.tie_break else defines

    def why_not_cub(self, capability: tuple[int, int]) -> str | None:
        if self.width > MAX_WIDTH:
            return f"cub::DeviceBatchedTopK takes rows of up to {MAX_WIDTH:,} keys"
        if self.deterministic:
            return "CUB does not fix the order of its output, so it cannot be deterministic"
        limit = f"{self.block_items:,} items of these dtypes"
        if self.sorted and min(self.k, self.width) > self.block_items:
            return f"CUB sorts at most {limit}; use a smaller k, or sorted=False"
        if capability < _CLUSTERS_FROM:
            needs = "needs SM90 or later, and this GPU is SM{}{}".format(*capability)
            if self.tie_break:
                return f"tie_break {needs}"
            if self.width > self.block_items:
                return f"a row of more than {limit} {needs}"
        return None
