"""The built-in families. Nothing else in the core names one."""

from typing import Any

from fairlap.family import Family, Implementation
from fairlap.ngram.family import NGRAM
from fairlap.topk.family import TOPK

FAMILIES: dict[str, Family[Any]] = {family.name: family for family in (NGRAM, TOPK)}


def is_built_in(implementation: Implementation) -> bool:
    return any(implementation in family.implementations for family in FAMILIES.values())
