"""Runs prompt_lookup on NumPy arguments, with each implementation."""

import numpy as np
import pytest
import torch

from fairlap.benchmarks.ngram.oracle import look_up
from fairlap.ngram import Corpus, prompt_lookup
from fairlap.ngram.backends import LOOKUP_BACKENDS

IMPLS = [
    pytest.param(name, marks=[pytest.mark.gpu] * (backend.device == "cuda"))
    for name, backend in LOOKUP_BACKENDS.items()
]
every_impl = pytest.mark.parametrize("impl", IMPLS)
every_form = pytest.mark.parametrize(
    ("dtype", "match"), [(d, m) for d in (np.int32, np.int64) for m in ("first", "last")]
)


def run(impl, tokens, lengths, *, match_lengths=False, **options):
    """`corpus` is a list of documents. Returns drafts and counts, and match lengths if asked."""
    device = LOOKUP_BACKENDS[impl].device
    tokens = torch.tensor(np.asarray(tokens), device=device)
    lengths = torch.tensor(np.asarray(lengths, np.int32), device=device)
    for name in options.keys() & {"rows", "max_counts"}:
        options[name] = torch.tensor(np.asarray(options[name]), device=device)
    if documents := options.get("corpus"):
        options["corpus"] = Corpus(sum(map(len, documents)), dtype=tokens.dtype, device=device)
        for document in documents * 2:  # so that the ring wraps
            options["corpus"].add(document)
    written = []
    if match_lengths:
        batch = len(options.get("rows", tokens))
        options["out_match_lengths"] = torch.full((batch,), -7, dtype=torch.int32, device=device)
        written.append(options["out_match_lengths"])
    returned = prompt_lookup(tokens, lengths, impl=impl, **options)
    return [out.cpu().numpy() for out in (*returned, *written)]


def assert_matches_oracle(impl, tokens, lengths, *, match_lengths=False, **options):
    found = run(impl, tokens, lengths, match_lengths=match_lengths, **options)
    answer = look_up(tokens, lengths, **options)
    for one, right in zip(
        found, (answer.drafts, answer.counts, answer.match_lengths), strict=False
    ):
        np.testing.assert_array_equal(one, right, strict=True)
    return answer
