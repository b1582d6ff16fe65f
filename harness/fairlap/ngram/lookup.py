"""prompt_lookup's arguments, validated and laid out as kernels/ngram/lookup.h declares them."""

import ctypes
from collections.abc import Mapping
from typing import Any, Literal, get_args

import torch

from fairlap.common.arguments import (
    Tensor,
    as_int,
    as_pair,
    as_tensor,
    common_device,
    refuse_overlap,
)
from fairlap.errors import unknown
from fairlap.ngram.layout import MAX_ROW_TOKENS, Call, Column, Matrix, check_shapes, pattern_sizes

Occurrence = Literal["first", "last"]
_DRAFTS, _COUNTS = "out[0]", "out[1]"


class Lookup(ctypes.Structure):
    _fields_ = (
        ("prompts", Matrix),
        ("lengths", Column),
        ("draft_tokens", Matrix),
        ("counts", Column),
        ("pad", ctypes.c_int64),
        ("scratch", ctypes.c_void_p),
        ("batch", ctypes.c_int32),
        ("max_ngram_size", ctypes.c_int32),
        ("min_ngram_size", ctypes.c_int32),
        ("prefers_last", ctypes.c_bool),
    )


def lookup_call(
    tokens: Tensor,
    lengths: Tensor,
    *,
    min_n: int,
    max_n: int,
    k: int,
    match: Occurrence,
    pad: int,
    out: tuple[Tensor, Tensor] | None,
) -> Call:
    tokens = as_tensor("tokens", tokens, torch.int32, torch.int64)
    tensors = {"tokens": tokens, "lengths": as_tensor("lengths", lengths, torch.int32)}
    tensors |= _given_outputs(out, tokens.dtype)
    device = common_device(tensors)
    batch = check_shapes(tensors, ("tokens", _DRAFTS))
    shortest, longest = pattern_sizes(min_n=min_n, max_n=max_n)
    k = as_int("k", k, least=0)
    if k > MAX_ROW_TOKENS:
        raise ValueError(f"k is {k:,}; the limit is {MAX_ROW_TOKENS:,}")
    if not isinstance(match, str) or match not in get_args(Occurrence):
        raise ValueError(unknown("match", match, get_args(Occurrence)))
    pad, limits = as_int("pad", pad), torch.iinfo(tokens.dtype)
    if not limits.min <= pad <= limits.max:
        raise ValueError(f"pad is {pad}, which {tokens.dtype} cannot hold")

    if out is None:
        tensors[_DRAFTS] = torch.empty((batch, k), dtype=tokens.dtype, device=device)
        tensors[_COUNTS] = torch.empty(batch, dtype=torch.int32, device=device)
    elif tensors[_DRAFTS].shape[1] != k:
        raise ValueError(f"{_DRAFTS} has {tensors[_DRAFTS].shape[1]:,} slots a row, but k is {k:,}")
    else:
        refuse_overlap(tensors, (_DRAFTS, _COUNTS))
    lookup = Lookup(
        prompts=Matrix.of(tokens),
        lengths=Column.of(tensors["lengths"]),
        draft_tokens=Matrix.of(tensors[_DRAFTS]),
        counts=Column.of(tensors[_COUNTS]),
        pad=pad,
        batch=batch,
        max_ngram_size=longest,
        min_ngram_size=shortest,
        prefers_last=match == "last",
    )
    return Call(lookup, tensors, device, f"fairlap_lookup_int{8 * tokens.itemsize}")


def describe_lookup(arguments: Mapping[str, Any]) -> Call:
    """The call, for a caller that holds its arguments by name, as a plug-in does."""
    names = "tokens", "lengths", "min_n", "max_n", "k", "match", "pad", "out"
    return lookup_call(**{name: arguments[name] for name in names})


def outputs_of(call: Call) -> tuple[torch.Tensor, torch.Tensor]:
    return call.tensors[_DRAFTS], call.tensors[_COUNTS]


def _given_outputs(out: Any, dtype: torch.dtype) -> dict[str, torch.Tensor]:
    if out is None:
        return {}
    drafts, counts = as_pair(out, "drafts, counts")
    return {
        _DRAFTS: as_tensor(_DRAFTS, drafts, dtype, written=True),
        _COUNTS: as_tensor(_COUNTS, counts, torch.int32, written=True),
    }
