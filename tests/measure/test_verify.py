"""Deliberately wrong kernels must be caught."""

import ctypes
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

from fairlap.benchmarks.ngram.axes import Axes
from fairlap.benchmarks.ngram.family import op_and_arguments
from fairlap.benchmarks.ngram.workloads import generate
from fairlap.errors import WrongResult
from fairlap.family import Implementation
from fairlap.jit import Library
from fairlap.launch import NativeLaunch
from fairlap.measure.verify import Originals, Subject

pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def verify(prepare, device, **traits):
    workload = generate(Axes(batch=3, seq_len=100, hit="low_input", threshold=23), 0, {})
    impl = Implementation(name="suspect", summary="", prepare=prepare, device=device, **traits)
    subject = Subject(impl, Originals(workload))
    instance = subject.new_instance()
    subject.verify()
    return instance


def right(inputs):
    op, arguments = op_and_arguments(inputs)
    return op.prepare(**arguments)


def test_a_right_kernel_passes(device):
    assert verify(right, device).outputs.tensors["seq_lens_this_time"].tolist() == [11, 11, 1]


@pytest.mark.parametrize(
    ("fault", "message"),
    list(
        enumerate(
            [
                r"draft_tokens\[1, 2\] is \d+, not \d+ \(1 of 33 slots differ\)",
                "out of bounds, 0 bytes past the end of draft_tokens",
                "out of bounds, 4 bytes before seq_lens_this_time",
                r"draft_tokens\[2, 1\] is 0, not -7",
                "wrote to token_ids_all, at byte 0",
            ]
        )
    ),
)
def test_a_faulty_kernel_is_caught(device, fault, message):
    source = Path(__file__).with_name(
        "wrong_kernels.cu" if device == "cuda" else "wrong_kernels.cpp"
    )

    def prepare(inputs):
        op, given = op_and_arguments(inputs)
        sabotage = op.describe(**given).problem + fault.to_bytes(8, "little")
        arguments = ctypes.create_string_buffer(sabotage)
        steps = (
            right(inputs),
            NativeLaunch(Library(source).entry("sabotage"), arguments, inputs.device),
        )
        return lambda: [step() for step in steps]

    with pytest.raises(WrongResult, match=message):
        verify(prepare, device)


@pytest.mark.parametrize("output", ["draft_tokens", "seq_lens_this_time"])
def test_an_unwritten_output_is_caught(device, output):
    def prepare(inputs):
        return right(inputs | {output: inputs[output].clone()})

    with pytest.raises(WrongResult, match=rf"{output}\[.*\] is -7"):
        verify(prepare, device)


def test_work_done_in_prepare_does_not_count(device):
    def prepare(inputs):
        right(inputs)()
        return lambda: None

    with pytest.raises(WrongResult, match="is -7"):
        verify(prepare, device)


def test_a_reference_must_leave_the_outputs_alone(device):
    with pytest.raises(WrongResult, match="a reference wrote to draft_tokens"):
        verify(right, device, reference=True)


@pytest.mark.parametrize("damaged", ["draft_tokens", "guard"])
def test_only_the_very_bytes_that_were_verified_skip_the_oracle(device, damaged):
    workload = generate(Axes(batch=3, seq_len=100, hit="low_input", threshold=23), 0, {})
    check = mock.Mock(wraps=workload.check)
    impl = Implementation(name="suspect", summary="", prepare=right, device=device)
    subject = Subject(impl, Originals(replace(workload, check=check)))
    _, second = subject.new_instance(), subject.new_instance()
    subject.verify()
    assert check.call_count == 1
    second.outputs.tensors.get(damaged, second.outputs.memory).view(-1)[-1] += 1
    subject.keeper(second.collect)()
    with pytest.raises(WrongResult):
        subject.verify()
