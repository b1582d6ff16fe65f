"""FlashInfer's two transforms as a peer, built from the headers of the user's copy."""

import torch

from fairlap.benchmarks.peers import Peer
from fairlap.binding.backend import Backend, Call, Kernel
from fairlap.common.paths import KERNELS
from fairlap.errors import Skipped
from fairlap.jit import Library
from fairlap.launch import Launch
from fairlap.topk.variant import CUDA_TYPES, Variant

FLASHINFER = Peer(
    "flashinfer",
    "flashinfer-python",
    "0.7.8",
    "data/include/flashinfer/*.*",
    ("FLASHINFER_TOPK_ALGO",),
)
_WORKSPACE_BYTES = 1 << 20
_ONLY_TRANSFORMS = "it writes indices alone, so it is compared on the transforms"


def flashinfer_library(key: torch.dtype) -> Library:
    return Library(
        KERNELS / "peers/flashinfer.cu",
        # The digest makes the cache rebuild when FlashInfer's headers change.
        (f"TOPK_KEY={CUDA_TYPES[key]}", f"FLASHINFER_FILES={FLASHINFER.digest()}"),
        follows_cccl=False,
        flags=("--expt-relaxed-constexpr", "-I", str(FLASHINFER.folder() / "data/include")),
    )


def _bind(call: Call[Variant]) -> Launch:
    """Assumes contiguous tensors, which the harness's are."""
    keys, lengths, starts = (call.arguments[name] for name in ("input", "lengths", "row_starts"))
    if lengths.min() < 0 or (lengths if starts is None else starts + lengths).max() > keys.shape[1]:
        raise Skipped("it does not clamp lengths to the row")
    entry = flashinfer_library(keys.dtype).entry("fairlap_topk_flashinfer", keys.device)
    return Kernel(entry)(call, torch.zeros(_WORKSPACE_BYTES, dtype=torch.uint8, device=keys.device))


FLASHINFER_BACKEND = Backend[Variant](
    ("cuda",),
    lambda variant: _bind,
    variant_library=lambda variant: flashinfer_library(variant.key),
    why_not=lambda variant: None if variant.transform else _ONLY_TRANSFORMS,
)
