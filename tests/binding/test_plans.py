"""A call that follows a plan does what a validated one would."""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch

from fairlap import ngram
from fairlap.binding import plans
from fairlap.ngram.problem import MATCH_THRESHOLD
from fairlap.topk import OutputPadding, batched_topk, batched_topk_keys
from fairlap.topk.drop_in import _select
from op_calls import DEVICES, NAMES, WIDTH, as_function, calls, scores

pytestmark = pytest.mark.skipif(not plans._plain_call(), reason="plans need torch 2.10")
every_device = pytest.mark.parametrize("device", DEVICES)


@pytest.fixture(autouse=True)
def plan_at_first_sight(request, monkeypatch):
    if "comes_again" not in request.node.name:
        has_seen = plans.Plans.has_seen
        monkeypatch.setattr(
            plans.Plans, "has_seen", lambda *call: has_seen(*call) or has_seen(*call)
        )


def test_a_shape_gets_a_plan_when_it_comes_again():
    batched_topk.plans._plans.clear()
    counts = []
    for width in (771, 772, 771):
        batched_topk(scores("cpu", 1, width), 1)
        counts.append(len(batched_topk.plans))
    assert counts == [0, 0, 1]


def without_validation(op):
    return mock.patch.object(op, "validate", side_effect=AssertionError("it was validated again"))


@every_device
@pytest.mark.parametrize("name", NAMES)
def test_a_second_call_is_not_validated_and_reads_its_own_tensors(name, device):
    op = _select if name == "drop_in" else calls(device)[name][0]
    function, tensors = as_function(name, device)
    op.plans._plans.clear()
    right = function(*tensors)
    op.plans._plans.clear()
    function(*as_function(name, device, seed=1)[1])
    with without_validation(op):
        torch.testing.assert_close(function(*as_function(name, device)[1]), right, rtol=0, atol=0)


def test_what_differs_in_a_value_alone_gets_its_own_plan():
    keys = torch.tensor([[1.0, 2]])
    for pad in (0.0, -0.0, 5, np.float32(6), np.float32(7)):
        found = batched_topk_keys(keys, 3, padding=OutputPadding(pad))[0, 2]
        assert found == pad and found.signbit() == np.signbit(pad)
    for k in (1, np.int64(2), np.int64(1)):
        assert batched_topk_keys(keys, k).shape == (1, k)


@pytest.mark.parametrize("k", [True, 1.0])
def test_an_equal_value_of_another_type_is_still_refused(k):
    batched_topk(scores("cpu"), 1)
    with pytest.raises(TypeError, match="k must be an int"):
        batched_topk(scores("cpu"), k)


def test_an_overlap_is_still_refused():
    memory = torch.rand(64)
    batched_topk_keys(memory[:16].view(1, 16), 4, out=memory[32:36].view(1, 4))
    with pytest.raises(ValueError, match="overlaps keys"):
        batched_topk_keys(memory[:16].view(1, 16), 4, out=memory[14:18].view(1, 4))


def test_a_tensor_given_twice_does_not_stand_for_two():
    keys = scores("cpu")
    batched_topk(keys, 1, values=keys)
    assert batched_topk(keys, 1, values=-keys)[1].tolist() == [[1 - WIDTH]] * 3


def test_a_changed_threshold_variable_is_seen(monkeypatch):
    found = []
    for threshold in ("100", "3", "100"):
        monkeypatch.setenv(MATCH_THRESHOLD, threshold)
        arguments = calls("cpu")["ngram_match"][1]
        ngram.ngram_match(**arguments)
        found.append(int(arguments["seq_lens_this_time"].sum()))
    assert found == [9, 3, 9]


def test_every_call_returns_the_out_that_it_was_given():
    out = torch.empty(3, 11)
    assert all(batched_topk_keys(scores("cpu"), 11, out=out) is out for _ in range(2))


def test_an_op_is_copied_and_pickled_as_a_function_is():
    for op in (batched_topk, ngram.ngram_match):
        assert copy.deepcopy(op) is op and pickle.loads(pickle.dumps(op)) is op


def test_a_call_keeps_no_reference():
    keys, out = scores("cpu"), torch.empty(3, 2)
    before = sys.getrefcount(keys), sys.getrefcount(out)
    for _ in range(5):
        batched_topk_keys(keys, 2, out=out)
    assert (sys.getrefcount(keys), sys.getrefcount(out)) == before
    fresh = torch.empty(0)
    top = batched_topk_keys(keys, 2)
    top = batched_topk_keys(keys, 2)
    assert sys.getrefcount(top) == sys.getrefcount(fresh)


@every_device
def test_threads_share_a_bounded_cache(device, monkeypatch):
    monkeypatch.setattr(plans, "MAX_PLANS", 8)
    batched_topk_keys.plans._plans.clear()

    def work(thread):
        stream = torch.cuda.Stream() if device == "cuda" else None
        with torch.cuda.stream(stream):
            for step in range(100):
                width = 1 + (thread + step // 3) % 20
                keys = torch.arange(width, device=device).float()[None] + thread
                assert batched_topk_keys(keys, 1).item() == width - 1 + thread

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert len(batched_topk_keys.plans) == 8


@every_device
def test_inference_mode(device):
    with torch.inference_mode():
        keys, out = scores(device), torch.empty(3, 1, device=device)
        batched_topk_keys(keys, 1, out=out), batched_topk_keys(keys, 1)
        with without_validation(batched_topk_keys):
            assert batched_topk_keys(keys + 1, 1, out=out).tolist() == [[WIDTH]] * 3
            assert batched_topk_keys(keys, 1).is_inference()


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_a_planned_call_can_be_captured(name):
    function, tensors = as_function(name, "cuda")
    function(*tensors)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = function(*tensors)
    others = as_function(name, "cuda", seed=1)[1]
    for tensor, other in zip(tensors, others, strict=True):
        tensor.copy_(other)
    graph.replay()
    torch.testing.assert_close(found, function(*others), rtol=0, atol=0)
