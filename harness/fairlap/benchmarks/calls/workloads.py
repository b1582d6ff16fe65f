"""A tiny workload for each public op, borrowed from its own family, and the call to make on it."""

import inspect
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, Literal, get_args

import torch
from msgspec import Struct
from msgspec.structs import fields

from fairlap import ngram as ngram_ops
from fairlap import topk as topk_ops
from fairlap.benchmarks.ngram import workloads as ngram
from fairlap.benchmarks.ngram.axes import Axes as NgramAxes
from fairlap.benchmarks.topk import workloads as topk
from fairlap.benchmarks.topk.axes import Axes as TopkAxes
from fairlap.benchmarks.topk.axes import TransformName
from fairlap.family import Data, Inputs, Tensors, Trial, Workload, equal_to
from fairlap.ngram.corpus import CorpusStorage

ROWS, WIDTH, K = 2, 64, 8
WIDTHS = 2048  # that a changing shape goes through
TRANSFORMS: dict[str, TransformName] = {
    "top_k_ragged_transform": "ragged",
    "top_k_page_table_transform": "page_table",
}
_FIRST_ARGUMENTS = "keys", "tokens", "input_ids", "token_ids_all"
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
    # "options" adds prompt_lookup's rows, limits and match lengths, and "corpus" a small corpus.
    arguments: Literal["required", "padded", "out", "options", "corpus"] = "required"
    # "changing" gives each call another width than the one before, as in prefill.
    shape: Literal["repeated", "changing"] | None = None

    def __post_init__(self) -> None:
        pads, is_lookup = self.function.startswith("batched_topk"), self.function == "prompt_lookup"
        has = {
            "required": True,
            "padded": pads,
            "out": pads or is_lookup or self.function in TRANSFORMS,
        }
        if not has.get(self.arguments, is_lookup):
            raise ValueError(f'{self.function} has no such arguments. Use arguments = "required"')
        has_lengths = self.arguments != "required" if pads else self.function != "topk"
        if self.shape == "changing" and not has_lengths:
            raise ValueError("without lengths a wider row is more work. Remove shape")


def own_axes(axes: Axes) -> Any:
    """Of the op's own family."""
    if axes.function in NGRAM_OPS:
        op: Any = axes.function
        more: Any = {"options": {"limits": True}, "corpus": {"corpus": WIDTH}}.get(
            axes.arguments, {}
        )
        return NgramAxes(op=op, batch=ROWS, seq_len=WIDTH, hit="low_input", drafts=K, **more)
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
    functions, arguments, _ = (get_args(field.type) for field in fields(Axes))
    shapes: Any = None, "changing"
    for values in product(functions, arguments, shapes):
        with suppress(ValueError):
            axes = Axes(function=values[0], arguments=values[1], shape=values[2])
            trials["-".join(filter(None, values))] = Trial(
                partial(generate, axes, 0, {}), axes=axes
            )
    return trials


def _for_call(axes: Axes, workload: Workload) -> Workload:
    changed = workload.changed
    assert changed
    inputs, shape = dict(workload.inputs), {"shape": axes.shape} if axes.shape else {}
    if axes.shape == "changing":  # past the lengths, so that every width has the same answer
        first = next(name for name in _FIRST_ARGUMENTS if name in inputs)
        inputs[first] = torch.nn.functional.pad(inputs[first], (0, WIDTHS))
    return replace(
        _keys_alone(workload) if axes.function == "batched_topk_keys" else workload,
        inputs=inputs,
        params={**workload.params, "op": axes.function, "arguments": axes.arguments, **shape},
        features=frozenset(),
        changed=lambda: _for_call(axes, changed()),
    )


def _keys_alone(workload: Workload) -> Workload:
    assert workload.expected
    is_right = equal_to({"keys_out": workload.expected()["keys_out"]})

    def check(outputs: Tensors) -> str | None:
        return is_right({"keys_out": torch.sort(outputs["keys_out"], descending=True).values})

    outputs = {"keys_out": workload.outputs["keys_out"]}
    return replace(workload, outputs=outputs, check=check, expected=None, edit=None, digest=None)


def call_of(inputs: Inputs) -> tuple[Any, list[Any], dict[str, Any], list[str]]:
    """The op, its positional arguments, its keywords, and the outputs that it returns."""
    op = getattr(ngram_ops if inputs["op"] in NGRAM_OPS else topk_ops, inputs["op"])
    given = {**inputs, "input": inputs.get("keys")}
    outputs = [name for name in ("keys_out", "values_out", "drafts", "counts") if name in inputs]
    if "padding" in given and "values_out" not in given:
        given["padding"] = replace(given["padding"], value=None)
    if "corpus" in given:
        given["corpus"] = CorpusStorage(given["corpus"])
    optional = ["threshold", "row_to_batch", *ngram.OPTIONS, "out_match_lengths"]
    optional += [] if inputs["arguments"] == "required" else ["lengths", "padding"]
    arguments, keywords = [], {"sorted": False} if op is topk_ops.topk else {}
    for name, parameter in inspect.signature(op).parameters.items():
        is_required = parameter.default is parameter.empty
        if is_required and parameter.kind is not parameter.KEYWORD_ONLY:
            arguments.append(given[name])
        elif is_required or (name in optional and name in given):
            keywords[name] = given[name]
    if inputs["arguments"] == "out":
        out: Any = tuple(inputs[name] for name in outputs)
        keywords["out"], outputs = out if len(out) > 1 else out[0], []
    return op, arguments, keywords, outputs
