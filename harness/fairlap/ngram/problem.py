"""An op's arguments, validated and laid out as kernels/ngram/problem.h declares them."""

import ctypes
import os
from collections.abc import Mapping
from typing import Any

import torch

from fairlap.common.arguments import as_int, as_tensor, common_device, refuse_overlap
from fairlap.ngram.layout import INT32_MAX, Call, Column, Matrix, check_shapes, pattern_sizes

UNLIMITED_THRESHOLD = 2**62  # more than any batch can spend

OP_NAMES = ("ngram_match", "ngram_match_split", "hybrid_mtp_ngram")  # in the order of enum Op
_MATRICES = ("input_ids", "token_ids_all", "pre_ids", "draft_tokens")
WRITTEN = ("draft_tokens", "seq_lens_this_time")
_DTYPES = {
    **dict.fromkeys(_MATRICES, torch.int64),
    **dict.fromkeys(("input_ids_len", "prompt_lens", "step_idx", "max_dec_len"), torch.int64),
    **dict.fromkeys(("draft_token_num", "seq_lens_this_time"), torch.int32),
    **dict.fromkeys(("seq_lens_encoder", "seq_lens_decoder"), torch.int32),
}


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


def describe(op: str, arguments: Mapping[str, Any]) -> Call:
    tensors = {
        name: as_tensor(name, value, _DTYPES[name], written=name in WRITTEN)
        for name, value in arguments.items()
        if name in _DTYPES
    }
    device = common_device(tensors)
    batch = check_shapes(tensors, _MATRICES)
    refuse_overlap(tensors, WRITTEN)

    def first_of(*names: str) -> Matrix | Column:
        name = next(name for name in names if name in tensors)
        return (Matrix if name in _MATRICES else Column).of(tensors[name])

    shortest, longest = pattern_sizes(
        min_ngram_size=arguments.get("min_ngram_size", 1),
        max_ngram_size=arguments["max_ngram_size"],
    )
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
        threshold=min(_threshold(op, arguments["threshold"]), UNLIMITED_THRESHOLD),
        batch=batch,
        max_ngram_size=longest,
        min_ngram_size=shortest,
        max_draft_tokens=min(most_drafts, INT32_MAX),
        op=OP_NAMES.index(op),
    )
    return Call(problem, tensors, device)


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
