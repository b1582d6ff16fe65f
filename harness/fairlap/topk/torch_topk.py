"""Mask, torch.topk, pad: what a PyTorch user would write."""

import math
from functools import partial

import torch

from fairlap.binding.backend import Backend, Call
from fairlap.launch import Launch
from fairlap.topk.variant import Variant


def _why_not(variant: Variant) -> str | None:
    return "torch_topk has no transforms" if variant.transform else None


def _bind(variant: Variant, call: Call[Variant]) -> Launch:
    """`variant` is the call's, with any tie-break that torch's deterministic setting adds."""
    given, device = call.arguments, call.device
    keys, values = given["keys"], given["values"]
    lengths, row_k = (
        None if one is None else one.reshape(-1, 1) for one in (given["lengths"], given["row_k"])
    )
    outputs = [given[name] for name in ("out", "keys_out", "values_out") if name in given]
    k = max(given["k"], 0) if row_k is None else outputs[0].shape[1]
    outputs = [output[:, :k] for output in outputs]
    count = min(k, keys.shape[1])
    columns = torch.arange(keys.shape[1], dtype=torch.int32, device=device)
    slots = torch.arange(k, dtype=torch.int32, device=device)
    worst = _worst_key(keys.dtype, variant.largest)
    pads = given["key_pad"], given["value_pad"]
    if variant.has_default_pads:
        pads = math.inf if math.isnan(worst) else worst, -1
    fillers = [
        output.new_full((1, k), float(pad) if output.is_floating_point() else int(pad))
        for output, pad in zip(outputs, pads, strict=False)
        if variant.padded
    ]

    def launch() -> None:
        masked, unfilled = keys, None
        if lengths is not None:
            past_the_end = columns >= lengths
            masked, unfilled = keys.masked_fill(past_the_end, worst), past_the_end[:, :count]
        if variant.tie_break:
            index = _sort_with_tie_break(variant, keys, lengths, columns)[:, :count]
            top = keys.gather(1, index)
        else:
            top, index = _select(
                masked, count, variant.largest, variant.sorted or row_k is not None
            )
        selected = [top]
        if len(outputs) == 2:
            selected.append(index.int() if values is None else values.gather(1, index))

        rests = fillers or outputs
        if row_k is not None:
            unasked = slots >= row_k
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


def _select(
    masked: torch.Tensor, count: int, largest: bool, sorted: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """Selects so that a short row's own keys come before masked ones of equal value.

    Unsorted torch.topk on CUDA does that, because it writes ties last and in column order. Its
    other forms do not, so those take a stable sort.
    """
    if masked.is_cuda and not sorted:
        top, index = masked.topk(count, largest=largest, sorted=False)
    else:
        top, index = masked.sort(descending=largest, stable=True)
    return top[:, :count], index[:, :count]


def _sort_with_tie_break(
    variant: Variant, keys: torch.Tensor, lengths: torch.Tensor | None, columns: torch.Tensor
) -> torch.Tensor:
    """Each row's columns, best first. Floats order by their bits, as in the other backends."""
    ranks, width = keys, keys.shape[1]
    if ranks.is_floating_point():
        bits = ranks.view(getattr(torch, f"int{8 * ranks.itemsize}"))
        ranks = torch.where(bits < 0, bits ^ torch.iinfo(bits.dtype).max, bits)
    ends = width if lengths is None else lengths.clamp(0, width)
    is_key, order = columns < ends, columns.long().expand_as(ranks)
    if variant.tie_break == "larger_index":
        order = torch.where(is_key, ends - 1 - order, order)
    ranks = ranks.gather(1, order).masked_fill(~is_key, _worst_key(ranks.dtype, variant.largest))
    return order.gather(1, ranks.argsort(descending=variant.largest, stable=True))


TORCH_TOPK = Backend(("cpu", "cuda"), lambda variant: partial(_bind, variant), why_not=_why_not)
