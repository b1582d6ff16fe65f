"""The built-in families. Nothing else in the core names one."""

from typing import Any

from fairlap.benchmarks.ngram.family import NGRAM
from fairlap.benchmarks.topk.family import TOPK
from fairlap.family import Family, Implementation

FAMILIES: dict[str, Family[Any]] = {family.name: family for family in (NGRAM, TOPK)}


def is_built_in(implementation: Implementation) -> bool:
    return any(implementation in family.implementations for family in FAMILIES.values())
