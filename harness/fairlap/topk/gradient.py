"""Moves items between a row and its top-k slots, leaving out the slots that hold pads."""

import torch

Tensor = torch.Tensor


def filled_slots(indices: Tensor, lengths: Tensor | None, width: int) -> Tensor:
    slots = torch.arange(indices.shape[1], device=indices.device)
    # Not lengths.clamp: under jit.trace `width` is a CPU tensor, which only comparisons accept.
    return slots < width if lengths is None else (slots < width) & (slots < lengths[:, None])


def gather(source: Tensor, indices: Tensor, lengths: Tensor | None, pad: float | None) -> Tensor:
    """Made of torch's own ops, so that every kind of differentiation follows it."""
    width = source.shape[1]
    is_filled = filled_slots(indices, lengths, width)
    columns = indices.where(is_filled, 0).long()
    taken = source.gather(1, columns) if width else source.new_zeros(indices.shape)
    return taken.masked_fill(~is_filled, 0 if pad is None else pad)


def scatter(gradient: Tensor, indices: Tensor, is_filled: Tensor, width: int) -> Tensor:
    zeros, columns = gradient.new_zeros((gradient.shape[0], width)), indices.where(is_filled, 0)
    return zeros.scatter_add(1, columns.long(), gradient.where(is_filled, 0)) if width else zeros
