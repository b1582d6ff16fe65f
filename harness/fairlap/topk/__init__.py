"""Batched top-k, with its output padded in the same launch. See docs/topk.md."""

from fairlap.topk.drop_in import topk
from fairlap.topk.ops import (
    batched_topk,
    batched_topk_keys,
    top_k_page_table_transform,
    top_k_ragged_transform,
)
from fairlap.topk.padding import OutputPadding

__all__ = [
    "OutputPadding",
    "batched_topk",
    "batched_topk_keys",
    "top_k_page_table_transform",
    "top_k_ragged_transform",
    "topk",
]
