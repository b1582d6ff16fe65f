"""The top-k ops as torch knows them.

`batched_topk` returns keys and indices, and has a gradient. The others write in place.
"""

import warnings
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from fairlap.binding.plans import Arguments, Keywords
from fairlap.binding.registration import register
from fairlap.binding.tracing import is_in_torch_func, may_need_gradient, needs_gradient
from fairlap.common.arguments import as_pair
from fairlap.topk.call import DTYPES, ROW_K_NEEDS_OUT, as_flag
from fairlap.topk.gradient import filled_slots, gather, scatter
from fairlap.topk.ops import (
    batched_topk,
    batched_topk_keys,
    top_k_page_table_transform,
    top_k_ragged_transform,
)
from fairlap.topk.padding import OutputPadding, as_number, as_pad

Tensor = torch.Tensor
_OPS = torch.ops.fairlap
_TIES = "str? tie_break, bool deterministic"
_OPTIONS = f"bool largest, bool sorted, {_TIES}, Scalar? key_pad, Scalar? value_pad, str? impl"


def _options(*values: Any) -> Keywords:
    """From the arguments of `_OPTIONS`, those of `batched_topk`."""
    largest, sorted, tie_break, deterministic, key_pad, value_pad, impl = values
    padding = None if key_pad is None else OutputPadding(key_pad, value_pad)
    ties = {"tie_break": tie_break, "deterministic": deterministic}
    return {"largest": largest, "sorted": sorted, **ties, "padding": padding, "impl": impl}


def _order(
    largest: bool, sorted: bool, tie_break: str | None, deterministic: bool
) -> tuple[Any, ...]:
    """torch would take None or a number for a bool."""
    return as_flag("largest", largest), as_flag("sorted", sorted), *_ties(tie_break, deterministic)


def _ties(tie_break: str | None, deterministic: bool) -> tuple[str | None, bool]:
    return tie_break, as_flag("deterministic", deterministic)


def _pads(padding: OutputPadding | None) -> tuple[float | None, float | None]:
    if padding is None:
        return None, None
    value = None if padding.value is None else _scalar("padding.value", padding.value)
    return _scalar("padding.key", padding.key), value


def _scalar(name: str, pad: object) -> float:
    """torch's Scalar holds no int beyond int64."""
    number = as_number(name, pad)
    return float(number) if isinstance(number, int) and not -(2**63) <= number < 2**63 else number


def _slots(keys: Tensor, k: int, dtype: torch.dtype) -> Tensor:
    slots = torch.sym_max(k, 0) if isinstance(k, torch.SymInt) else max(k, 0)
    return keys.new_empty((keys.shape[0], slots), dtype=dtype)


def _both_ks(k: int | Tensor) -> tuple[int, Tensor | None]:
    return (0, k) if isinstance(k, Tensor) else (k, None)


def _with_gradient(
    keys: Tensor, k: int, lengths: Tensor | None, order: tuple[Any, ...], *pads_and_impl: Any
) -> tuple[Tensor, Tensor]:
    # torch.func cannot differentiate a registered op.
    is_in_func = is_in_torch_func()
    selected = keys.detach() if is_in_func else keys
    top, indices = _OPS.batched_topk(selected, k, lengths, *order, *pads_and_impl)
    return gather(keys, indices, lengths, pads_and_impl[0]) if is_in_func else top, indices


def _warn_of_lost_gradient(*inputs: Tensor | None) -> None:
    if not torch.compiler.is_compiling() and needs_gradient(*inputs):
        message = "a top-k with `out` has no gradient. Remove `out`, or detach the inputs."
        warnings.warn(message, stacklevel=5)


@register(
    batched_topk,
    f"batched_topk(Tensor keys, SymInt k, Tensor? lengths, {_OPTIONS}) -> (Tensor, Tensor)",
    lambda keys, k, *rest: (_slots(keys, k, keys.dtype), _slots(keys, k, torch.int32)),
)
def _(keys: Tensor, k: int, lengths: Tensor | None, *options: Any) -> tuple[Arguments, Keywords]:
    return (keys, k), _options(*options) | {"lengths": lengths}


def _save(ctx: Any, inputs: Arguments, output: tuple[Tensor, Tensor]) -> None:
    keys, _, lengths, *_ = inputs
    ctx.width, ctx.argument_count = keys.shape[1], len(inputs)
    # Not `lengths` itself, which an engine changes in place before the backward pass.
    ctx.save_for_backward(output[1], filled_slots(output[1], lengths, ctx.width))


def _backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    indices, is_filled = ctx.saved_tensors
    others = (None,) * (ctx.argument_count - 1)
    return scatter(gradient, indices, is_filled, ctx.width), *others


torch.library.register_autograd("fairlap::batched_topk", _backward, setup_context=_save)


@register(
    batched_topk,
    "batched_topk_out(Tensor keys, SymInt k, Tensor? row_k, Tensor? lengths, Tensor? values, "
    f"Tensor(a!) keys_out, Tensor(b!) values_out, {_OPTIONS}) -> ()",
)
def _(*given: Any) -> tuple[Arguments, Keywords]:
    keys, k, row_k, lengths, values, keys_out, values_out, *options = given
    tensors = {"lengths": lengths, "values": values, "out": (keys_out, values_out)}
    return (keys, k if row_k is None else row_k), _options(*options) | tensors


