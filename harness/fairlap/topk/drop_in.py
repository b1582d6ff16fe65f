"""`torch.topk`, on fairlap's kernels wherever they are faster."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from fairlap.binding.op import Op
from fairlap.binding.registration import define
from fairlap.binding.tracing import PLAIN_TYPES, is_deterministic, is_in_torch_func, is_intercepted
from fairlap.errors import FairlapError
from fairlap.jit import Library
from fairlap.launch import returning
from fairlap.topk.backends import CPU_LIBRARY, bind
from fairlap.topk.call import FLOATS, MAX_WIDTH, describe
from fairlap.topk.native import MAX_K, native_library
from fairlap.topk.variant import Variant

Pair = tuple[torch.Tensor, torch.Tensor]
_Result = torch.return_types.topk
# Any other subclass, such as DTensor, has rules only for torch's own op.
_OUR_TYPES = (*PLAIN_TYPES, FakeTensor)

LEAST_CPU_WIDTH = 1 << 12  # below this torch.topk is as fast


def topk(
    input: torch.Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    out: Pair | None = None,
) -> torch.return_types.topk:
    """A drop-in for `torch.topk`, with its shapes, dtypes, NaN order, errors and gradient.

    fairlap's kernels take float32, float16 and bfloat16 along the last dimension, with k up to
    4,096. Every other call goes to `torch.topk`. As there, which of equal keys is selected is not
    specified.

    Returns:
        values: The shape and dtype of `input`, with `k` in `dim`.
        indices: The same shape, int64.

    Example:
        >>> values, indices = topk(torch.tensor([[5.0, 1, 9, 7]]), 2)
        >>> values.tolist(), indices.tolist()
        ([[9.0, 7.0]], [[2, 3]])
    """
    # Sizes may be symbolic while compiling, so then the registered op looks at them.
    is_ours = out is None and type(input) in _OUR_TYPES and forward_ad._current_level < 0
    if is_ours and (is_compiling() or _is_large_enough(input)):
        if not _torch_must_see(input):
            if pair := _on_our_kernels(input, k, dim, largest, sorted):
                return _Result(pair)
        elif _has_our_form(input, k, dim, largest, sorted) and not is_in_torch_func():
            return _Result(torch.ops.fairlap.topk(input, k, largest, sorted))
    return torch.topk(input, k, dim, largest, sorted, out=out)


def _torch_must_see(input: torch.Tensor) -> bool:
    is_traced = is_compiling() or type(input) is FakeTensor or is_intercepted()
    return is_traced or (input.requires_grad and torch.is_grad_enabled())


def _is_large_enough(input: torch.Tensor) -> bool:
    return input.is_cuda or (input.ndim > 0 and input.size(-1) >= LEAST_CPU_WIDTH)


def _on_our_kernels(
    input: torch.Tensor, k: int, dim: int, largest: bool, sorted: bool
) -> Pair | None:
    if input.is_neg():
        return None
    state, call = is_deterministic(), (input, k, dim, largest, sorted)
    pair: Pair = _select.plans.run(state, call, {})
    if pair is not NotImplemented:
        return pair
    if not (_has_our_form(*call) and _fits(input, k)):
        return None
    # Validating takes longer than torch.topk, so a shape's first call is left to that, unless every
    # call must give the same result.
    is_worth_it = _select.plans.has_seen(state, call, {}) or state
    if not (is_worth_it and _has_kernel(input.device, input.dtype)):
        return None
    return _select.validate_and_run(state, call, {})


def _has_our_form(input: torch.Tensor, k: Any, dim: Any, largest: Any, sorted: Any) -> bool:
    return (
        input.dtype in FLOATS
        and (type(k) is int or isinstance(k, torch.SymInt))
        and type(largest) is bool
        and type(sorted) is bool
        and type(dim) is int
        and input.ndim > 0
        and dim in (-1, input.ndim - 1)
        and input.layout is torch.strided
    )


def _fits(input: torch.Tensor, k: int) -> bool:
    return (
        0 < k <= MAX_K
        and k <= input.shape[-1] <= MAX_WIDTH
        and (input.is_contiguous() or (input.ndim == 2 and input.stride(1) == 1))
        and input.data_ptr() != 0  # as it is for an empty or a meta tensor
        and input.data_ptr() % input.itemsize == 0
    )


def library_for(device: str, dtype: torch.dtype) -> Library:
    """One library serves every size, and both directions."""
    variant = Variant.any_size(dtype, value_bytes=8, negative_nans=_negative_nans(dtype))
    return native_library(variant) if device == "cuda" else CPU_LIBRARY


def _negative_nans(dtype: torch.dtype) -> int:
    """There is one for each mantissa but zero."""
    return round(1 / torch.finfo(dtype).eps) - 1


@cache
def _has_kernel(device: torch.device, dtype: torch.dtype) -> bool:
    if device.type not in ("cpu", "cuda"):
        return False
    try:
        library_for(device.type, dtype).load(device)
    except FairlapError as error:
        warnings.warn(f"fairlap's topk uses torch.topk on {device}: {error}", stacklevel=4)
        return False
    return True


@Op
def _select(
    input: torch.Tensor, k: int, dim: int, largest: bool, sorted: bool
) -> Callable[[], Pair]:
    """`dim` is the last. It is an argument so that a plan is only for the calls that passed."""
    keys, shape = input.detach().view(-1, input.shape[-1]), (*input.shape[:-1], k)
    values = keys.new_empty(shape)
    indices = keys.new_empty(shape, dtype=torch.int64)
    call = describe(
        keys, k, None, None, largest, sorted, None, None, values.view(-1, k), keys_only=True
    )
    outputs = *call.outputs, indices.view(-1, k)
    call = replace(call, outputs=outputs, negative_nans=_negative_nans(keys.dtype))
    return returning((values, indices), bind(call, None))


def _kernel(input: torch.Tensor, k: int, largest: bool, sorted: bool) -> Pair:
    pair = _is_large_enough(input) and _on_our_kernels(input, k, -1, largest, sorted)
    return pair or _torch_topk(input, k, largest, sorted)


def _torch_topk(input: torch.Tensor, k: int, largest: bool, sorted: bool) -> Pair:
    values, indices = torch.topk(input, k, -1, largest, sorted)
    return values, indices


def _save(ctx: Any, inputs: tuple[Any, ...], output: Pair) -> None:
    ctx.shape = inputs[0].shape
    ctx.save_for_backward(output[1])


def _backward(ctx: Any, gradient: torch.Tensor, _: torch.Tensor) -> tuple[Any, ...]:
    return (
        gradient.new_zeros(ctx.shape).scatter(-1, ctx.saved_tensors[0], gradient),
        None,
        None,
        None,
    )


define(
    "topk(Tensor input, SymInt k, bool largest, bool sorted) -> (Tensor, Tensor)",
    _kernel,
    _torch_topk,
)
torch.library.register_autograd("fairlap::topk", _backward, setup_context=_save)
