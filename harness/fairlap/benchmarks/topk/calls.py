"""Turns a case into a call of a top-k op: from its axes before the run, and from its inputs."""

from dataclasses import replace
from typing import Any

import torch

from fairlap.benchmarks.topk.axes import Axes
from fairlap.benchmarks.topk.workloads import STATIC_BOUNDS, output_names
from fairlap.binding.backend import Call
from fairlap.family import Inputs
from fairlap.topk import (
    batched_topk,
    batched_topk_keys,
    top_k_page_table_transform,
    top_k_ragged_transform,
)
from fairlap.topk.variant import Variant


def op_and_arguments(inputs: Inputs) -> tuple[Any, dict[str, Any]]:
    """All but `out`."""
    arguments = {name: one for name, one in inputs.items() if name not in output_names(inputs)}
    if transform := arguments.pop("transform", None):
        op = top_k_ragged_transform if transform == "ragged" else top_k_page_table_transform
        arguments["input"] = arguments.pop("keys")
        return op, {"lengths": None} | arguments
    if "values_out" in inputs:
        return batched_topk, arguments
    del arguments["tie_break"]
    return batched_topk_keys, arguments


def call_of(inputs: Inputs, **changes: Any) -> Call[Variant]:
    op, arguments = op_and_arguments(inputs)
    out = [inputs[name] for name in output_names(inputs)]
    arguments |= {name: one for name, one in changes.items() if name in arguments}
    # With an impl, the op reports all of the variant. Only the sizes are rounded.
    call = op.describe(**arguments, out=out if len(out) > 1 else out[0], impl="native")
    sizes = {"width": inputs["keys"].shape[1], "k": inputs["k"]}
    variant = replace(call.variant, **sizes, static_bounds=STATIC_BOUNDS in inputs.known)
    return replace(call, variant=variant)  # type: ignore[no-any-return]


def variant_of(axes: Axes, padded: bool) -> Variant:
    return Variant(
        key=getattr(torch, axes.dtype),
        value_bytes=0 if axes.keys_only else 4,
        indices=axes.transform != "page_table",
        transform=axes.transform is not None,
        width=axes.width or 0,
        k=axes.k,
        largest=axes.largest,
        sorted=axes.sorted,
        tie_break=axes.tie_break,
        padded=padded,
        has_int64=axes.lengths_dtype == "int64",
        derives_lengths=bool(axes.row_ends or max(axes.next_n or 1, axes.compress_ratio or 1) > 1),
        has_starts=axes.start is not None,
        has_raw_indices=bool(axes.raw_indices),
        is_one_array=axes.rows == 1 and axes.has_full_rows,
        static_bounds=axes.bounds == "static",
    )
