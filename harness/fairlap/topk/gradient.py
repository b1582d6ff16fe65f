"""The gradient of a top-k: that of the items which it selects. None flows through pads."""

from typing import Any

import torch

from fairlap.binding.binding import Binding
from fairlap.binding.op import Run
from fairlap.binding.registration import check_shapes, define
from fairlap.binding.tracing import is_in_torch_func
from fairlap.common.torch_private import may_have_tangents

Tensor = torch.Tensor


def register_gradient(binding: Binding[Any], new_results: Run[Any]) -> Run[Any]:
    """Registers batched_topk with new results, and returns the `with_gradient` of its op."""

    def fake(*args: Any) -> Any:
        check_shapes(binding, args)
        return new_results(*args)

    inputs = binding.schema.partition(", Tensor(a!)")[0]
    select = define(f"batched_topk({inputs}) -> (Tensor, Tensor)", binding.run, fake)
    torch.library.register_autograd(select, _backward, setup_context=_save)

    def with_gradient(
        keys: Tensor, k: Any, row_k: Any, lengths: Tensor | None, values: Tensor | None, *rest: Any
    ) -> tuple[Tensor, Tensor]:
        *others, value_pad, is_new, impl = rest
        if values is not None and not torch.compiler.is_dynamo_compiling():
            check_shapes(binding, (keys, k, row_k, lengths, values, *rest))
        index_pad = value_pad if values is None or value_pad is None else -1
        options = *others, index_pad, is_new, impl
        # Neither of these follows a registered op's gradient, so they get torch's own gather.
        gathers_keys = is_in_torch_func() or may_have_tangents()
        top, indices = select(
            keys.detach() if gathers_keys else keys, k, row_k, lengths, None, *options
        )
        if gathers_keys:
            top = _gather(keys, indices, lengths, top)
        if values is None:
            return top, indices
        pad = values.new_full((), -1 if value_pad is None else value_pad)
        return top, _gather(values, indices, lengths, pad)

    return with_gradient


def _filled_slots(indices: Tensor, lengths: Tensor | None, width: int) -> Tensor:
    slots = torch.arange(indices.shape[1], device=indices.device)
    # Not lengths.clamp: under jit.trace `width` is a CPU tensor, which only comparisons accept.
    return slots < width if lengths is None else (slots < width) & (slots < lengths.reshape(-1, 1))


def _gather(source: Tensor, indices: Tensor, lengths: Tensor | None, pads: Tensor) -> Tensor:
    width = source.shape[1]
    is_filled = _filled_slots(indices, lengths, width)
    columns = indices.where(is_filled, 0).long()
    taken = source.gather(1, columns) if width else source.new_zeros(indices.shape)
    return taken.where(is_filled, pads)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    keys, _, _, lengths, *_ = inputs
    ctx.width, ctx.argument_count = keys.shape[1], len(inputs)
    # Not `lengths` itself, which an engine changes in place before the backward pass.
    ctx.save_for_backward(output[1], _filled_slots(output[1], lengths, ctx.width))


def _backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    indices, is_filled = ctx.saved_tensors
    of_keys = gradient.new_zeros((gradient.shape[0], ctx.width))
    if ctx.width:
        columns = indices.where(is_filled, 0).long()
        of_keys = of_keys.scatter_add(1, columns, gradient.where(is_filled, 0))
    return of_keys, *(None,) * (ctx.argument_count - 1)
