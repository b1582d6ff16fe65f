"""Our kernels may start before the one ahead of them has ended, and must then touch nothing."""

import re
from pathlib import Path

import pytest
import torch

from fairlap.common.paths import KERNELS
from fairlap.jit import Library
from fairlap.jit.cache import build
from fairlap.jit.toolchain import cuda_compiler
from fairlap.measure.machine_code import listings_of
from fairlap.topk.native import native_library
from fairlap.topk.variant import Variant
from kernel_calls import every_kernel

OVERLAP = Library(Path(__file__).with_name("overlap.cu"))


def run_after_a_late_copy(launch, tensors, is_captured):
    """Once for each tensor. That holds zeros until the copy, which lets `launch` start early."""
    originals = [tensor.clone() for tensor in tensors]
    for late, contents in zip(tensors, originals, strict=True):
        copy = OVERLAP.bind("copy_late", late, contents, late.nbytes)

        def both(copy=copy):
            copy()
            launch()

        both()  # loading a kernel would wait for the copy
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            both()
        for tensor, original in zip(tensors, originals, strict=True):
            tensor.copy_(original)
        late.zero_()
        (graph.replay if is_captured else both)()
        yield


@pytest.mark.gpu
@pytest.mark.sm90
def test_a_kernel_that_does_not_wait_is_caught():
    memory, seen = torch.ones(2, 64, device="cuda")
    hasty = OVERLAP.bind("copy_without_waiting", seen, memory, memory.nbytes)
    for _ in run_after_a_late_copy(hasty, [memory], is_captured=True):
        assert memory.all() and not seen.any()


@pytest.mark.gpu
@pytest.mark.sm90
@every_kernel
@pytest.mark.parametrize("is_captured", [False, True])
def test_each_tensor_may_be_written_late(make_call, is_captured):
    call = make_call()
    for _ in run_after_a_late_copy(call.launch, call.tensors, is_captured):
        call.check()


def before_the_wait(sass):
    """The instructions of one kernel that any path from its start reaches without waiting."""
    code = {int(at, 16): text for at, text in re.findall(r"/\*(\w{4,})\*/ +(.*?) *;", sass)}
    reached, pending = {}, [0]
    while pending:
        if (at := pending.pop()) not in reached and code[at] != "ACQBULK":
            reached[at] = code[at]
            pending += [int(target, 16) for target in re.findall(r"BRA.* (0x\w+)$", code[at])]
            pending += [at + 16] * (not re.fullmatch(r"EXIT|BRA 0x\w+", code[at]))
    return reached.values()


def early_accesses(library):
    """For each kernel. An exit counts too, and so does a jump that cannot be followed."""
    built = build(library.source, cuda_compiler("sm_90"), library.defines)
    forbidden = re.compile(r"\b(LDG|LD\b|STG|ST\b|ATOM|RED|CCTL|EXIT|BRX|JM[PX]|CALL)")
    return [
        list(filter(forbidden.search, before_the_wait(sass)))
        for sass in listings_of(built).values()
    ]


@pytest.mark.slow
def test_machine_code_that_does_not_wait_is_caught():
    (accesses,) = early_accesses(OVERLAP)
    assert re.search(r"\b(LD|ST)G?\b", " ".join(accesses))


@pytest.mark.slow
@pytest.mark.parametrize(
    "library",
    [
        native_library(Variant(key=torch.float32)),
        native_library(Variant(key=torch.bfloat16, transform=True, indices=False)),
        Library(KERNELS / "ngram/gpu_fused.cu"),
        Library(KERNELS / "ngram/gpu_lookup.cu"),
    ],
    ids=lambda library: library.source.stem,
)
def test_the_compiler_moves_no_access_ahead_of_the_wait(library):
    """It may move a read-only load anywhere, which a test on the GPU would see only by luck."""
    kernels = early_accesses(library)
    assert kernels and not any(kernels)
