"""A call for each of our kernels, and for each way of launching one."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import torch

from fairlap.benchmarks.ngram.oracle import look_up
from fairlap.ngram import Corpus, ngram_match, prompt_lookup
from fairlap.topk import batched_topk, top_k_page_table_transform
from ngram_calls import assert_answer, random_call, to_tensors
from topk_calls import Trial, random_keys


@dataclass
class KernelCall:
    launch: object
    tensors: list  # all that it reads or writes
    check: object


def _topk(rows, width, k):
    lengths = np.resize([width, width // 2, k - 1], rows).tolist()
    trial = Trial(random_keys(rows, width), k, lengths, device="cuda", impl="native")
    tensors = list(trial.arena.tensors.values())
    return KernelCall(batched_topk.prepare(**trial.arguments), tensors, trial.check)


def _transform(rows, width):
    keys, lengths = random_keys(rows, width).argsort().float(), torch.full((rows,), 3000)
    lengths[rows // 2] = width
    table = torch.arange(width, dtype=torch.int32).flip(0).repeat(rows, 1)
    right = top_k_page_table_transform(keys, table, lengths, 100).sort().values
    tensors = [one.cuda() for one in (keys, table, lengths, torch.zeros_like(right))]
    return KernelCall(
        top_k_page_table_transform.prepare(*tensors[:3], 100, out=tensors[3]),
        tensors,
        lambda: np.testing.assert_array_equal(tensors[3].cpu().sort().values, right),
    )


def _ngram_match():
    arguments = random_call("ngram_match", np.random.default_rng(0), 70, 9000, 20)
    given = to_tensors(arguments, "cuda")
    return KernelCall(
        ngram_match.prepare(**given, threshold=300),
        [one for one in given.values() if isinstance(one, torch.Tensor)],
        partial(assert_answer, given, "ngram_match", arguments, 300),
    )


def _lookup(rows, width, corpus_tokens=0):
    rng, options = np.random.default_rng(0), {"min_n": 1, "max_n": 4, "k": 3}
    tokens = rng.integers(30, size=(rows, width), dtype=np.int32)
    lengths = rng.integers(width // 2, width, size=rows, dtype=np.int32)
    documents = [rng.integers(30, size=corpus_tokens).tolist()] if corpus_tokens else []
    right = look_up(tokens, lengths, corpus=documents, **options).drafts
    if documents:
        options["corpus"] = Corpus(corpus_tokens, dtype=torch.int32, device="cuda")
        options["corpus"].add(documents[0])
    arrays = tokens, lengths, np.zeros_like(right), np.zeros_like(lengths)
    tensors = [torch.tensor(array, device="cuda") for array in arrays]
    return KernelCall(
        prompt_lookup.prepare(*tensors[:2], out=tuple(tensors[2:]), **options),
        tensors,
        lambda: np.testing.assert_array_equal(tensors[2].cpu(), right),
    )


_CALLS = {
    "small_k": partial(_topk, 1200, 256, 8),
    "held_rows": partial(_topk, 6, 3000, 100),
    "held_by_a_team": partial(_topk, 1, 131_072, 2048),
    "streamed_by_a_team": partial(_topk, 2, 500_000, 2048),
    "streamed_alone": partial(_topk, 140, 20_000, 100),
    "shared_clusters": partial(_transform, 20, 400_000),
    "ngram_match": _ngram_match,
    "lookup_by_row": partial(_lookup, 20, 600),
    "lookup_by_cluster": partial(_lookup, 2, 30_000),
    "lookup_by_chunk": partial(_lookup, 20, 400_000),
    "lookup_with_corpus": partial(_lookup, 5, 600, 500_000),
}
every_kernel = pytest.mark.parametrize("make_call", _CALLS.values(), ids=_CALLS)
