"""Builds calls of the n-gram ops as NumPy arguments, and runs them on any implementation."""

import inspect

import numpy as np
import pytest
import torch

from fairlap.benchmarks.ngram.oracle import solve
from fairlap.ngram.backends import BACKENDS
from fairlap.ngram.ops import OPS

INT32 = {"draft_token_num", "seq_lens_this_time", "seq_lens_encoder", "seq_lens_decoder"}
OUTPUTS = ("draft_tokens", "seq_lens_this_time")
IMPLS = [
    pytest.param(name, marks=[pytest.mark.gpu] if backend.device == "cuda" else [])
    for name, backend in BACKENDS.items()
]


def as_arguments(op, values):
    """Those of `values` that the op takes, with lists as arrays of the right dtype."""
    return {
        name: np.array(values[name], np.int32 if name in INT32 else np.int64)
        if np.ndim(values[name])
        else values[name]
        for name in inspect.signature(OPS[op]).parameters
        if name in values
    }


def decoding(prompts, histories, *, drafts=3, max_n=3, **overrides):
    """An ngram_match call in which every row decodes. Rows may differ in length."""
    batch = len(prompts)
    width = max(len(p) + len(h) for p, h in zip(prompts, histories, strict=True))
    tokens = np.full((batch, width), -1)
    for row, (prompt, history) in enumerate(zip(prompts, histories, strict=True)):
        tokens[row, : len(prompt) + len(history)] = np.concatenate([prompt, history])
    values = {
        "token_ids_all": tokens,
        "prompt_lens": [len(prompt) for prompt in prompts],
        "step_idx": [len(history) for history in histories],
        "draft_token_num": [drafts] * batch,
        "draft_tokens": np.full((batch, drafts + 1), -7),
        "seq_lens_this_time": [-7] * batch,
        "seq_lens_encoder": [0] * batch,
        "seq_lens_decoder": [1] * batch,
        "max_dec_len": [10**6] * batch,
        "max_ngram_size": max_n,
        "max_draft_tokens": drafts,
    }
    return as_arguments("ngram_match", values | overrides)


def random_call(op, rng, batch, width, vocabulary):
    """Ragged rows that prefill, idle and decode. Token 0 and negative tokens are among them."""

    def tokens():
        return rng.integers(vocabulary, size=(batch, width)) - 1

    def some(low, high):
        return rng.integers(low, high + 1, batch)

    drafts, max_n = int(rng.choice([1, 5, 40])), int(rng.choice([1, 2, 3, 5, 9, 50]))
    prompt_lens = some(0, width)
    values = {
        "input_ids": tokens(),
        "input_ids_len": some(0, width),
        "token_ids_all": tokens(),
        "pre_ids": tokens(),
        "prompt_lens": prompt_lens,
        "step_idx": some(0, width - prompt_lens),
        "draft_token_num": some(0, drafts),
        "draft_tokens": np.full((batch, drafts + 1), -7),
        "seq_lens_this_time": some(0, min(drafts + 1, 4)),
        "seq_lens_encoder": (rng.random(batch) < 0.1) * 3,
        "seq_lens_decoder": (rng.random(batch) < 0.9) * 5,
        "max_dec_len": np.where(rng.random(batch) < 0.2, some(0, width + 3), 10**6),
        "max_ngram_size": max_n,
        "min_ngram_size": int(rng.integers(1, min(max_n, 3) + 1)),
        "max_draft_tokens": drafts,
    }
    return as_arguments(op, values)


def to_tensors(arguments, device):
    return {
        name: torch.tensor(value, device=device) if isinstance(value, np.ndarray) else value
        for name, value in arguments.items()
    }


def run(op, arguments, threshold, impl):
    tensors = to_tensors(arguments, BACKENDS[impl].device)
    OPS[op](*tensors.values(), threshold=threshold, impl=impl)
    return tensors


def assert_answer(tensors, op, arguments, threshold):
    answer = solve(op, arguments, threshold)
    for name in OUTPUTS:
        np.testing.assert_array_equal(tensors[name].cpu(), getattr(answer, name), err_msg=name)
    return answer


def assert_matches_oracle(op, arguments, threshold, impl):
    return assert_answer(run(op, arguments, threshold, impl), op, arguments, threshold)
