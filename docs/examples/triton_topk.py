"""Adds a Triton kernel to the built-in top-k family: one program per row takes k maxima."""

import torch
import triton
import triton.language as tl

from fairlap.errors import Skipped
from fairlap.family import Implementation, Inputs
from fairlap.launch import Launch


@triton.jit
def top_k(keys, lengths, keys_out, values_out, width, k, key_pad, value_pad, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    length = tl.minimum(tl.load(lengths + row), width)
    columns = tl.arange(0, BLOCK)
    bits = tl.load(keys + row * width + columns, columns < length).to(tl.int32, bitcast=True)
    # An integer that orders as the key does, with the column in its low half.
    ranks = ((bits ^ ((bits >> 31) & 0x7FFFFFFF)).to(tl.int64) << 32) | columns
    taken = tl.full((), -(2**63), tl.int64)
    ranks = tl.where(columns < length, ranks, taken)
    for slot in range(k):
        best = tl.max(ranks)
        ranks = tl.where(ranks == best, taken, ranks)
        high = (best >> 32).to(tl.int32)
        key = (high ^ ((high >> 31) & 0x7FFFFFFF)).to(tl.float32, bitcast=True)
        tl.store(keys_out + row * k + slot, tl.where(slot < length, key, key_pad))
        tl.store(values_out + row * k + slot, tl.where(slot < length, best.to(tl.int32), value_pad))


def prepare(inputs: Inputs) -> Launch:
    if "transform" in inputs:
        raise Skipped("it has no transforms")
    keys, k, padding = inputs["keys"], inputs["k"], inputs["padding"]
    rows, width = keys.shape
    if keys.dtype != torch.float32 or not inputs["largest"] or inputs["tie_break"]:
        raise Skipped("it takes the largest float32 keys, with no tie-break")
    if width > 4096 or k > 128:
        raise Skipped("it is for k up to 128 in rows up to 4,096")
    tensors = keys, inputs["lengths"], inputs["keys_out"], inputs["values_out"]
    block = 256 if width <= 256 else 4096
    return lambda: top_k[(rows,)](*tensors, width, k, padding.key, padding.value, BLOCK=block)


IMPLEMENTATIONS = {
    "topk": [
        Implementation(
            name="triton_maxima",
            summary="k maxima, in Triton.",
            prepare=prepare,
            call=prepare,
            device="cuda",
        )
    ]
}
