"""An op's arguments, validated and laid out as kernels/ngram/problem.h declares them."""

import ctypes
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from fairlap.arguments import as_int, as_tensor, common_device, refuse_overlap

MAX_ROW_TOKENS = 2**26 - 1
_INT32_MAX = 2**31 - 1
_UNLIMITED_THRESHOLD = 2**62  # more than any batch can spend

OP_NAMES = ("ngram_match", "ngram_match_split", "hybrid_mtp_ngram")  # in the order of enum Op
_MATRICES = ("input_ids", "token_ids_all", "pre_ids", "draft_tokens")
WRITTEN = ("draft_tokens", "seq_lens_this_time")
_DTYPES = {
    **dict.fromkeys(_MATRICES, torch.int64),
    **dict.fromkeys(("input_ids_len", "prompt_lens", "step_idx", "max_dec_len"), torch.int64),
    **dict.fromkeys(("draft_token_num", "seq_lens_this_time"), torch.int32),
    **dict.fromkeys(("seq_lens_encoder", "seq_lens_decoder"), torch.int32),
}


class Column(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("stride", ctypes.c_int64))


class Matrix(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("stride", ctypes.c_int64), ("width", ctypes.c_int32))


class Problem(ctypes.Structure):
    _fields_ = (
        ("prompts", Matrix),
        ("prompt_lens", Column),
        ("generated", Matrix),
        ("generated_starts", Column),
        ("step_idx", Column),
        ("draft_token_num", Column),
        ("draft_tokens", Matrix),
        ("seq_lens_this_time", Column),
        ("seq_lens_encoder", Column),
        ("seq_lens_decoder", Column),
        ("max_dec_len", Column),
        ("threshold", ctypes.c_int64),
        ("scratch", ctypes.c_void_p),
        ("batch", ctypes.c_int32),
        ("max_ngram_size", ctypes.c_int32),
        ("min_ngram_size", ctypes.c_int32),
        ("max_draft_tokens", ctypes.c_int32),
        ("op", ctypes.c_int32),
    )


class RoundTrip(ctypes.Structure):
    _fields_ = (
        ("problem", Problem),
        ("op", ctypes.c_void_p),
        ("pinned", ctypes.c_void_p),
        ("to_host_us", ctypes.c_double),
        ("compute_us", ctypes.c_double),
        ("to_device_us", ctypes.c_double),
    )


@dataclass(frozen=True)
class Call:
    problem: Problem
    tensors: Mapping[str, torch.Tensor]  # what `problem` points into
    device: torch.device


def describe(op: str, arguments: Mapping[str, Any]) -> Call:
    tensors = {
        name: as_tensor(name, value, _DTYPES[name], written=name in WRITTEN)
        for name, value in arguments.items()
        if name in _DTYPES
    }
    device = common_device(tensors)
    batch = _check_shapes(tensors)
    refuse_overlap(tensors, WRITTEN)

    def first_of(*names: str) -> Matrix | Column:
        name = next(name for name in names if name in tensors)
        tensor = tensors[name]
        rows = tensor.data_ptr(), tensor.stride(0) * tensor.itemsize
        return Matrix(*rows, tensor.shape[1]) if name in _MATRICES else Column(*rows)

    longest = as_int("max_ngram_size", arguments["max_ngram_size"], least=1)
    shortest = as_int("min_ngram_size", arguments.get("min_ngram_size", 1), least=1)
    if shortest > longest:
        raise ValueError(f"min_ngram_size ({shortest}) is above max_ngram_size ({longest})")
    most_drafts = as_int("max_draft_tokens", arguments["max_draft_tokens"], least=0)
    problem = Problem(
        prompts=first_of("input_ids", "token_ids_all"),
        prompt_lens=first_of("input_ids_len", "prompt_lens"),
        generated=first_of("pre_ids", "token_ids_all"),
        generated_starts=first_of("prompt_lens", "input_ids_len"),
        step_idx=first_of("step_idx"),
        draft_token_num=first_of("draft_token_num"),
        draft_tokens=first_of("draft_tokens"),
        seq_lens_this_time=first_of("seq_lens_this_time"),
        seq_lens_encoder=first_of("seq_lens_encoder", "seq_lens_decoder"),
        seq_lens_decoder=first_of("seq_lens_decoder"),
        max_dec_len=first_of("max_dec_len"),
        threshold=min(_threshold(op, arguments["threshold"]), _UNLIMITED_THRESHOLD),
        batch=batch,
        max_ngram_size=min(longest, _INT32_MAX),
        min_ngram_size=min(shortest, _INT32_MAX),
        max_draft_tokens=min(most_drafts, _INT32_MAX),
        op=OP_NAMES.index(op),
    )
    return Call(problem, tensors, device)


def _check_shapes(tensors: Mapping[str, torch.Tensor]) -> int:
    """Returns the batch size, which the first tensor sets."""
    first = next(iter(tensors))
    for name, tensor in tensors.items():
        shape = list(tensor.shape)
        if name not in _MATRICES:
            if not shape or shape[1:] not in ([], [1]):
                raise ValueError(f"{name} must have shape [batch] or [batch, 1], not {shape}")
        elif len(shape) != 2:
            raise ValueError(f"{name} must have shape [batch, tokens], not {shape}")
        elif shape[1] > MAX_ROW_TOKENS:
            raise ValueError(f"{name} is {shape[1]:,} tokens wide; the limit is {MAX_ROW_TOKENS:,}")
        elif shape[0] and shape[1] > 1 and tensor.stride(1) != 1:
            raise ValueError(f"{name} must have adjacent tokens in a row; only rows may be strided")
        batch = tensors[first].shape[0]
        if shape[0] != batch:
            raise ValueError(f"{name} has {shape[0]} rows, but {first} has {batch}")
    if batch > _INT32_MAX:
        raise ValueError(f"{first} has {batch:,} rows; the limit is {_INT32_MAX:,}")
    return batch


def _threshold(op: str, given: Any) -> int:
    if given is not None:
        return as_int("threshold", given, least=0)
    variable, default = (
        ("SPEC_TOKENUM_THRESHOLD", "1024")
        if op == "hybrid_mtp_ngram"
        else ("INFER_WITH_REFERENCE_TOKENUM_THRESHOLD", "128")
    )
    text = os.environ.get(variable, "").strip() or default
    if not text.isdecimal():
        raise ValueError(f"threshold: ${variable} must be a whole number, not {text!r}")
    return int(text)
