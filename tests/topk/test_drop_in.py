"""fairlap.topk.topk against torch.topk."""

import math
from unittest import mock

import pytest
import torch

from fairlap.topk import drop_in, topk
from fairlap.topk.limits import FLOATS
from op_calls import DEVICES, scores

every_device = pytest.mark.parametrize("device", DEVICES)


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(drop_in, "MIN_CPU_WIDTH", 1)


@pytest.fixture(scope="module")
def op_info():
    from torch.testing._internal.common_methods_invocations import op_db

    return next(info for info in op_db if info.name == "topk")


def assert_like_torch(input, k, dim=-1, largest=True, sorted=True):
    """Returns whether one of our kernels served the call."""
    right = torch.topk(input, k, dim, largest, True)
    with mock.patch.object(torch, "topk", wraps=torch.topk) as theirs:
        found = topk(input, k, dim, largest, sorted)
    assert type(found) is type(right) and found.indices.dtype == torch.int64
    assert (found.values.shape, found.values.stride()) == (right[0].shape, right[0].stride())
    exactly = {"rtol": 0, "atol": 0, "equal_nan": True}
    # Sorted on the CPU, because torch's sort on CUDA can put a negative NaN lowest.
    ours, in_order = (one.values.cpu().sort(dim, descending=largest)[0] for one in (found, right))
    torch.testing.assert_close(found.values.cpu() if sorted else ours, in_order, **exactly)
    torch.testing.assert_close(input.gather(dim, found.indices), found.values, **exactly)
    assert input.ndim == 0 or found.indices.sort(dim).values.diff(dim=dim).all()
    return not theirs.called


@every_device
@pytest.mark.slow
def test_torchs_own_samples(op_info, device):
    served = []
    for dtype in op_info.supported_dtypes(device):
        for sample in op_info.sample_inputs(device, dtype):
            for one in (sample, sample.noncontiguous()):
                served.append(assert_like_torch(one.input, *one.args, **one.kwargs))
    assert any(served) and not all(served)


@every_device
@pytest.mark.slow
def test_gradients_of_torchs_own_samples(op_info, device):
    for sample in op_info.sample_inputs(device, torch.float32, requires_grad=True):
        losses = (f(sample.input, *sample.args).values.square().sum() for f in (topk, torch.topk))
        torch.testing.assert_close(*(torch.autograd.grad(one, sample.input) for one in losses))


def assert_same_error(*args, **kwargs):
    with pytest.raises((IndexError, RuntimeError, TypeError)) as right:
        torch.topk(*args, **kwargs)
    with pytest.raises(right.type) as found:
        topk(*args, **kwargs)
    assert str(found.value) == str(right.value)


@every_device
@pytest.mark.slow
def test_the_same_errors(op_info, device):
    keys = scores(device)
    for arguments in [(17,), (-1,), (1, 2), (1, -3), (1.0,), (True,), (1, -1, 1), (1, None)]:
        assert_same_error(keys, *arguments)
    for input in (keys.tolist(), keys.bool(), keys.cfloat(), keys.to_sparse(), keys[:, :0]):
        assert_same_error(input, 1)
    for error in op_info.error_inputs(device) if op_info.error_inputs_func else ():
        sample = error.sample_input
        assert_same_error(sample.input, *sample.args, **sample.kwargs)


@every_device
@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("width", [200, 5000, 70_001])
def test_every_nan_is_highest(device, dtype, largest, width):
    keys = torch.randn(5, width, generator=torch.Generator().manual_seed(0)).to(dtype)
    bits = keys.view(torch.int16 if dtype.itemsize == 2 else torch.int32)
    keys[:, 1:4] = torch.tensor([math.inf, -math.inf, math.nan])
    # The two ends of the negative NaNs.
    bits[1:, 7], bits[2:, 9] = -1, bits[0, 2] + 1
    bits[3, 20:], bits[4, ::2] = -1, -1
    for k in (1, 3, 100):
        for sorted in (False, True):
            assert assert_like_torch(keys.to(device), k, -1, largest, sorted)


@every_device
def test_what_our_kernels_serve(device):
    keys = torch.randn(2, 3, 5000, device=device)
    for input in (keys, keys[0, 0], keys[:, 1], keys[0, :, 5:], keys[0, 0].expand(4, -1)):
        assert assert_like_torch(input, 7) and assert_like_torch(input, 4096, input.ndim - 1)
    for call in [(keys, 2, 1), (keys, 0), (keys, 4097), (keys.double(), 2), (keys[..., ::2], 2)]:
        assert not assert_like_torch(*call)
    assert assert_like_torch(keys[:0], 2)
    assert not assert_like_torch(keys[(None,) * 6], 2)


@every_device
def test_a_result_can_be_changed_in_place(device):
    for _ in range(3):
        values, indices = topk(scores(device)[None], 2)
        values.mul_(torch.ones((), device=device, requires_grad=True))
        assert values.requires_grad and indices.resize_(9).shape == (9,)


@every_device
def test_axis_is_another_name_for_dim(device):
    keys = scores(device)
    for axis in (0, 1, -1):
        torch.testing.assert_close(topk(keys, 2, axis=axis)[0], torch.topk(keys, 2, axis=axis)[0])
    with pytest.raises(TypeError):
        topk(keys, 2, dim=0, axis=0)


def test_tensors_that_only_torch_can_read_go_to_it():
    class Subclass(torch.Tensor):
        pass

    keys = scores("cpu")
    assert assert_like_torch(keys, 2)
    unaligned = torch.frombuffer(bytearray(65), dtype=torch.float32, offset=1)
    for input in (keys.as_subclass(Subclass), torch._neg_view(keys), unaligned):
        assert not assert_like_torch(input, 2)


def test_the_gradient_is_contiguous():
    keys = scores("cpu").requires_grad_()
    assert torch.autograd.grad(topk(keys, 2).values.sum(), keys)[0].is_contiguous()


@pytest.mark.slow
def test_out_and_transforms_go_to_torch():
    keys, out = scores("cpu"), (torch.empty(0), torch.empty(0, dtype=torch.int64))
    topk(keys, 2, out=out)
    assert torch.equal(out[1], keys.topk(2).indices)
    assert torch.equal(torch.vmap(lambda row: topk(row, 2).values)(keys), out[0])
    tangents = torch.func.jvp(lambda keys: topk(keys, 2).values, (keys,), (keys * 2,))[1]
    assert torch.equal(tangents, out[0] * 2)


@every_device
def test_under_deterministic_algorithms_the_smaller_index_wins(device, deterministic_torch):
    keys = torch.ones(3, 777, device=device)
    for _ in range(3):
        assert topk(keys, 5).indices.tolist() == [[0, 1, 2, 3, 4]] * 3
