"""The built-in families, and the other projects' code that they are timed against."""

from typing import Any

from fairlap.benchmarks.calls.family import CALLS
from fairlap.benchmarks.ngram import vllm
from fairlap.benchmarks.ngram.family import NGRAM
from fairlap.benchmarks.topk.engines import deepselect, flashinfer, gvr, sglang, vllm_topk
from fairlap.benchmarks.topk.family import TOPK
from fairlap.family import Family, Implementation

FAMILIES: dict[str, Family[Any]] = {family.name: family for family in (NGRAM, TOPK, CALLS)}
# What `fairlap peers` fetches.
PEERS = (
    *(vllm.VLLM, vllm.SUFFIX, vllm_topk.SOURCES),
    *(flashinfer.FLASHINFER, gvr.GVR, deepselect.CUTLASS),
    *(sglang.SGLANG, sglang.TVM_FFI, gvr.CUTE_DSL),
)


def is_built_in(implementation: Implementation) -> bool:
    return any(implementation in family.implementations for family in FAMILIES.values())
