import math
from functools import partial

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from fairlap.common.torch_private import may_be_recomputed
from fairlap.topk import (
    OutputPadding,
    batched_topk,
    batched_topk_keys,
    top_k_ragged_transform,
    topk,
)
from op_calls import DEVICES, PADDING, WIDTH, calls, scores

pytestmark = pytest.mark.parametrize("device", DEVICES)


def gradient(loss, *inputs):
    return torch.autograd.grad(loss, inputs)


def test_it_is_that_of_torch_topk(device):
    keys = scores(device).requires_grad_()
    right = gradient(keys.topk(4).values.square().sum(), keys)
    for top in (batched_topk(keys, 4)[0], batched_topk_keys(keys, 4)):
        torch.testing.assert_close(gradient(top.square().sum(), keys), right)


def test_a_call_made_without_gradients_does_not_lose_them(device):
    keys = torch.nn.Parameter(scores(device))
    with torch.no_grad():
        assert not any(batched_topk(keys, 4)[0].requires_grad for _ in range(2))
    assert batched_topk(keys, 4)[0].requires_grad


@pytest.mark.parametrize("padding", [PADDING, OutputPadding(0, 0), None])
@pytest.mark.parametrize("k", [4, WIDTH + 4])
def test_none_flows_through_pads(device, padding, k):
    keys, lengths = scores(device).requires_grad_(), torch.tensor([2, -1, 99], device=device)
    top, _ = batched_topk(keys, k, lengths=lengths, padding=padding)
    (found,) = torch.autograd.grad(top, keys, torch.ones_like(top))
    assert found[0].tolist() == [1, 1] + [0] * (WIDTH - 2) and not found[1].any()
    assert torch.equal(found[2].bool(), keys[2] >= WIDTH - k)


def test_values_get_one_too(device):
    keys = torch.tensor([[5.0, 1, 9, 7], [2, 8, 0, 0]], device=device, requires_grad=True)
    values, lengths = (keys.detach() * 10).requires_grad_(), torch.tensor([4, 1], device=device)
    top, taken = batched_topk(keys, 2, lengths=lengths, values=values, padding=PADDING)
    assert taken.sort().values.tolist() == [[70, 90], [-1, 20]] and top[1, 1] == -math.inf
    of_keys, of_values = gradient(top.sum() + 2 * taken.sum(), keys, values)
    assert of_keys.tolist() == (of_values / 2).tolist() == [[0, 0, 1, 1], [1, 0, 0, 0]]


def test_a_second_derivative(device):
    keys = scores(device).requires_grad_()
    (first,) = torch.autograd.grad(batched_topk(keys, 1)[0].pow(3).sum(), keys, create_graph=True)
    assert torch.equal(gradient(first.sum(), keys)[0], 6 * keys * (keys == WIDTH - 1))


@pytest.mark.slow
def test_a_compiled_router_learns(device):
    def loss(keys):
        return batched_topk(keys * 2, 2)[0].square().sum()

    keys = scores(device).requires_grad_()
    found = gradient(torch.compile(loss, fullgraph=True)(keys), keys)[0]
    assert torch.equal(found, 8 * keys * (keys >= WIDTH - 2))


@pytest.mark.parametrize(
    "how",
    ["eager", *(pytest.param(one, marks=pytest.mark.slow) for one in ("compiled", "exported"))],
)
def test_out_refuses_to_lose_a_gradient(device, how):
    class Module(torch.nn.Module):
        def forward(self, keys, out):
            return batched_topk_keys(keys, 1, out=out)

    keys, out, call = scores(device), torch.zeros(3, 1, device=device), Module()
    if how == "compiled":
        torch.compiler.reset()
        call = torch.compile(call, backend="aot_eager")
    if how == "exported":
        call = torch.export.export(call, (keys, out.clone())).module()
    with pytest.raises(RuntimeError, match="with `out` has no gradient"):
        call(keys.requires_grad_(), out)
    assert not out.any()
    with torch.no_grad():
        assert call(keys, out).tolist() == [[WIDTH - 1]] * 3


def test_a_tangent_follows_the_selection(device):
    keys, lengths = scores(device), torch.tensor([1, 9, 9], device=device)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(keys, 3 * keys)
        for top in (
            *(batched_topk(dual, 2)[0], batched_topk_keys(dual, 2), topk(dual, 2).values),
            batched_topk(keys, 2, values=dual)[1],
            batched_topk(dual, 2, lengths=lengths, padding=OutputPadding(0, -1))[0],
        ):
            found, tangent = forward_ad.unpack_dual(top)
            assert torch.equal(tangent, 3 * found)
        with pytest.raises(RuntimeError, match="with `out` has no gradient"):
            batched_topk_keys(dual, 2, out=torch.zeros(3, 2, device=device))


@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize("select", [partial(topk, sorted=False), batched_topk])
@pytest.mark.parametrize(("width", "k"), [(256, 8), (5000, 50), (5000, 4500)])
def test_a_checkpoint_selects_the_same_slots_again(device, is_reentrant, select, width, k):
    for rows in (4, 5, 4):
        keys = scores(device, rows, width).requires_grad_()
        top = checkpoint(lambda keys: select(keys, k)[0], keys, use_reentrant=is_reentrant)
        (top * top).sum().backward()
        assert torch.equal(keys.grad, 2 * keys * (keys >= width - k))


