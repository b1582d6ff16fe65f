"""A tiny workload for each public op, borrowed from its own family, and the call to make on it."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, Literal, get_args

import torch
from msgspec import Struct
from msgspec.structs import fields

from fairlap.benchmarks.ngram import workloads as ngram
from fairlap.benchmarks.ngram.axes import Axes as NgramAxes
from fairlap.benchmarks.topk import workloads as topk
from fairlap.benchmarks.topk.axes import Axes as TopkAxes
from fairlap.benchmarks.topk.axes import TransformName
from fairlap.family import Data, Inputs, Tensors, Trial, Workload, equal_to
from fairlap.ngram.ops import OPS

ROWS, WIDTH, K = 2, 64, 8
TRANSFORMS: dict[str, TransformName] = {
    "top_k_ragged_transform": "ragged",
    "top_k_page_table_transform": "page_table",
}
NGRAM_OPS = ("prompt_lookup", "ngram_match", "ngram_match_split", "hybrid_mtp_ngram")


class Axes(Struct, kw_only=True, frozen=True):
    function: Literal[
        "batched_topk",
        "batched_topk_keys",
        "top_k_ragged_transform",
        "top_k_page_table_transform",
        "topk",
        "prompt_lookup",
        "ngram_match",
        "ngram_match_split",
        "hybrid_mtp_ngram",
    ]
    # "padded" adds `lengths` and `padding`. "out" adds `out`, and those two if the op has them.
    arguments: Literal["required", "padded", "out"] = "required"

    def __post_init__(self) -> None:
        pads = self.function.startswith("batched_topk")
        has_out = pads or self.function in (*TRANSFORMS, "prompt_lookup")
        if not {"required": True, "padded": pads, "out": has_out}[self.arguments]:
            raise ValueError(f'{self.function} has no such arguments. Use arguments = "required"')


def own_axes(axes: Axes) -> Any:
    """Of the op's own family."""
    if axes.function in NGRAM_OPS:
        op: Any = axes.function
        return NgramAxes(op=op, batch=ROWS, seq_len=WIDTH, hit="low_input", drafts=K)
    lengths: Any = None if axes.arguments == "required" else "ragged"
    return TopkAxes(
        rows=ROWS, width=WIDTH, k=K, lengths=lengths, transform=TRANSFORMS.get(axes.function)
    )


def generate(axes: Axes, seed: int, data: Data) -> Workload:
    family = ngram if axes.function in NGRAM_OPS else topk
    return _for_call(axes, family.generate(own_axes(axes), seed, data))


def edge_cases() -> dict[str, Trial]:
    """Every call that the axes allow."""
    trials = {}
    for values in product(*(get_args(field.type) for field in fields(Axes))):
        with suppress(ValueError):
            axes = Axes(function=values[0], arguments=values[1])
            trials["-".join(values)] = Trial(partial(generate, axes, 0, {}), axes=axes)
    return trials


def _for_call(axes: Axes, workload: Workload) -> Workload:
    changed = workload.changed
    assert changed
    return replace(
        _keys_alone(workload) if axes.function == "batched_topk_keys" else workload,
        params={**workload.params, "op": axes.function, "arguments": axes.arguments},
        changed=lambda: _for_call(axes, changed()),
    )


def _keys_alone(workload: Workload) -> Workload:
    assert workload.expected
    is_right = equal_to({"keys_out": workload.expected()["keys_out"]})

    def check(outputs: Tensors) -> str | None:
        return is_right({"keys_out": torch.sort(outputs["keys_out"], descending=True).values})

    outputs = {"keys_out": workload.outputs["keys_out"]}
    return replace(workload, outputs=outputs, check=check, expected=None)


def call_of(inputs: Inputs) -> tuple[list[Any], dict[str, Any], list[str]]:
    """The op's positional arguments, its keywords, and the outputs that it returns."""
    op, keywords = inputs["op"], {}
    outputs = [name for name in ("keys_out", "values_out", "drafts", "counts") if name in inputs]
    if op == "prompt_lookup":
        names = ["tokens", "lengths"]
        keywords = {name: inputs[name] for name in ("min_n", "max_n", "k")}
    elif op in NGRAM_OPS:
        names = OPS[op].parameter_names[:-2]  # without threshold and impl
        keywords = {"threshold": inputs["threshold"]}
    elif op in TRANSFORMS:
        given = "keys", "offsets", "src_page_table", "lengths", "k", "row_to_batch"
        names = [name for name in given if name in inputs]
    elif op == "topk":
        names, keywords = ["keys", "k"], {"sorted": False}
    else:
        names = ["keys", "k"]
        if inputs["arguments"] != "required":
            padding = inputs["padding"]
            padding = padding if "values_out" in inputs else replace(padding, value=None)
            keywords = {"lengths": inputs["lengths"], "padding": padding}
    if inputs["arguments"] == "out":
        out = tuple(inputs[name] for name in outputs)
        keywords["out"], outputs = out if len(out) > 1 else out[0], []
    return [inputs[name] for name in names], keywords, outputs
