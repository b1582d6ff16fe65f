"""FlashInfer's two transforms as a peer, built from the headers of the user's copy."""

import torch

from fairlap.benchmarks.peers import Peer
from fairlap.common.paths import KERNELS
from fairlap.errors import Skipped
from fairlap.jit import Library
from fairlap.jit.dispatch import Backend
from fairlap.launch import Launch, NativeLaunch
from fairlap.topk.call import Call
from fairlap.topk.problem import lay_out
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
        KERNELS / "topk/flashinfer.cu",
        # The digest makes the cache rebuild when FlashInfer's headers change.
        (f"TOPK_KEY={CUDA_TYPES[key]}", f"FLASHINFER_FILES={FLASHINFER.digest()}"),
        follows_cccl=False,
        flags=("--expt-relaxed-constexpr", "-I", str(FLASHINFER.folder() / "data/include")),
    )


def bind_flashinfer(call: Call) -> Launch:
    """Assumes contiguous tensors, which the harness's are."""
    if not call.transform or call.lengths is None:
        raise Skipped(_ONLY_TRANSFORMS)
    keys, problem = call.keys, lay_out(call)
    entry = flashinfer_library(keys.dtype).entry("fairlap_topk_flashinfer", keys.device)
    ends = call.lengths + (0 if call.transform.starts is None else call.transform.starts)
    if call.lengths.min() < 0 or ends.max() > keys.shape[1]:
        raise Skipped("it does not clamp lengths to the row")
    workspace = torch.zeros(_WORKSPACE_BYTES, dtype=torch.uint8, device=keys.device)
    problem.scratch = workspace.data_ptr()
    return NativeLaunch(entry, problem, keys.device, keep=call, scratch=workspace)


FLASHINFER_BACKEND = Backend[Call, Variant](
    ("cuda",),
    bind_flashinfer,
    variant_library=lambda variant: flashinfer_library(variant.key),
    why_not=lambda variant: None if variant.transform else _ONLY_TRANSFORMS,
)
