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
from fairlap.ngram.corpus import CorpusStorage
from fairlap.ngram.layout import (
    MAX_ROW_TOKENS,
    TOKEN_DTYPES,
    Call,
    Column,
    Matrix,
    check_shapes,
    pattern_sizes,
)
from fairlap.ngram.options import GivenOptions, Options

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


class LookupCall(ctypes.Structure):
    _anonymous_ = ("lookup",)
    _fields_ = (("lookup", Lookup), ("options", Options))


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
    options: GivenOptions,
) -> Call:
    tokens = as_tensor("tokens", tokens, *TOKEN_DTYPES)
    pool = {"tokens": tokens, "lengths": as_tensor("lengths", lengths, torch.int32)}
    per_item = options.per_item_tensors() | _given_outputs(out, tokens.dtype)
    tensors = pool | per_item | options.corpus_tensors(tokens.dtype)
    device = common_device(tensors)
    if "rows" in per_item:
        check_shapes(pool, ("tokens",))
        batch = check_shapes(per_item, (_DRAFTS,))
    else:
        batch = check_shapes(pool | per_item, ("tokens", _DRAFTS))
    shortest, longest = pattern_sizes(min_n=min_n, max_n=max_n)
    k = as_int("k", k, least=0)
    if k > MAX_ROW_TOKENS:
        raise ValueError(f"k is {k:,}; the limit is {MAX_ROW_TOKENS:,}")
    if not isinstance(match, str) or match not in get_args(Occurrence):
        raise ValueError(unknown("match", match, get_args(Occurrence)))
    pad, limits = as_int("pad", pad), torch.iinfo(tokens.dtype)
    if not limits.min <= pad <= limits.max:
        raise ValueError(f"pad is {pad}, which {tokens.dtype} cannot hold")

    if out is not None and (slots := tensors[_DRAFTS].shape[1]) != k:
        raise ValueError(f"{_DRAFTS} has {slots:,} slots per row, but k is {k:,}")
    refuse_overlap(tensors, (_DRAFTS, _COUNTS, "out_match_lengths"))
    if out is None:
        tensors[_DRAFTS] = torch.empty((batch, k), dtype=tokens.dtype, device=device)
        tensors[_COUNTS] = torch.empty(batch, dtype=torch.int32, device=device)
    lookup = Lookup(
        prompts=Matrix.of(tokens if len(tokens) else tokens[:, :0]),  # no row, so no prefetch
        lengths=Column.of(tensors["lengths"]),
        draft_tokens=Matrix.of(tensors[_DRAFTS]),
        counts=Column.of(tensors[_COUNTS]),
        pad=pad,
        batch=batch,
        max_ngram_size=longest,
        min_ngram_size=shortest,
        prefers_last=match == "last",
    )
    problem = LookupCall(lookup, options.laid_out(tensors))
    return Call(problem, tensors, device, f"fairlap_lookup_int{8 * tokens.itemsize}")


def describe_lookup(arguments: Mapping[str, Any]) -> Call:
    """The call, for a caller that holds its arguments by name, as a plug-in does."""
    names = "tokens", "lengths", "min_n", "max_n", "k", "match", "pad", "out"
    return lookup_call(**{name: arguments[name] for name in names}, options=options_in(arguments))


def options_in(arguments: Mapping[str, Any]) -> GivenOptions:
    """Among a workload's arguments, a corpus is its storage."""
    options = GivenOptions(*map(arguments.get, GivenOptions._fields))
    if isinstance(options.corpus, torch.Tensor):
        return options._replace(corpus=CorpusStorage(options.corpus))
    return options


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
