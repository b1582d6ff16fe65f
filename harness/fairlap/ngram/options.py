"""prompt_lookup's optional arguments, laid out as kernels/ngram/lookup_options.h declares them."""

import ctypes
import math
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any, NamedTuple, Self

import torch

from fairlap.common.arguments import Tensor, as_int, as_tensor
from fairlap.ngram.corpus import MAX_CAPACITY, RING_START, VECTOR_WORDS, CorpusStorage
from fairlap.ngram.layout import Column

MAX_STOP_TOKENS = 16
_INT64 = torch.iinfo(torch.int64)


class IntColumn(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("stride", ctypes.c_int64), ("is_int64", ctypes.c_bool))

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Self:
        stride = tensor.stride(0) * tensor.itemsize
        return cls(tensor.data_ptr(), stride, tensor.dtype == torch.int64)


class Options(ctypes.Structure):
    _fields_ = (
        ("rows", IntColumn),
        ("max_counts", IntColumn),
        ("match_lengths", Column),
        ("corpus", ctypes.c_void_p),
        ("vocab_size", ctypes.c_int64),
        ("match_factor", ctypes.c_double),
        ("stop_tokens", ctypes.c_int64 * MAX_STOP_TOKENS),
        ("stop_count", ctypes.c_int32),
        ("corpus_slots", ctypes.c_int32),
        ("pool_rows", ctypes.c_int32),
        ("any_given", ctypes.c_bool),
    )


class GivenOptions(NamedTuple):
    """The optional arguments, not yet validated."""

    rows: Tensor | None = None
    max_counts: Tensor | None = None
    stop_tokens: Collection[int] | None = None
    vocab_size: int | None = None
    corpus: CorpusStorage | None = None
    match_factor: float | None = None
    out_match_lengths: Tensor | None = None

    def per_item_tensors(self) -> dict[str, torch.Tensor]:
        tensors = {
            name: as_tensor(name, value, torch.int32, torch.int64)
            for name, value in (("rows", self.rows), ("max_counts", self.max_counts))
            if value is not None
        }
        if self.out_match_lengths is not None:
            name = "out_match_lengths"
            tensors[name] = as_tensor(name, self.out_match_lengths, torch.int32, written=True)
        return tensors

    def corpus_tensors(self, dtype: torch.dtype) -> dict[str, torch.Tensor]:
        if self.corpus is None:
            return {}
        storage = storage_of(self.corpus)
        if storage.dtype != dtype:
            raise TypeError(
                f"corpus holds {storage.dtype}, but tokens is {dtype}; make it with dtype={dtype}"
            )
        storage = as_tensor("corpus", storage, dtype)
        slots = storage.numel() - RING_START
        is_ring = 0 < slots <= 2 * MAX_CAPACITY and slots % VECTOR_WORDS == 0
        if storage.ndim != 1 or not storage.is_contiguous() or not is_ring:
            raise ValueError("corpus is not the storage of a Corpus")
        return {"corpus": storage}

    def laid_out(self, tensors: Mapping[str, torch.Tensor]) -> Options:
        """`tensors` are the whole call's, validated."""
        stop_tokens = _as_stop_tokens(self.stop_tokens)
        options = Options(
            stop_tokens=tuple(stop_tokens),
            stop_count=len(stop_tokens),
            match_factor=_as_factor(self.match_factor),
            pool_rows=len(tensors["tokens"]),
            any_given=any(value is not None for value in self),
        )
        if self.vocab_size is not None:
            options.vocab_size = min(as_int("vocab_size", self.vocab_size, least=1), _INT64.max)
        for name in tensors.keys() & {"rows", "max_counts"}:
            setattr(options, name, IntColumn.of(tensors[name]))
        if "out_match_lengths" in tensors:
            options.match_lengths = Column.of(tensors["out_match_lengths"])
        if "corpus" in tensors:
            options.corpus = tensors["corpus"].data_ptr()
            options.corpus_slots = len(tensors["corpus"]) - RING_START
        return options


def storage_of(corpus: Any) -> torch.Tensor:
    if not isinstance(corpus, CorpusStorage):
        raise TypeError(f"corpus must be a fairlap.ngram.Corpus, not {type(corpus).__name__}")
    return corpus.storage


def _as_stop_tokens(given: Any) -> list[int]:
    if given is None:
        return []
    # A tensor is refused, because reading it would synchronise.
    if not isinstance(given, (list, tuple, set, frozenset, range)):
        raise TypeError(f"stop_tokens must be a list of ints, not {type(given).__name__}")
    if len(given) > MAX_STOP_TOKENS:
        raise ValueError(f"stop_tokens has {len(given):,} ids; the limit is {MAX_STOP_TOKENS}")
    tokens = [as_int("each of stop_tokens", token) for token in given]
    if any(not _INT64.min <= token <= _INT64.max for token in tokens):
        raise ValueError("stop_tokens has an id that int64 cannot hold")
    return tokens


def _as_factor(given: Any) -> float:
    if given is None:
        return math.inf
    if isinstance(given, bool) or not isinstance(given, Real):
        raise TypeError(f"match_factor must be a number, not {type(given).__name__}")
    if not float(given) >= 0:
        raise ValueError(f"match_factor must be at least 0, not {given}")
    return float(given)
