"""The n-gram family, as the harness sees it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fairlap.benchmarks.ngram import vllm
from fairlap.benchmarks.ngram.axes import Axes
from fairlap.benchmarks.ngram.trace import read_trace
from fairlap.benchmarks.ngram.trials import edge_cases, random_case
from fairlap.benchmarks.ngram.workloads import FEATURES, footprint, generate
from fairlap.benchmarks.peers import Peer
from fairlap.errors import Skipped
from fairlap.family import DataKind, Family, Implementation, Inputs
from fairlap.floors import EMPTY_LAUNCH, READ_FLOOR
from fairlap.jit import Library
from fairlap.launch import Allocating, Launch
from fairlap.ngram.backends import BACKENDS, COPY_ONLY, LOOKUP_BACKENDS, OP_LIBRARY, NgramBackend
from fairlap.ngram.corpus import CorpusStorage
from fairlap.ngram.ops import OPS, prompt_lookup


def op_and_arguments(inputs: Inputs) -> tuple[Any, dict[str, Any]]:
    """All but `out`."""
    arguments = {key: one for key, one in inputs.items() if key not in ("op", "drafts", "counts")}
    if "corpus" in arguments:
        arguments["corpus"] = CorpusStorage(arguments["corpus"])
    return OPS.get(inputs["op"], prompt_lookup), arguments


def _public_call(impl: str, inputs: Inputs) -> Launch:
    op, arguments = op_and_arguments(inputs)
    call = partial(op, **arguments, impl=impl)
    if op is not prompt_lookup:
        return call
    if inputs["drafts"].dtype != inputs["tokens"].dtype:
        return partial(call, out=(inputs["drafts"], inputs["counts"]))
    return Allocating(call, "drafts", "counts")


def _implementation(
    name: str,
    summary: str,
    backend: NgramBackend | None = None,
    *,
    timed_from_python: bool = False,
    **traits: Any,
) -> Implementation:
    chosen, for_lookup = backend or BACKENDS[name], LOOKUP_BACKENDS.get(name)

    def prepare(inputs: Inputs) -> Launch:
        op, arguments = op_and_arguments(inputs)
        if op is not prompt_lookup:
            return chosen.bind(op.describe(**arguments))
        if not for_lookup:
            raise Skipped("it has only FastDeploy's ops")
        return for_lookup.bind(op.describe(**arguments, out=(inputs["drafts"], inputs["counts"])))

    def libraries(axes: Axes) -> list[Library]:
        used = for_lookup if axes.op == "prompt_lookup" else chosen
        return [OP_LIBRARY, *used.libraries] if used else []

    return Implementation(
        name=name,
        summary=summary,
        prepare=prepare,
        call=partial(_public_call, name) if timed_from_python else None,
        device=chosen.device,
        libraries=libraries,
        features=FEATURES,
        **traits,
    )


def _from_vllm(
    name: str, summary: str, prepare: Callable[[Inputs], Launch], peer: Peer, *features: str
) -> Implementation:
    return Implementation(
        name=name,
        summary=summary,
        prepare=prepare,
        call=prepare,  # it has only its public call
        device="cuda",
        features=(*vllm.FEATURES, *features),
        peer=True,
        on_request=True,
        version=peer.version,
    )


NGRAM = Family(
    name="ngram",
    summary="N-gram drafting for speculative decoding: FastDeploy's ops, and prompt lookup.",
    axes=Axes,
    generate=generate,
    footprint=footprint,
    data_kinds={"trace": DataKind[Axes](read_trace, lambda axes: axes.source == "trace")},
    edge_cases=edge_cases,
    random_case=random_case,
    units={
        "batch": "rows",
        "seq_len": "tokens",
        "generated": "tokens",
        "threshold": "tokens",
        "short_len": "tokens",
        "corpus": "tokens",
    },
    baselines=(
        *("cpu_serial", "cpu_tuned", "cpu_roundtrip", "cpu_roundtrip_pinned"),
        *("gpu_two_phase", "vllm_suffix", "vllm"),
    ),
    implementations=(
        _implementation(
            "gpu_fused",
            "One launch and one scan for all n, rows split across blocks.",
            timed_from_python=True,
        ),
        _implementation(
            "gpu_two_phase",
            "The RFC's design: one block per row, then a budget kernel.",
            timed_from_python=True,
        ),
        _implementation(
            "gpu_two_phase_generic", "gpu_two_phase without specialisation.", on_request=True
        ),
        _implementation(
            "gpu_two_phase_no_exit", "gpu_two_phase without early exit.", on_request=True
        ),
        _implementation("gpu_two_phase_plain", "gpu_two_phase with neither.", on_request=True),
        _implementation("cpu_serial", "The production algorithm: one thread, one scan per n."),
        _implementation(
            "cpu_tuned", "One scan, SIMD, and threads where they pay.", timed_from_python=True
        ),
        _implementation(
            "cpu_roundtrip",
            "Copy to new pageable host memory, cpu_serial, copy back.",
            covers="both",
        ),
        _implementation(
            "cpu_roundtrip_pinned", "The same through a reused pinned buffer.", covers="both"
        ),
        _from_vllm(
            "vllm",
            "vLLM's n-gram drafter: two Triton kernels, which do not count their drafts.",
            vllm.prepare_ngram,
            vllm.VLLM,
        ),
        _from_vllm(
            "vllm_suffix",
            "vLLM's suffix drafter. It has another rule, a vote among the matches in an index, so "
            "its drafts are verified only to continue a real match. Indexing is not timed.",
            vllm.prepare_suffix,
            vllm.SUFFIX,
            "corpus",
        ),
        _implementation(
            "copy_only",
            "The copies of cpu_roundtrip, with no compute.",
            COPY_ONLY,
            covers="transfers",
            reference=True,
        ),
        READ_FLOOR,
        EMPTY_LAUNCH,
    ),
)
