"""`torch.topk` as a peer, with no work that a torch user would not do.

The op's `impl="torch_topk"` does more: it writes int32 indices and any pads into given outputs.
"""

from functools import partial

import torch
from torch.nn.functional import pad

from fairlap.benchmarks.topk.workloads import FULL_ROWS, output_names
from fairlap.errors import Skipped
from fairlap.family import Inputs
from fairlap.launch import Allocating, Launch


def prepare(inputs: Inputs) -> Launch:
    if "transform" in inputs:
        raise Skipped("torch_topk has no transforms")
    if inputs["tie_break"]:
        raise Skipped("torch_topk has no tie_break")
    if inputs["keys"].isnan().any():
        raise Skipped("torch.topk orders NaNs differently")
    if FULL_ROWS in inputs.known:
        options = {name: inputs[name] for name in ("k", "largest", "sorted")}
        return Allocating(partial(torch.topk, inputs["keys"], **options), *output_names(inputs))
    return _masked(inputs)


def _masked(inputs: Inputs) -> Launch:
    """The mask is the worst key, which is also the keys' pad. So only the indices need padding."""
    keys, lengths, k = inputs["keys"], inputs["lengths"][:, None], inputs["k"]
    largest, is_sorted, padding = inputs["largest"], inputs["sorted"], inputs["padding"]
    # Unsorted, torch.topk takes equal keys in column order, so a row's own come before its mask.
    if is_sorted and (keys == padding.key).any():
        raise Skipped("sorted, torch.topk may put a masked slot before a key that equals the mask")
    count = min(k, keys.shape[1])
    columns = torch.arange(keys.shape[1], dtype=torch.int32, device=keys.device)

    def call() -> tuple[torch.Tensor, torch.Tensor]:
        past_the_end = columns >= lengths
        top, indices = keys.masked_fill(past_the_end, padding.key).topk(
            count, largest=largest, sorted=is_sorted
        )
        if padding.value is None:  # keys alone
            return top if count == k else pad(top, (0, k - count), value=padding.key), indices
        indices.masked_fill_(past_the_end[:, :count], padding.value)
        if count == k:
            return top, indices
        tail = 0, k - count
        return pad(top, tail, value=padding.key), pad(indices, tail, value=padding.value)

    return Allocating(call, *output_names(inputs))
