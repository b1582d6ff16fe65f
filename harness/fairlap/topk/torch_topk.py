"""Mask, torch.topk, pad: what a PyTorch user would write."""

import math

import torch

from fairlap.jit.dispatch import Backend
from fairlap.launch import Launch
from fairlap.topk.call import Call
from fairlap.topk.variant import Variant


def _why_not(variant: Variant) -> str | None:
    return "torch_topk has no transforms" if variant.transform else None


def bind_torch_topk(call: Call) -> Launch:
    TORCH_TOPK.refuse_unsupported(Variant.of(call))
    keys, device = call.keys, call.keys.device
    count = min(call.k, keys.shape[1])
    columns = torch.arange(keys.shape[1], dtype=torch.int32, device=device)
    slots = torch.arange(call.k, dtype=torch.int32, device=device)
    worst = _worst_key(keys.dtype, call.largest)
    fillers = [
        torch.full((1, call.k), pad.item(), dtype=pad.dtype, device=device) for pad in call.pads
    ]

    def launch() -> None:
        masked, unfilled = keys, None
        if call.lengths is not None:
            past_the_end = columns >= call.lengths[:, None]
            masked, unfilled = keys.masked_fill(past_the_end, worst), past_the_end[:, :count]
        if call.tie_break:
            index = _sort_with_tie_break(call, columns)[:, :count]
            top = keys.gather(1, index)
        else:
            top, index = _select(masked, count, call)
        selected = [top]
        if len(call.outputs) == 2:
            selected.append(index.int() if call.values is None else call.values.gather(1, index))

        outputs = [output[:, : call.k] for output in call.outputs]
        rests = fillers or outputs
        if call.row_k is not None:
            unasked = slots >= call.row_k[:, None]
            rests = [torch.where(unasked, *pair) for pair in zip(outputs, rests, strict=True)]
            unfilled = unasked[:, :count] if unfilled is None else unfilled | unasked[:, :count]
        for output, items, rest in zip(outputs, selected, rests, strict=True):
            if unfilled is None:
                output[:, :count] = items
            else:
                torch.where(unfilled, rest[:, :count], items, out=output[:, :count])
            output[:, count:] = rest[:, count:]

    return launch


def _worst_key(dtype: torch.dtype, largest: bool) -> float:
    if dtype.is_floating_point:
        return -math.inf if largest else math.nan  # to torch, every NaN is above infinity
    return torch.iinfo(dtype).min if largest else torch.iinfo(dtype).max


def _select(masked: torch.Tensor, count: int, call: Call) -> tuple[torch.Tensor, torch.Tensor]:
    """Selects so that a short row's own keys come before masked ones of equal value.

    Unsorted torch.topk on CUDA does that, because it writes ties last and in column order. Its
    other forms do not, so those take a stable sort.
    """
    if masked.is_cuda and not call.sorted and call.row_k is None:
        top, index = masked.topk(count, largest=call.largest, sorted=False)
    else:
        top, index = masked.sort(descending=call.largest, stable=True)
    return top[:, :count], index[:, :count]


def _sort_with_tie_break(call: Call, columns: torch.Tensor) -> torch.Tensor:
    """Each row's columns, best first. Floats order by their bits, as in the other backends."""
    ranks, width = call.keys, call.keys.shape[1]
    if ranks.is_floating_point():
        bits = ranks.view(getattr(torch, f"int{8 * ranks.itemsize}"))
        ranks = torch.where(bits < 0, bits ^ torch.iinfo(bits.dtype).max, bits)
    lengths = width if call.lengths is None else call.lengths.clamp(0, width)[:, None]
    is_key, order = columns < lengths, columns.long().expand_as(ranks)
    if call.tie_break == "larger_index":
        order = torch.where(is_key, lengths - 1 - order, order)
    ranks = ranks.gather(1, order).masked_fill(~is_key, _worst_key(ranks.dtype, call.largest))
    return order.gather(1, ranks.argsort(descending=call.largest, stable=True))


TORCH_TOPK = Backend(("cpu", "cuda"), bind_torch_topk, why_not=_why_not)
