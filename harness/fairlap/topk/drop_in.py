"""`torch.topk`, on fairlap's kernels wherever they are faster."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from fairlap.binding.op import Op
from fairlap.binding.registration import define
from fairlap.errors import FairlapError
from fairlap.jit import Library
from fairlap.launch import returning
from fairlap.topk.backends import CPU_LIBRARY, bind
from fairlap.topk.call import FLOATS, MAX_WIDTH, describe
from fairlap.topk.native import MAX_K, native_library
from fairlap.topk.registered import scatter_gradient
from fairlap.topk.variant import Variant

Pair = tuple[torch.Tensor, torch.Tensor]

# Below these sizes torch.topk is as fast. On CUDA, sorting takes us two more calls.
LEAST_CPU_WIDTH = 1 << 12
LEAST_SORTED_CUDA_KEYS = 1 << 18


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
    2,048. Every other call goes to `torch.topk`. As there, which of equal keys is selected is not
    specified.

    Returns:
        values: The shape and dtype of `input`, with `k` in `dim`.
        indices: The same shape, int64.

    Example:
        >>> values, indices = topk(torch.tensor([[5.0, 1, 9, 7]]), 2)
        >>> values.tolist(), indices.tolist()
        ([[9.0, 7.0]], [[2, 3]])
    """
    if out is None and _has_our_form(input, k, dim, largest, sorted):
        if is_compiling():  # the sizes may be symbolic, so the registered op looks at them
            return torch.return_types.topk(torch.ops.fairlap.topk(input, k, largest, sorted))
        if _pays(input, k, sorted):
            return torch.return_types.topk(_select_and_sort(_select, input, k, largest, sorted))
    return torch.topk(input, k, dim, largest, sorted, out=out)


def _has_our_form(input: Any, k: Any, dim: Any, largest: Any, sorted: Any) -> bool:
    return (
        isinstance(input, torch.Tensor)
        and input.dtype in FLOATS
        and (type(k) is int or isinstance(k, torch.SymInt))
        and type(largest) is bool
        and type(sorted) is bool
        and type(dim) is int
        and input.ndim > 0
        and (dim == -1 or dim == input.ndim - 1)
        and input.layout is torch.strided
        and not input.is_nested
        # torch.func and forward-mode AD have rules only for torch's own op.
        and not torch._C._are_functorch_transforms_active()
        and forward_ad._current_level < 0
    )


def _pays(input: torch.Tensor, k: int, sorted: bool) -> bool:
    width, is_cuda = input.shape[-1], input.is_cuda
    return (
        (is_cuda or width >= LEAST_CPU_WIDTH)
        and input.numel() >= (LEAST_SORTED_CUDA_KEYS if is_cuda and sorted else 1)
        and 0 < k <= MAX_K
        and k <= width <= MAX_WIDTH
        and (input.is_contiguous() or (input.ndim == 2 and input.stride(1) == 1))
        and not torch._C._get_deterministic_algorithms()
        and _has_kernel(input.device, input.dtype)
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
def _select(input: torch.Tensor, k: int, largest: bool, sorted: bool) -> Callable[[], Pair]:
    keys, shape = input.detach().view(-1, input.shape[-1]), (*input.shape[:-1], k)
    call = describe(keys, k, None, None, largest, sorted, None, None, None, keys_only=True)
    values = call.outputs[0].view(shape)
    indices = torch.empty(shape, dtype=torch.int64, device=keys.device)
    outputs = call.outputs[0], indices.view(-1, k)
    call = replace(call, outputs=outputs, negative_nans=_negative_nans(keys.dtype))
    return returning((values.detach(), indices), bind(call, None))


@_select.through_torch(differentiable=True)
def _(input: torch.Tensor, k: int, largest: bool, sorted: bool) -> Pair:
    pair: Pair = torch.ops.fairlap.topk(input, k, largest, sorted)
    return pair


def _select_and_sort(
    select: Callable[..., Pair], input: torch.Tensor, k: int, largest: bool, sorted: bool
) -> Pair:
    if not (sorted and input.is_cuda):
        return select(input, k, largest, sorted)
    values, indices = select(input, k, largest, False)
    values, order = values.sort(descending=largest)
    return values, indices.gather(-1, order)


def _kernel(input: torch.Tensor, k: int, largest: bool, sorted: bool) -> Pair:
    if _pays(input, k, sorted):
        return _select_and_sort(
            lambda *args: _select.run_dispatched(args, {}), input, k, largest, sorted
        )
    return _torch_topk(input, k, largest, sorted)


def _torch_topk(input: torch.Tensor, k: int, largest: bool, sorted: bool) -> Pair:
    values, indices = torch.topk(input, k, -1, largest, sorted)
    return values, indices


def _save(ctx: Any, inputs: tuple[Any, ...], output: Pair) -> None:
    ctx.width = inputs[0].shape[-1]
    ctx.save_for_backward(output[1])


def _backward(ctx: Any, gradient: torch.Tensor, _: torch.Tensor) -> tuple[Any, ...]:
    return scatter_gradient(gradient, ctx.saved_tensors[0], None, ctx.width), None, None, None


define(
    "topk(Tensor input, SymInt k, bool largest, bool sorted) -> (Tensor, Tensor)",
    _kernel,
    _torch_topk,
)
torch.library.register_autograd("fairlap::topk", _backward, setup_context=_save)
