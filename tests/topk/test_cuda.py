"""Streams, graphs, builds, and batches too large for the oracle."""

import math

import pytest
import torch

from fairlap.jit import library
from fairlap.measure.timing.device import DeviceTimer
from fairlap.topk import OutputPadding, batched_topk
from graphs import count_nodes
from topk_calls import NARROW, WIDE, Trial, around, random_keys

pytestmark = [pytest.mark.gpu, pytest.mark.sm90]
CUB = ["cub_fused", "cub_prefill", "cub_tail_kernel"]
cub_impls = pytest.mark.parametrize("impl", CUB)
gpu_impls = pytest.mark.parametrize("impl", ["native", *CUB])
both_backends = pytest.mark.parametrize("width", [NARROW, WIDE])


def trial(width, seed=0, **options):
    keys = random_keys(10, width, seed=seed)
    return Trial(keys, 100, around(100, width), device="cuda", **options)


def capture(call):
    graph = torch.cuda.CUDAGraph(keep_graph=True)
    with torch.cuda.graph(graph):
        call.run()
    return graph


@gpu_impls
@both_backends
def test_a_call_never_waits_for_the_gpu(impl, width):
    call = trial(width, impl=impl).run()
    call.poison()
    # DeviceTimer blocks the stream during the call, and raises if the call waits for it.
    DeviceTimer().device_time_us(call.run)
    call.check()


@gpu_impls
@both_backends
def test_a_call_is_ordered_on_the_current_stream(impl, width):
    call = trial(width, impl=impl).run()
    reversed_lengths = call.tensors["lengths"].flip(0)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        call.poison()
        call.tensors["lengths"].copy_(reversed_lengths)
        call.run()
    torch.cuda.synchronize()
    call.check()


@both_backends
@pytest.mark.parametrize(
    "options",
    [{"impl": "native"}, {"impl": "cub_fused"}, {"sorted": True, "impl": "cub_fused"}],
    ids=str,
)
def test_two_streams_at_once(width, options):
    trial(width, **options).run()
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]
    calls = [trial(width, seed, **options) for seed in range(30)]
    torch.cuda.synchronize()
    for stream in streams:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(100_000_000)  # so that both queues fill before either starts
    for index, call in enumerate(calls):
        with torch.cuda.stream(streams[index % 2]):
            call.run()
    torch.cuda.synchronize()
    for call in calls:
        call.check()


@gpu_impls
@both_backends
def test_a_replay_reads_lengths_again(impl, width):
    call = trial(width, impl=impl)
    graph, lengths = capture(call), call.tensors["lengths"]
    for new in (lengths.roll(3), 0, width, lengths.flip(0)):
        lengths[:] = new
        call.poison()
        graph.replay()
        call.check()


@both_backends
@pytest.mark.parametrize(
    ("options", "launches"),
    [
        ({}, 1),
        ({"impl": "cub_fused"}, 1),
        ({"sorted": True, "deterministic": True}, 1),
        ({"sorted": True, "impl": "cub_fused"}, 2),
        ({"impl": "cub_prefill"}, 2),
        ({"impl": "cub_tail_kernel"}, 2),
    ],
    ids=str,
)
def test_launch_count(width, options, launches):
    assert count_nodes(capture(trial(width, **options))) == launches


@pytest.mark.parametrize(("impl", "first"), [("cub_fused", WIDE), ("native", NARROW)])
def test_a_new_width_in_a_bucket_needs_no_build(monkeypatch, impl, first):
    trial(first, impl=impl).run()
    monkeypatch.delattr(library, "_build_once")
    trial(5 * WIDE, impl=impl).run().check()


def test_tensors_on_two_devices_are_refused():
    with pytest.raises(ValueError, match="lengths is on cpu, but keys is on cuda"):
        batched_topk(torch.ones(1, 4, device="cuda"), 1, lengths=torch.ones(1, dtype=torch.int32))


def test_the_reference_refuses_to_pad():
    with pytest.raises(ValueError, match="cub_unpadded does not pad"):
        trial(NARROW, impl="cub_unpadded").run()


@cub_impls
@both_backends
def test_more_than_two_to_the_31_items_in_and_out(impl, width):
    if torch.cuda.get_device_properties().total_memory < 40e9:
        pytest.skip("needs 40 GB of GPU memory")
    rows = 2**31 // width + 9
    row_numbers = torch.arange(rows, device="cuda")
    # Even rows hold one key, and odd rows none, so nearly every slot is a pad.
    keys = torch.empty(rows, width, device="cuda")
    keys[:, 0] = row_numbers
    lengths = (1 - row_numbers % 2).int()
    lengths[-1], keys[-1] = width, -torch.arange(width)
    k = width - 1
    out = torch.full_like(keys, 7), torch.full_like(keys, 7, dtype=torch.int32)
    batched_topk(keys, k, lengths=lengths, padding=OutputPadding(-math.inf, -1), out=out, impl=impl)

    top, indices = out
    assert torch.equal(top[:-1, 0], torch.where(lengths[:-1] == 1, keys[:-1, 0], -math.inf))
    assert torch.equal(indices[:-1, 0], lengths[:-1] - 1)
    assert (top[:-1, 1:k] == -math.inf).all() and (indices[:-1, 1:k] == -1).all()
    assert (top[:, k] == 7).all() and (indices[:, k] == 7).all()
    assert indices[-1, :k].sort().values.tolist() == list(range(k))
    assert torch.equal(top[-1, :k], -indices[-1, :k].float())
