"""The top-k family, as the harness sees it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from fairlap.benchmarks.topk import torch_peer, transforms, workloads
from fairlap.benchmarks.topk.axes import Axes
from fairlap.benchmarks.topk.flashinfer import FLASHINFER, FLASHINFER_BACKEND
from fairlap.benchmarks.topk.scores import read_scores
from fairlap.benchmarks.topk.sglang import SGLANG, SGLANG_BACKEND, bind_sglang
from fairlap.benchmarks.topk.transforms import DECODE
from fairlap.benchmarks.topk.trials import edge_cases, random_case
from fairlap.benchmarks.topk.workloads import (
    FULL_ROWS,
    STATIC_BOUNDS,
    cases_for_files,
    footprint,
    generate,
    output_names,
)
from fairlap.binding.backend import Backend, Call
from fairlap.errors import Skipped
from fairlap.family import DataKind, Family, Implementation, Inputs
from fairlap.floors import EMPTY_LAUNCH, READ_FLOOR
from fairlap.jit import Library
from fairlap.launch import Allocating, Launch
from fairlap.topk import (
    batched_topk,
    batched_topk_keys,
    top_k_page_table_transform,
    top_k_ragged_transform,
)
from fairlap.topk.backends import BACKENDS, OP_LIBRARY
from fairlap.topk.cub import CUB_BACKENDS, cub_pads
from fairlap.topk.variant import Variant

FEATURES = (*transforms.FEATURES, *workloads.FEATURES)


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


def _call(inputs: Inputs, **changes: Any) -> Call[Variant]:
    op, arguments = op_and_arguments(inputs)
    out = [inputs[name] for name in output_names(inputs)]
    arguments |= {name: one for name, one in changes.items() if name in arguments}
    # With an impl, the op reports all of the variant. Only the sizes are rounded.
    call = op.describe(**arguments, out=out if len(out) > 1 else out[0], impl="native")
    sizes = {"width": inputs["keys"].shape[1], "k": inputs["k"]}
    variant = replace(call.variant, **sizes, static_bounds=STATIC_BOUNDS in inputs.known)
    return replace(call, variant=variant)  # type: ignore[no-any-return]


def _public_call(impl: str, inputs: Inputs) -> Launch:
    """As a user would write it: with new outputs, and without the arguments that change nothing."""
    if STATIC_BOUNDS in inputs.known and impl in CUB_BACKENDS:
        raise Skipped("the ops compile CUB with dynamic bounds")
    op, arguments = op_and_arguments(inputs)
    if FULL_ROWS in inputs.known:
        del arguments["lengths"], arguments["padding"]
    return Allocating(partial(op, **arguments, impl=impl), *output_names(inputs))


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


def _implementation(
    name: str,
    summary: str,
    own: Backend[Variant] | None = None,
    *,
    padded: bool = True,
    host_lengths: bool = False,
    bind: Callable[[Call[Variant], Inputs], Launch] | None = None,
    **traits: Any,
) -> Implementation:
    """`own` is a backend that the ops do not have, and so has no public call.

    With `host_lengths`, it takes only full rows, and is not given their lengths.
    `bind` takes the place of the backend's own, if that needs what is known about the inputs.
    """
    chosen = own or BACKENDS[name]

    def prepare(inputs: Inputs) -> Launch:
        changes: dict[str, Any] = {} if padded else {"padding": None}
        if host_lengths:
            if FULL_ROWS not in inputs.known:
                raise Skipped("it is timed only on a full row of at least k keys")
            changes["lengths"] = None
        call = _call(inputs, **changes)
        if reason := chosen.why_not(call.variant):
            raise Skipped(reason)
        return bind(call, inputs) if bind else chosen.bind(call)

    def libraries(axes: Axes) -> list[Library]:
        if axes.width is None:  # the case lacks its scores file, and will be skipped
            return list(chosen.libraries)
        try:
            return [OP_LIBRARY, *chosen.libraries_for(variant_of(axes, padded))]
        except Skipped:  # a peer that is not installed
            return []

    def call_libraries(axes: Axes) -> list[Library]:
        """On full rows the public call has no padding, which to CUB is another build."""
        may_be_full = axes.has_full_rows or (axes.scores and axes.width)
        is_other = padded and not own and may_be_full and axes.bounds != "static"
        return chosen.libraries_for(variant_of(axes, bool(axes.transform))) if is_other else []

    return Implementation(
        name=name,
        summary=summary,
        prepare=prepare,
        call=partial(_public_call, name) if padded and not own else None,
        device=chosen.device,
        libraries=libraries,
        call_libraries=call_libraries,
        features=traits.pop("features", () if own else FEATURES),
        **traits,
    )


TOPK = Family(
    name="topk",
    summary="Batched top-k of keys and indices, with short rows' output padded to a fixed width.",
    axes=Axes,
    generate=generate,
    footprint=footprint,
    data_kinds={"scores": DataKind[Axes](read_scores, lambda axes: axes.scores is not None)},
    expand=cases_for_files,
    units={
        "width": "keys",
        "page_size": "tokens",
        "k": "items per row",
        "padded": "% of output slots",
    },
    baselines=(
        *("cpu", "torch_topk", "cub_prefill", "cub_tail_kernel", "cub_upstream"),
        *("cub_device_topk", "flashinfer", "cub_fused", "sglang"),
    ),
    edge_cases=edge_cases,
    random_case=random_case,
    implementations=(
        _implementation(
            "native",
            "Radix selection in registers, after one filtering read of a long row.",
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
        Implementation(
            name="torch_topk",
            summary="A bare torch.topk on full rows. Short rows are masked, and then padded.",
            prepare=torch_peer.prepare,
            call=torch_peer.prepare,  # it has only its public call
            device="cuda",
            features=workloads.FEATURES,
            peer=True,
        ),
        _implementation(
            "cpu",
            "A threshold filter and quickselect in C++, with rows shared among threads.",
        ),
        _implementation(
            "cub_upstream", "The OutputPadding of a CCCL that has its own.", runs_if=cub_pads
        ),
        _implementation(
            "flashinfer",
            "FlashInfer's radix kernels for the two transforms. Where its dispatch picks CUB, "
            "cub_fused stands for it.",
            FLASHINFER_BACKEND,
            peer=True,
            backend="radix",
            on_request=True,
            version=FLASHINFER.version,
        ),
        _implementation(
            "sglang",
            "SGLang's v2 top-k, with whichever of its kernels is fastest for the case. Its plan "
            "step, which an engine runs once for all layers, is not timed.",
            SGLANG_BACKEND,
            bind=lambda call, inputs: bind_sglang(call, is_decode=DECODE in inputs.known),
            features=("page_size",),
            peer=True,
            on_request=True,
            version=SGLANG.version,
        ),
        _implementation(
            "cub_device_topk",
            "cub::DeviceTopK, which spreads one row over the whole GPU in several launches.",
            host_lengths=True,
            on_request=True,
        ),
        _implementation(
            "cub_unpadded",
            "Stock CUB, which leaves the tails unwritten.",
            padded=False,
            reference=True,
        ),
        _implementation(
            "cub_no_property",
            "Our header without OutputPadding, which gives stock CUB's machine code.",
            padded=False,
            reference=True,
            on_request=True,
        ),
        READ_FLOOR,
        EMPTY_LAUNCH,
    ),
)
