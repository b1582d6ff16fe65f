"""Streams, graphs and scratch memory."""

import numpy as np
import pytest
import torch

from fairlap.benchmarks.ngram.oracle import look_up
from fairlap.measure.timing.device import DeviceTimer
from fairlap.ngram import ngram_match, prompt_lookup
from fairlap.ngram.ops import OPS, WRITTEN
from graphs import count_nodes
from ngram_calls import assert_answer, decoding, random_call, to_tensors
from processes import run_script

pytestmark = pytest.mark.gpu
gpu_impls = pytest.mark.parametrize("impl", ["gpu_fused", "gpu_two_phase"])


def call(seed, op="ngram_match"):
    arguments = random_call(op, np.random.default_rng(seed), 70, 9000, 20)
    return arguments | {"max_ngram_size": 4}


def load(tensors, arguments):
    for name, value in arguments.items():
        if isinstance(value, np.ndarray):
            tensors[name].copy_(torch.from_numpy(value))


@gpu_impls
def test_a_call_never_waits_for_the_gpu(impl):
    arguments = call(0)
    ngram_match(**to_tensors(arguments, "cuda"), impl=impl)
    tensors = to_tensors(arguments, "cuda")
    # DeviceTimer blocks the stream during the call, and raises if the call waits for it.
    DeviceTimer().device_time_us(lambda: ngram_match(**tensors, threshold=200, impl=impl))
    assert_answer(tensors, "ngram_match", arguments, 200)


@gpu_impls
def test_a_call_is_ordered_on_the_current_stream(impl):
    arguments = call(1)
    tensors = to_tensors(arguments, "cuda")
    tokens = tensors["token_ids_all"].clone()
    tensors["token_ids_all"].zero_()
    launch = ngram_match.prepare(**tensors, threshold=999, impl=impl)
    launch()
    load({name: tensors[name] for name in WRITTEN}, {name: arguments[name] for name in WRITTEN})
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        tensors["token_ids_all"].copy_(tokens)
        launch()
    torch.cuda.synchronize()
    assert_answer(tensors, "ngram_match", arguments, 999)


@gpu_impls
def test_two_streams_at_once(impl):
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]
    calls = [call(seed) for seed in range(2)]
    jobs = [(seed % 2, to_tensors(calls[seed % 2], "cuda")) for seed in range(60)]
    torch.cuda.synchronize()
    for stream in streams:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(100_000_000)  # so that both queues fill before either starts
    for side, tensors in jobs:
        with torch.cuda.stream(streams[side]):
            ngram_match(**tensors, threshold=300, impl=impl)
    torch.cuda.synchronize()
    for side, tensors in jobs:
        assert_answer(tensors, "ngram_match", calls[side], 300)


@gpu_impls
@pytest.mark.parametrize("op", OPS)
def test_a_graph_replays_on_new_contents(impl, op):
    arguments = call(2, op)
    tensors = to_tensors(arguments, "cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        OPS[op](**tensors, threshold=300, impl=impl)
    rng = np.random.default_rng(0)
    for _ in range(4):
        order = rng.permutation(70)
        arguments = {k: v[order] if np.ndim(v) else v for k, v in arguments.items()}
        load(tensors, arguments)
        graph.replay()
        assert_answer(tensors, op, arguments, 300)


@pytest.mark.parametrize(("impl", "launches"), [(None, 1), ("gpu_two_phase", 2)])
def test_launch_count(impl, launches):
    tensors = to_tensors(call(3), "cuda")
    graph = torch.cuda.CUDAGraph(keep_graph=True)
    with torch.cuda.graph(graph):
        ngram_match(**tensors, impl=impl)
    assert count_nodes(graph) == launches


def test_the_first_call_of_a_process_can_be_captured():
    script = """
import torch
from ngram_calls import decoding, to_tensors
from fairlap.ngram import ngram_match
tensors = to_tensors(decoding([[1, 2, 3, 4]], [[1]]), "cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    ngram_match(**tensors)
graph.replay()
print(tensors["draft_tokens"].tolist())
"""
    assert run_script(script).strip() == "[[-7, 2, 3, 4]]"


@gpu_impls
@pytest.mark.sanitize
def test_scratch_may_hold_anything(impl):
    arguments = call(4)
    tensors = to_tensors(arguments, "cuda")
    launch = ngram_match.prepare(**tensors, threshold=300, impl=impl)
    launch.scratch.fill_(0xFF)
    launch()
    assert_answer(tensors, "ngram_match", arguments, 300)


def test_cupy_arrays_are_written_in_place():
    cupy = pytest.importorskip("cupy")
    arguments = decoding([[1, 2, 3, 4]], [[1]])
    arrays = {k: cupy.asarray(v) if np.ndim(v) else v for k, v in arguments.items()}
    ngram_match(**arrays)
    assert arrays["draft_tokens"].tolist() == [[-7, 2, 3, 4]]


def test_tensors_on_two_devices_are_refused():
    tensors = to_tensors(decoding([[1, 2]], [[1]]), "cuda")
    with pytest.raises(ValueError, match="step_idx is on cpu, but token_ids_all is on cuda"):
        ngram_match(**tensors | {"step_idx": tensors["step_idx"].cpu()})


@gpu_impls
def test_rows_past_two_to_the_31_tokens(impl):
    arguments = decoding([[1, 2, 3, 4], [5, 1, 6, 7]], [[1]] * 2)
    tensors = to_tensors(arguments, "cuda")
    if torch.cuda.mem_get_info()[0] < 18e9:
        pytest.skip("needs 18 GB of GPU memory")
    far_apart = torch.empty_strided((2, 5), (2**31 + 1, 1), dtype=torch.int64, device="cuda")
    tensors["token_ids_all"] = far_apart.copy_(tensors["token_ids_all"])
    ngram_match(**tensors, threshold=99, impl=impl)
    assert_answer(tensors, "ngram_match", arguments, 99)


@pytest.mark.parametrize("width", [600, 90_000])
def test_prompt_lookup_is_one_launch_that_replays_on_two_streams(width):
    rng, options = np.random.default_rng(0), {"min_n": 1, "max_n": 4, "k": 3}
    tokens = rng.integers(30, size=(20, width))
    on_gpu, jobs = torch.tensor(tokens, device="cuda"), []
    for _ in range(2):
        graph = torch.cuda.CUDAGraph(keep_graph=True)
        lengths = torch.zeros(20, dtype=torch.int32, device="cuda")
        with torch.cuda.graph(graph):
            outputs = prompt_lookup(on_gpu, lengths, **options)
        assert count_nodes(graph) == 1
        lengths.copy_(torch.tensor(rng.integers(width, size=20)))
        jobs.append((graph, torch.cuda.Stream(), lengths, outputs))
    torch.cuda.synchronize()
    for graph, stream, _, _ in jobs * 50:
        with torch.cuda.stream(stream):
            graph.replay()
    torch.cuda.synchronize()
    for _, _, lengths, (drafts, _) in jobs:
        assert drafts.tolist() == look_up(tokens, lengths.tolist(), **options).drafts.tolist()
