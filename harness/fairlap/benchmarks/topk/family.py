"""The top-k family, as the harness sees it."""

from functools import partial
from typing import Any

from fairlap.benchmarks.topk import torch_peer, transforms, workloads
from fairlap.benchmarks.topk.axes import Axes
from fairlap.benchmarks.topk.calls import call_of, op_and_arguments, variant_of
from fairlap.benchmarks.topk.engines import deepselect, flashinfer, gvr, sglang, vllm_topk
from fairlap.benchmarks.topk.policy import policy_file
from fairlap.benchmarks.topk.scores import read_scores
from fairlap.benchmarks.topk.trials import edge_cases, random_case
from fairlap.benchmarks.topk.tuned import TUNED
from fairlap.benchmarks.topk.workloads import (
    FULL_ROWS,
    STATIC_BOUNDS,
    cases_for_files,
    footprint,
    generate,
    output_names,
)
from fairlap.binding.backend import Backend
from fairlap.errors import Skipped
from fairlap.family import DataKind, Family, Implementation, Inputs
from fairlap.floors import EMPTY_LAUNCH, READ_FLOOR
from fairlap.jit import Library
from fairlap.launch import Allocating, Launch
from fairlap.results.records import CUB, TUNED_CUB
from fairlap.topk.backends import BACKENDS, OP_LIBRARY
from fairlap.topk.cub import CUB_BACKENDS, cub_pads
from fairlap.topk.variant import Variant

FEATURES = (*transforms.FEATURES, *workloads.FEATURES)


def _public_call(impl: str, inputs: Inputs) -> Launch:
    """As a user would write it: with new outputs, and without the arguments that change nothing."""
    if STATIC_BOUNDS in inputs.known and impl in CUB_BACKENDS:
        raise Skipped("the ops compile CUB with dynamic bounds")
    op, arguments = op_and_arguments(inputs)
    if FULL_ROWS in inputs.known:
        del arguments["lengths"], arguments["padding"]
    return Allocating(partial(op, **arguments, impl=impl), *output_names(inputs))


def _implementation(
    name: str,
    summary: str,
    backend: Backend[Variant] | None = None,
    *,
    padded: bool = True,
    host_lengths: bool = False,
    **traits: Any,
) -> Implementation:
    """With `host_lengths`, it takes only full rows, and is not given their lengths."""
    chosen = backend or BACKENDS[name]

    def prepare(inputs: Inputs) -> Launch:
        changes: dict[str, Any] = {} if padded else {"padding": None}
        if host_lengths:
            if FULL_ROWS not in inputs.known:
                raise Skipped("it is timed only on a full row of at least k keys")
            changes["lengths"] = None
        call = call_of(inputs, **changes)
        if reason := chosen.why_not(call.variant):
            raise Skipped(reason)
        return chosen.bind(call)

    def libraries(axes: Axes) -> list[Library]:
        if axes.width is None:  # the case lacks its scores file, and will be skipped
            return list(chosen.libraries)
        return [OP_LIBRARY, *chosen.libraries_for(variant_of(axes, padded))]

    def call_libraries(axes: Axes) -> list[Library]:
        """On full rows the public call has no padding, which to CUB is another build."""
        may_be_full = axes.has_full_rows or (axes.scores and axes.width)
        is_other = padded and may_be_full and axes.bounds != "static"
        return chosen.libraries_for(variant_of(axes, bool(axes.transform))) if is_other else []

    return Implementation(
        name=name,
        summary=summary,
        prepare=prepare,
        call=partial(_public_call, name) if padded else None,
        device=chosen.device,
        libraries=libraries,
        call_libraries=call_libraries,
        features=FEATURES,
        group=CUB if name.startswith("cub") else "",
        **traits,
    )


def tuned_cub(backend: Backend[Variant]) -> Implementation:
    return _implementation(
        TUNED_CUB,
        "Stock CUB under the policy of --policy. It leaves the tails unwritten.",
        backend,
        padded=False,
        reference=True,
        runs_if=lambda: bool(policy_file()),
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
        *("cub_device_topk", "flashinfer", "cub_fused"),
        *("vllm_topk", "deepselect", "sglang_route", "gvr", "sglang"),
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
        *(flashinfer.RADIX, sglang.SGLANG_TOPK, gvr.GVR_TOPK, deepselect.DEEPSELECT),
        *(vllm_topk.VLLM_TOPK, sglang.SGLANG_ROUTE),
        _implementation(
            "cub_device_topk",
            "cub::DeviceTopK, which spreads one row over the whole GPU in several launches.",
            host_lengths=True,
            on_request=True,
        ),
        _implementation(
            "plain_radix",
            "A radix select with no tricks, which reads a row once for each byte of a key, and "
            "once more.",
            on_request=True,
        ),
        _implementation(
            "cub_unpadded",
            "Stock CUB, which leaves the tails unwritten.",
            padded=False,
            reference=True,
        ),
        tuned_cub(TUNED),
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
