"""A small call of each public op, in each of the forms that torch sees differently."""

import math

import pytest
import torch

from fairlap import ngram, topk
from fairlap.topk import OutputPadding
from ngram_calls import Batch, Row, arguments_of, to_tensors

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
PADDING = OutputPadding(-math.inf, -1)
# One warp holds such a row, so that even an unsorted result has the same order in every call.
WIDTH = 16


def scores(device, rows=3, width=WIDTH, seed=0):
    """Distinct within each row."""
    generator = torch.Generator().manual_seed(seed)
    return torch.rand(rows, width, generator=generator).argsort().float().to(device)


def calls(device, rows=3, seed=0):
    """By name: the op, and its arguments."""

    def int32(*shape, fill=-7):
        return torch.full(shape, fill, dtype=torch.int32, device=device)

    keys = scores(device, rows, seed=seed)
    lengths = torch.arange(rows, device=device) * 7 % WIDTH + 2
    short = {"keys": keys, "k": 4, "lengths": lengths, "padding": PADDING}
    keys_alone = short | {"padding": OutputPadding(-1.0)}
    table = torch.arange(rows * 4, dtype=torch.int32, device=device).view(rows, 4)
    paged = {"input": keys, "src_page_table": table, "lengths": lengths, "k": 4, "page_size": 4}
    history = {"tokens": keys.int() % 3, "lengths": lengths.int(), "min_n": 1, "max_n": 2, "k": 3}
    found = {
        "required": (topk.batched_topk, {"keys": keys, "k": 4}),
        "padded": (topk.batched_topk, short),
        "values": (topk.batched_topk, short | {"values": keys.long() * 2}),
        "out": (topk.batched_topk, short | {"out": (int32(rows, 5).float(), int32(rows, 5))}),
        "keys": (topk.batched_topk_keys, keys_alone),
        "row_k": (
            topk.batched_topk_keys,
            keys_alone | {"k": lengths % 3, "out": int32(rows, 4).float()},
        ),
        "ragged": (
            topk.top_k_ragged_transform,
            {"input": keys, "offsets": lengths * 100, "lengths": lengths, "k": 4},
        ),
        "paged": (topk.top_k_page_table_transform, paged),
        "ends": (
            topk.top_k_ragged_transform,
            {"input": keys, "offsets": None, "lengths": None, "k": 4, "row_ends": lengths},
        ),
        "compressed": (topk.top_k_page_table_transform, paged | {"compress_ratio": 2}),
        "lookup_pads": (
            ngram.prompt_lookup,
            history | {"pad": lengths, "out": (int32(rows, 3).long(), int32(rows))},
        ),
        "raw": (topk.top_k_page_table_transform, paged | {"out_raw_indices": int32(rows, 4)}),
        "drop_in": (
            topk.topk,
            {"input": scores(device, rows, 5000, seed), "k": 1, "sorted": False},
        ),
        "lookup": (ngram.prompt_lookup, history),
        "lookup_out": (ngram.prompt_lookup, history | {"out": (int32(rows, 3), int32(rows))}),
        "lookup_options": (
            ngram.prompt_lookup,
            history
            | {"rows": lengths[1:] % rows, "max_counts": lengths[1:] % 4, "match_factor": 1.5}
            | {"stop_tokens": [2, 5], "vocab_size": 3, "out_match_lengths": int32(rows - 1)},
        ),
    }
    for name in ("ngram_match", "ngram_match_split", "hybrid_mtp_ngram"):
        row = Row([1, 2, 3 + seed, 4, 5], [9, 1, 2], drafts=2, own=1)
        arguments = to_tensors(arguments_of(Batch([row] * rows, max_n=2, op=name)), device)
        found[name] = getattr(ngram, name), arguments
    return found


NAMES = list(calls("cpu"))


def as_function(name, device, **options):
    """A function of the call's tensors alone, which returns its results and its tensors."""
    op, arguments = calls(device, **options)[name]
    leaves, shape = torch.utils._pytree.tree_flatten(arguments)
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    others = [None if place in places else leaf for place, leaf in enumerate(leaves)]

    def function(*tensors):
        given = list(others)
        for place, tensor in zip(places, tensors, strict=True):
            given[place] = tensor
        result = op(**torch.utils._pytree.tree_unflatten(given, shape))
        results = () if result is None else result if isinstance(result, tuple) else (result,)
        return tuple(one.clone() for one in (*results, *tensors))

    return function, [leaves[place] for place in places]


def assert_same_as_eager(traced, name, device, **options):
    """`traced` stands for the function of `as_function`."""
    function, tensors = as_function(name, device, **options)
    found = traced(*as_function(name, device, **options)[1])
    torch.testing.assert_close(tuple(found), function(*tensors), rtol=0, atol=0)
