"""The built-in families, and the other projects' code that they are timed against."""

from typing import Any

from fairlap.benchmarks.calls.family import CALLS
from fairlap.benchmarks.ngram.family import NGRAM
from fairlap.benchmarks.ngram.vllm import VLLM
from fairlap.benchmarks.topk.family import TOPK
from fairlap.benchmarks.topk.flashinfer import FLASHINFER
from fairlap.benchmarks.topk.sglang import SGLANG, TVM_FFI
from fairlap.family import Family, Implementation

FAMILIES: dict[str, Family[Any]] = {family.name: family for family in (NGRAM, TOPK, CALLS)}
PEERS = (VLLM, FLASHINFER, SGLANG, TVM_FFI)  # what `fairlap peers` fetches


def is_built_in(implementation: Implementation) -> bool:
    return any(implementation in family.implementations for family in FAMILIES.values())
