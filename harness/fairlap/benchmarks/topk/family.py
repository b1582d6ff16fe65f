"""The top-k family, as the harness sees it."""

from collections.abc import Callable
from typing import Any

import torch

from fairlap.benchmarks.topk.axes import Axes, TransformName
from fairlap.benchmarks.topk.flashinfer import FLASHINFER, FLASHINFER_BACKEND
from fairlap.benchmarks.topk.scores import read_scores
from fairlap.benchmarks.topk.trials import edge_cases, random_case
from fairlap.benchmarks.topk.workloads import cases_for_files, footprint, generate
from fairlap.errors import Skipped
from fairlap.family import DataKind, Family, Implementation, Inputs
from fairlap.floors import EMPTY_LAUNCH, READ_FLOOR
from fairlap.jit import Library
from fairlap.jit.dispatch import Backend
from fairlap.launch import Launch
from fairlap.topk.backends import BACKENDS
from fairlap.topk.call import Call, describe, page_table_call, ragged_call
from fairlap.topk.cub import cub_pads
from fairlap.topk.variant import Variant


def _call(inputs: Inputs, padded: bool) -> Call:
    keys, lengths, k, out = (inputs[name] for name in ("keys", "lengths", "k", "values_out"))
    transform: TransformName | None = inputs.get("transform")
    match transform:
        case "ragged":
            return ragged_call(keys, inputs["offsets"], lengths, k, inputs.get("row_starts"), out)
        case "page_table":
            table, batches = inputs["src_page_table"], inputs.get("row_to_batch")
            return page_table_call(keys, table, lengths, k, batches, inputs.get("row_starts"), out)
        case None:
            return describe(
                keys,
                k,
                lengths,
                values=None,
                largest=inputs["largest"],
                sorted=inputs["sorted"],
                tie_break=inputs["tie_break"],
                padding=inputs["padding"] if padded else None,
                out=(inputs["keys_out"], out),
                keys_only=False,
            )


def _variant(axes: Axes, padded: bool) -> Variant:
    return Variant(
        key=getattr(torch, axes.dtype),
        indices=axes.transform != "page_table",
        transform=axes.transform is not None,
        width=axes.width or 0,
        k=axes.k,
        largest=axes.largest,
        sorted=axes.sorted,
        tie_break=axes.tie_break,
        padded=padded,
    )


def _implementation(
    name: str,
    summary: str,
    backend: Backend[Call, Variant] | None = None,
    *,
    padded: bool = True,
    why_skip: Callable[[Inputs], str | None] = lambda inputs: None,
    **traits: Any,
) -> Implementation:
    """`why_skip` is for input values on which the backend would differ from the oracle."""
    chosen = backend or BACKENDS[name]

    def prepare(inputs: Inputs) -> Launch:
        call = _call(inputs, padded)
        if reason := why_skip(inputs) or chosen.why_not(Variant.of(call)):
            raise Skipped(reason)
        return chosen.bind(call)

    def libraries(axes: Axes) -> list[Library]:
        if axes.width is None:  # the case lacks its scores file, and will be skipped
            return list(chosen.libraries)
        try:
            return chosen.libraries_for(_variant(axes, padded))
        except Skipped:  # a peer that is not installed
            return []

    return Implementation(
        name=name,
        summary=summary,
        prepare=prepare,
        device=chosen.device,
        libraries=libraries,
        **traits,
    )


def _has_nans(inputs: Inputs) -> str | None:
    return "torch.topk orders NaNs differently" if inputs["keys"].isnan().any() else None


TOPK = Family(
    name="topk",
    summary="Batched top-k of keys and indices, with short rows' output padded to a fixed width.",
    axes=Axes,
    generate=generate,
    footprint=footprint,
    data_kinds={"scores": DataKind[Axes](read_scores, lambda axes: axes.scores is not None)},
    expand=cases_for_files,
    units={"width": "keys", "k": "items per row", "padded": "% of output slots"},
    baselines=(
        *("cpu", "torch_topk", "cub_prefill", "cub_tail_kernel", "cub_upstream"),
        *("flashinfer", "cub_fused"),
    ),
    edge_cases=edge_cases,
    random_case=random_case,
    implementations=(
        _implementation(
            "native", "Radix selection in registers, after one filtering read of a long row."
        ),
        _implementation(
            "cub_fused",
            "CUB with OutputPadding, in one launch. This is fairlap's mechanism for the contract "
            "of the CCCL proposal, and not the upstream patch.",
        ),
        _implementation(
            "cub_tail_kernel", "Stock CUB, then a dependent launch that fills only the tails."
        ),
        _implementation(
            "cub_prefill", "One launch that fills both outputs with pads, then stock CUB."
        ),
        _implementation("torch_topk", "Mask, torch.topk, pad.", why_skip=_has_nans, peer=True),
        _implementation(
            "cpu",
            "A threshold filter and quickselect in C++, with rows shared among threads.",
        ),
        _implementation(
            "cub_upstream", "The OutputPadding of a CCCL that has its own.", runs_if=cub_pads
        ),
        _implementation(
            "flashinfer",
            "FlashInfer's own kernels for the two transforms.",
            FLASHINFER_BACKEND,
            peer=True,
            on_request=True,
            version=FLASHINFER.version,
        ),
        _implementation(
            "cub_unpadded",
            "Stock CUB, which leaves the tails unwritten.",
            padded=False,
            reference=True,
        ),
        READ_FLOOR,
        EMPTY_LAUNCH,
    ),
)