@batched_topk.through_torch(differentiable=True)
def _batched_topk(
    keys: Tensor,
    k: Any,
    *,
    lengths: Tensor | None = None,
    values: Tensor | None = None,
    largest: bool = True,
    sorted: bool = False,
    tie_break: str | None = None,
    deterministic: bool = False,
    padding: OutputPadding | None = None,
    out: tuple[Tensor, Tensor] | None = None,
    impl: str | None = None,
) -> tuple[Tensor, Tensor]:
    order, (key_pad, value_pad) = _order(largest, sorted, tie_break, deterministic), _pads(padding)
    if out is not None:
        _warn_of_lost_gradient(keys, values)
    elif isinstance(k, Tensor):
        raise TypeError(ROW_K_NEEDS_OUT)
    elif values is None:
        return _with_gradient(keys, k, lengths, order, key_pad, value_pad, impl)
    elif may_need_gradient(keys, values):
        if values.shape != keys.shape or values.dtype not in DTYPES:
            raise TypeError("values must have the shape of keys, and a dtype that keys may have")
        if padding is not None and not torch.compiler.is_compiling():
            with _disable_current_modes():
                as_pad("padding.value", value_pad, values.dtype)
        index_pad = None if padding is None else -1
        top, indices = _with_gradient(keys, k, lengths, order, key_pad, index_pad, impl)
        return top, gather(values, indices, lengths, value_pad)
    else:
        out = _slots(keys, k, keys.dtype), _slots(keys, k, values.dtype)
    keys_out, values_out = as_pair(out, "keys_out, values_out")
    inputs = keys.detach(), *_both_ks(k), lengths, None if values is None else values.detach()
    _OPS.batched_topk_out(*inputs, keys_out, values_out, *order, key_pad, value_pad, impl)
    return keys_out, values_out


@register(
    batched_topk_keys,
    "batched_topk_keys(Tensor keys, SymInt k, Tensor? row_k, Tensor? lengths, Tensor(a!) out, "
    f"{_OPTIONS}) -> ()",
)
def _(*given: Any) -> tuple[Arguments, Keywords]:
    keys, k, row_k, lengths, out, *options = given
    keywords = _options(*options) | {"lengths": lengths, "out": out}
    del keywords["tie_break"]
    return (keys, k if row_k is None else row_k), keywords


@batched_topk_keys.through_torch(differentiable=True)
def _batched_topk_keys(
    keys: Tensor,
    k: Any,
    *,
    lengths: Tensor | None = None,
    largest: bool = True,
    sorted: bool = False,
    deterministic: bool = False,
    padding: OutputPadding | None = None,
    out: Tensor | None = None,
    impl: str | None = None,
) -> Tensor:
    order, (key_pad, value_pad) = _order(largest, sorted, None, deterministic), _pads(padding)
    if out is not None:
        _warn_of_lost_gradient(keys)
    elif isinstance(k, Tensor):
        raise TypeError(ROW_K_NEEDS_OUT)
    elif value_pad is None and may_need_gradient(keys):
        index_pad = None if padding is None else -1
        return _with_gradient(keys, k, lengths, order, key_pad, index_pad, impl)[0]
    else:
        out = _slots(keys, k, keys.dtype)
    _OPS.batched_topk_keys(
        keys.detach(), *_both_ks(k), lengths, out, *order, key_pad, value_pad, impl
    )
    return out


@register(
    top_k_ragged_transform,
    "top_k_ragged_transform(Tensor input, Tensor offsets, Tensor lengths, SymInt k, "
    f"Tensor? row_starts, {_TIES}, Tensor(a!) out, str? impl) -> ()",
)
def _(*given: Any) -> tuple[Arguments, Keywords]:
    names = "row_starts", "tie_break", "deterministic", "out", "impl"
    return given[:4], dict(zip(names, given[4:], strict=True))


@top_k_ragged_transform.through_torch()
def _ragged(
    input: Tensor,
    offsets: Tensor,
    lengths: Tensor,
    k: int,
    *,
    row_starts: Tensor | None = None,
    tie_break: str | None = None,
    deterministic: bool = False,
    out: Tensor | None = None,
    impl: str | None = None,
) -> Tensor:
    out = _slots(input, k, torch.int32) if out is None else out
    ties = _ties(tie_break, deterministic)
    _OPS.top_k_ragged_transform(input.detach(), offsets, lengths, k, row_starts, *ties, out, impl)
    return out


@register(
    top_k_page_table_transform,
    "top_k_page_table_transform(Tensor input, Tensor src_page_table, Tensor lengths, SymInt k, "
    "Tensor? row_to_batch, Tensor? row_starts, SymInt page_size, Tensor? page_table_row_starts, "
    f"{_TIES}, Tensor(a!) out, Tensor(b!)? out_raw_indices, str? impl) -> ()",
)
def _(*given: Any) -> tuple[Arguments, Keywords]:
    names = "row_starts", "page_size", "page_table_row_starts", "tie_break", "deterministic"
    return given[:5], dict(zip((*names, "out", "out_raw_indices", "impl"), given[5:], strict=True))


@top_k_page_table_transform.through_torch()
def _page_table(
    input: Tensor,
    src_page_table: Tensor,
    lengths: Tensor,
    k: int,
    row_to_batch: Tensor | None = None,
    *,
    row_starts: Tensor | None = None,
    page_size: int = 1,
    page_table_row_starts: Tensor | None = None,
    tie_break: str | None = None,
    deterministic: bool = False,
    out: Tensor | None = None,
    out_raw_indices: Tensor | None = None,
    impl: str | None = None,
) -> Tensor:
    out = _slots(input, k, torch.int32) if out is None else out
    _OPS.top_k_page_table_transform(
        *(input.detach(), src_page_table, lengths, k, row_to_batch, row_starts),
        *(page_size, page_table_row_starts, *_ties(tie_break, deterministic)),
        *(out, out_raw_indices, impl),
    )
    return out
