"""The top-k family, as the harness sees it."""

from functools import partial
from typing import Any, Literal

import torch

from fairlap.benchmarks.topk.axes import Axes
from fairlap.benchmarks.topk.flashinfer import FLASHINFER, bind_flashinfer, flashinfer_library
from fairlap.benchmarks.topk.scores import read_scores
from fairlap.benchmarks.topk.trials import edge_cases, random_case
from fairlap.benchmarks.topk.workloads import cases_for_files, footprint, generate
from fairlap.errors import Skipped
from fairlap.family import DataKind, Family, Implementation, Inputs
from fairlap.floors import EMPTY_LAUNCH, READ_FLOOR
from fairlap.jit import Library
from fairlap.launch import Launch
from fairlap.topk.backends import CPU_LIBRARY, bind, cub_library, cub_pads
from fairlap.topk.call import describe, describe_transform
from fairlap.topk.native import native_library
from fairlap.topk.variant import Unsupported, Variant


def _prepare(name: str, inputs: Inputs) -> Launch:
    if name == "torch_topk" and inputs["keys"].isnan().any():
        raise Skipped("torch.topk orders NaNs differently")
    if "transform" in inputs:
        call = describe_transform(inputs | {"input": inputs["keys"], "out": inputs["values_out"]})
    else:
        call = describe(
            **{
                key: inputs[key]
                for key in ("keys", "k", "lengths", "largest", "sorted", "tie_break")
            },
            values=None,
            padding=None if name == "cub_unpadded" else inputs["padding"],
            out=(inputs["keys_out"], inputs["values_out"]),
            keys_only=False,
        )
    try:
        return bind_flashinfer(call) if name == "flashinfer" else bind(call, name)
    except Unsupported as error:
        raise Skipped(str(error)) from None


def _gpu_libraries(name: str, axes: Axes) -> list[Library]:
    """None for a case that will be skipped."""
    if axes.width is None:
        return []
    variant = Variant(
        key=getattr(torch, axes.dtype),
        indices=axes.transform != "page_table",
        transform=axes.transform is not None,
        width=axes.width,
        k=axes.k,
        largest=axes.largest,
        sorted=axes.sorted,
        tie_break=axes.tie_break,
    )
    try:
        if name == "native":
            return [native_library(variant)]
        if name == "flashinfer":
            return [flashinfer_library(variant.key)] if axes.transform else []
        return [cub_library(name, variant)]
    except (Unsupported, Skipped):
        return []


def _implementation(
    name: str, summary: str, device: Literal["cpu", "cuda"] = "cuda", **traits: Any
) -> Implementation:
    return Implementation(
        name=name, summary=summary, prepare=partial(_prepare, name), device=device, **traits
    )


def _compiled(name: str, summary: str, **traits: Any) -> Implementation:
    return _implementation(name, summary, libraries=partial(_gpu_libraries, name), **traits)


TOPK = Family(
    name="topk",
    summary="Batched top-k of keys and indices, with short rows' output padded to a fixed width.",
    axes=Axes,
    generate=generate,
    footprint=footprint,
    data_kinds={"scores": DataKind[Axes](read_scores, lambda axes: axes.scores is not None)},
    expand=cases_for_files,
    units={"width": "keys", "k": "items a row", "padded": "% of output slots"},
    baselines=(
        *("cpu", "torch_topk", "cub_prefill", "cub_tail_kernel", "cub_upstream"),
        *("flashinfer", "cub_fused"),
    ),
    edge_cases=edge_cases,
    random_case=random_case,
    implementations=(
        _compiled(
            "native", "Radix selection in registers, after one filtering read of a long row."
        ),
        _compiled(
            "cub_fused",
            "CUB with OutputPadding, in one launch. This is fairlap's mechanism for the contract "
            "of the CCCL proposal, and not the upstream patch.",
        ),
        _compiled(
            "cub_tail_kernel", "Stock CUB, then a dependent launch that fills only the tails."
        ),
        _compiled("cub_prefill", "One launch that fills both outputs with pads, then stock CUB."),
        _implementation("torch_topk", "Mask, torch.topk, pad.", peer=True),
        _implementation(
            "cpu",
            "A threshold filter and quickselect in C++, with rows shared among threads.",
            "cpu",
            libraries=lambda axes: [CPU_LIBRARY],
        ),
        _compiled(
            "cub_upstream", "The OutputPadding of a CCCL that has its own.", runs_if=cub_pads
        ),
        _compiled(
            "flashinfer",
            "FlashInfer's own kernels for the two transforms.",
            peer=True,
            on_request=True,
            version=FLASHINFER.version,
        ),
        _compiled("cub_unpadded", "Stock CUB, which leaves the tails unwritten.", reference=True),
        READ_FLOOR,
        EMPTY_LAUNCH,
    ),
)