@pytest.mark.sm90
@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize(
    "choose",
    [
        lambda keys: batched_topk(keys.detach(), 4500)[1],
        lambda keys: batched_topk(keys.int(), 4500)[1],
        lambda keys: top_k_ragged_transform(keys, None, None, 4500),
    ],
    ids=["detached", "integers", "transform"],
)
def test_so_does_one_that_uses_only_the_indices(device, is_reentrant, choose):
    def select(keys):
        return keys.gather(1, choose(keys).long())

    for _ in range(3):
        keys = scores(device, 4, 20_000).requires_grad_()
        top = checkpoint(select, keys, use_reentrant=is_reentrant)
        (top * top).sum().backward()
        assert torch.equal(keys.grad, 2 * keys * (keys >= 20_000 - 4500))


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_both_passes_of_a_checkpoint_are_told_from_plain_calls(device, is_reentrant):
    answers, angles = [], torch.ones(2, device=device, requires_grad=True)

    def layer(angles):
        answers.append(may_be_recomputed())
        return angles.sin().sin()

    checkpoint(layer, angles, use_reentrant=is_reentrant).sum().backward()
    for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        mode()(layer)(angles)
    assert answers == [True, True, False, False, False]


@pytest.mark.slow
@pytest.mark.parametrize("select", [topk, batched_topk])
def test_an_exported_program_refuses_to_lose_a_tangent(device, select):
    class Module(torch.nn.Module):
        def forward(self, keys):
            return select(keys, 2)[0]

    keys = scores(device, width=5000)
    exported = torch.export.export(Module(), (keys,)).module()
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="no forward-mode tangent"):
        exported(forward_ad.make_dual(keys, keys))


@pytest.mark.parametrize("calls_before", [0, 2])
def test_overwriting_a_saved_tensor_makes_backward_raise(device, calls_before):
    keys, out = torch.tensor([[9.0, 7, 1]], device=device), torch.zeros(1, 2, device=device)
    for _ in range(calls_before):
        batched_topk_keys(keys, 2, out=out)
    loss = (torch.ones_like(out, requires_grad=True) * out).sum()
    batched_topk_keys(keys * 100, 2, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("name", "written"),
    [("raw", "out_raw_indices"), ("row_k", "out"), ("hybrid_mtp_ngram", "draft_tokens")],
)
def test_every_call_raises_the_version_of_what_it_writes(device, name, written):
    op, arguments = calls(device)[name]
    for _ in range(3):
        before = arguments[written]._version
        op(**arguments)
        assert arguments[written]._version > before


def test_lengths_may_change_before_the_backward_pass(device):
    keys, lengths = scores(device).requires_grad_(), torch.ones(3, dtype=torch.int32, device=device)
    top, _ = batched_topk(keys, 2, lengths=lengths, padding=OutputPadding(0, -1))
    lengths += 1
    (found,) = gradient(top.sum(), keys)
    assert found.tolist() == [[1] + [0] * (WIDTH - 1)] * 3 and found.is_contiguous()


@pytest.mark.parametrize(
    "pads", [(-1.0, 2**63 - 1), (np.float32(-1), np.int32(-1)), (-(10**30), 2**53 + 1)]
)
def test_pads_are_the_same_with_a_gradient(device, pads):
    keys = scores(device, width=1).requires_grad_()
    options = {"values": keys.detach().long(), "padding": OutputPadding(*pads)}
    found = batched_topk(keys, 2, **options)
    torch.testing.assert_close(found, batched_topk(keys.detach(), 2, **options), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"largest": None}, "largest must be True or False"),
        ({"padding": OutputPadding(None, -1)}, "padding.key must be a number"),
        ({"padding": OutputPadding(0, 1.5)}, "padding.value is 1.5"),
    ],
)
def test_errors_are_the_same_with_a_gradient(device, change, message):
    keys = scores(device).requires_grad_()
    for values in (None, keys.detach().int()):
        with pytest.raises((TypeError, ValueError), match=message):
            batched_topk(keys, 2, values=values, **change)


@pytest.mark.slow
@pytest.mark.parametrize("top", [lambda *call: batched_topk(*call)[0], batched_topk_keys])
def test_torch_func(device, top):
    keys, best = scores(device), scores(device) >= WIDTH - 2
    assert torch.equal(torch.func.grad(lambda keys: top(keys, 2).sum())(keys), best.float())
    found, tangent = torch.func.jvp(lambda keys: top(keys, 2), (keys,), (3 * keys,))
    assert torch.equal(tangent, 3 * found)


@pytest.mark.slow
def test_an_export_from_plain_tensors_can_be_trained(device):
    class Module(torch.nn.Module):
        def forward(self, keys):
            return batched_topk_keys(keys, 1) + batched_topk(keys, 1, values=keys * 2)[1]

    keys = scores(device)
    exported = torch.export.export(Module(), (keys,)).module()
    (found,) = gradient(exported(keys.requires_grad_()).sum(), keys)
    assert torch.equal(found, 3.0 * (keys == WIDTH - 1))
