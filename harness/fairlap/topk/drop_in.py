"""`torch.topk`, on fairlap's kernels wherever they are faster."""

import warnings
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from torch.compiler import is_compiling

from fairlap.binding.registration import define
from fairlap.binding.tracing import PLAIN_TYPES, is_in_torch_func, is_intercepted, needs_gradient
from fairlap.common.torch_private import may_have_tangents
from fairlap.errors import FairlapError
from fairlap.jit import Library
from fairlap.topk.backends import CPU_LIBRARY, OP_LIBRARY
from fairlap.topk.limits import FLOATS, MAX_WIDTH
from fairlap.topk.native import MAX_K, native_library
from fairlap.topk.ops import binding
from fairlap.topk.variant import Variant

Pair = tuple[torch.Tensor, torch.Tensor]
_Result = torch.return_types.topk

MIN_CPU_WIDTH = 1 << 12  # below this torch.topk is as fast


def topk(
    input: torch.Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    out: Pair | None = None,
    axis: int | None = None,
) -> torch.return_types.topk:
    """A drop-in for `torch.topk`, with its shapes, dtypes, NaN order, errors and gradient.

    fairlap's kernels take float32, float16 and bfloat16 along the last dimension, with k up to
    4,096. Every other call goes to `torch.topk`. As there, which of equal keys is selected is not
    specified. `axis` is another name for `dim`.

    Returns:
        values: The shape and dtype of `input`, with `k` in `dim`.
        indices: The same shape, int64.

    Example:
        >>> values, indices = topk(torch.tensor([[5.0, 1, 9, 7]]), 2)
        >>> values.tolist(), indices.tolist()
        ([[9.0, 7.0]], [[2, 3]])
    """
    if axis is not None:
        if dim != -1:
            raise TypeError("topk takes dim or axis, not both")
        dim = axis
    # Sizes may be symbolic while compiling, so then the registered op looks at them.
    may_be_ours = out is None and (is_compiling() or _is_large_enough(input))
    if may_be_ours and (pair := _on_our_kernels(input, k, dim, largest, sorted)):
        return _Result(pair)
    return torch.topk(input, k, dim, largest, sorted, out=out)


def _is_large_enough(input: Any) -> bool:
    return isinstance(input, torch.Tensor) and (
        input.is_cuda or (input.ndim > 0 and input.shape[-1] >= MIN_CPU_WIDTH and input.is_cpu)
    )


def _on_our_kernels(
    input: torch.Tensor, k: int, dim: int, largest: bool, sorted: bool
) -> Pair | None:
    """Which code serves a call follows from the call alone, as a checkpoint needs."""
    if not _has_our_form(input, k, dim, largest, sorted):
        return None
    is_plain = type(input) in PLAIN_TYPES
    if is_plain and not is_compiling() and _fits(input, k):
        try:
            pair: Pair = _BINDING.functions.run(input, k, largest, sorted, None)
        except ValueError:
            return None
        if pair is not NotImplemented:
            return pair
    is_seen = is_compiling() or is_intercepted()
    # A subclass that wraps other tensors, such as DTensor, has rules only for torch's own op.
    is_known = is_plain or (is_seen and not hasattr(input, "__tensor_flatten__"))
    if not is_known or may_have_tangents() or is_in_torch_func():
        return None
    select = _REGISTERED if is_seen or needs_gradient((input,)) else _select
    return select(input, k, largest, sorted)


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
    shape = input.shape
    return (
        0 < k <= MAX_K
        and k <= shape[-1] <= MAX_WIDTH
        and (input.is_contiguous() or (len(shape) == 2 and input.stride(1) == 1))
        and _has_kernel(input.get_device(), input.dtype)
    )


def _select(input: torch.Tensor, k: int, largest: bool, sorted: bool) -> Pair:
    if _is_large_enough(input) and _fits(input, k):
        with suppress(ValueError):  # such as a misaligned tensor, or a negated view
            pair: Pair = _BINDING.run(input, k, largest, sorted, None)
            return pair
    return _torch_topk(input, k, largest, sorted)


_BINDING = binding(
    "topk",
    "Tensor input, SymInt k, bool largest, bool sorted, str? impl, Tensor(a!) values, "
    "Tensor(b!) indices",
    has_gradient=True,
)


def libraries_for(device: str, dtype: torch.dtype) -> tuple[Library, Library]:
    """They serve every size, and both directions."""
    negative_nans = round(1 / torch.finfo(dtype).eps) - 1  # one for each mantissa but zero
    variant = Variant(key=dtype, value_bytes=8, negative_nans=negative_nans)
    return OP_LIBRARY, native_library(variant) if device == "cuda" else CPU_LIBRARY


@cache
def _has_kernel(gpu: int, dtype: torch.dtype) -> bool:
    device = torch.device("cpu") if gpu < 0 else torch.device("cuda", gpu)
    try:
        for library in libraries_for(device.type, dtype):
            library.load(device)
    except FairlapError as error:
        warnings.warn(f"fairlap's topk uses torch.topk on {device}: {error}", stacklevel=5)
        return False
    return True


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


_REGISTERED = define(
    "topk(Tensor input, SymInt k, bool largest, bool sorted) -> (Tensor, Tensor)",
    _select,
    _torch_topk,
)
torch.library.register_autograd(_REGISTERED, _backward, setup_context=_save)
