"""Builds calls of the n-gram ops as NumPy arguments, and runs them on any implementation."""

import inspect

import numpy as np
import pytest
import torch

from fairlap.benchmarks.ngram.batches import Batch, Row, random_row
from fairlap.benchmarks.ngram.oracle import solve
from fairlap.benchmarks.ngram.workloads import POISON
from fairlap.ngram.backends import BACKENDS
from fairlap.ngram.ops import OPS, WRITTEN

INT32 = {"draft_token_num", "seq_lens_this_time", "seq_lens_encoder", "seq_lens_decoder"}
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


def arguments_of(batch, **overrides):
    return as_arguments(batch.op, batch.fastdeploy_arguments() | overrides)


def decoding(prompts, histories, *, drafts=3, max_n=3, **overrides):
    """An ngram_match call in which every row decodes, and both outputs hold poison."""
    rows = [
        Row(*parts, drafts=drafts, own=POISON) for parts in zip(prompts, histories, strict=True)
    ]
    return arguments_of(Batch(rows, max_n=max_n), **overrides)


def random_call(op, rng, batch, width, vocabulary):
    """Ragged rows that prefill, idle and decode. Token 0 and negative tokens are among them."""
    drafts, max_n = int(rng.choice([1, 5, 40])), int(rng.choice([1, 2, 3, 5, 9, 50]))
    token_ids, prompts = range(-1, vocabulary - 1), rng.integers(width + 1, size=batch)
    rows = [random_row(rng, token_ids, most, width - most, drafts) for most in prompts]
    drawn = Batch(rows, max_n=max_n, min_n=int(rng.integers(1, 4)), op=op, width=width)
    # Other tokens than the prompt in token_ids_all, so that searching the wrong one shows.
    return arguments_of(drawn, input_ids=rng.choice(token_ids, (batch, width)))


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
    for name in WRITTEN:
        np.testing.assert_array_equal(tensors[name].cpu(), getattr(answer, name), err_msg=name)
    return answer


def assert_matches_oracle(op, arguments, threshold, impl):
    return assert_answer(run(op, arguments, threshold, impl), op, arguments, threshold)
