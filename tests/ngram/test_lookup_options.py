"""prompt_lookup's pool of rows, its limits and its match lengths."""

import numpy as np
import pytest
import torch

from fairlap.benchmarks.ngram.oracle import look_up
from fairlap.ngram import Corpus, prompt_lookup
from fairlap.ngram.backends import LOOKUP_BACKENDS
from lookup_calls import assert_matches_oracle, every_form, every_impl, run

TWICE = [1, 2, 3, 4, 5, 6, 1, 2, 3]


@every_impl
@pytest.mark.sanitize
@pytest.mark.parametrize("width", [4, 100_000])
@pytest.mark.parametrize(
    ("tokens", "dtype", "drafts"),
    [
        (torch.tensor([1, -8, 9, 1]).int(), torch.int64, [[-8, 9, 1, 5], [2**40] * 4]),
        (torch.tensor([1, -8, 2**31, 1]), torch.int32, [[-8, 5, 5, 5], [2**31 - 1] * 4]),
    ],
)
def test_drafts_of_the_other_dtype_with_a_pad_for_each_row(impl, width, tokens, dtype, drafts):
    with torch.device(LOOKUP_BACKENDS[impl].device):
        rows, lengths = torch.zeros(2, width, dtype=tokens.dtype), torch.tensor([4, 3]).int()
        out = torch.zeros(2, 4, dtype=dtype), torch.zeros(2, dtype=torch.int32)
        pad = torch.tensor([5, 2**40])
    rows[:, :4] = tokens
    prompt_lookup(rows, lengths, min_n=1, max_n=2, k=4, pad=pad, out=out, impl=impl)
    assert out[0].tolist() == drafts and out[1].tolist() == [4 - drafts[0].count(5), 0]


@every_impl
@pytest.mark.parametrize(
    ("history", "options", "drafts", "n"),
    [
        ([1, 2, 3, 4, 5, 1], {}, [2, 3, 4, 5], 1),
        ([1, 2, 3, 4, 5, 1], {"max_counts": [0]}, [], 1),
        ([1, 2, 3, 4, 5, 1], {"max_counts": [2]}, [2, 3], 1),
        ([1, 2, 3, 4, 5, 1], {"max_counts": [-(2**40) + 2]}, [], 1),
        ([1, 2, 3, 4, 5, 1], {"max_counts": [2**40]}, [2, 3, 4, 5], 1),
        ([1, 2, 3, 4, 5, 1], {"k": 0}, [], 1),
        ([1, 2, 3, 4, 5, 1], {"rows": [2**32]}, [], 0),
        ([1, 2, 3, 4, 5, 1], {"min_n": 2}, [], 0),
        ([1, 2, 99, 7, 8, 1], {"stop_tokens": [99]}, [2], 1),
        ([1, 2, 99, 7, 8, 1], {"stop_tokens": range(84, 100)}, [2], 1),
        ([1, 0, 99, 7, 8, 1], {"stop_tokens": [2**32 + 99]}, [0, 99, 7, 8], 1),
        ([5, 6, -1, -1, 7, 5], {}, [6, -1, -1, 7], 1),
        ([5, 6, -1, -1, 7, 5], {"vocab_size": 100}, [6], 1),
        ([5, 99, 100, 7, 5], {"vocab_size": 100}, [99], 1),
        (TWICE, {"match_factor": 1}, [4, 5, 6], 3),
        (TWICE, {"match_factor": 0.99}, [4, 5], 3),
        (TWICE, {"match_factor": 0}, [], 3),
        (TWICE, {"match_factor": 1e300}, [4, 5, 6, 1], 3),
        # The shorter match would draft more, and is still not chosen.
        ([2, 8, 9, 1, 2, 99, 1, 2], {"stop_tokens": [99]}, [], 2),
    ],
)
def test_the_rule(impl, history, options, drafts, n):
    options = {"min_n": 1, "max_n": 3, "k": 4} | options
    right = [[drafts + [-1] * (options["k"] - len(drafts))], [len(drafts)], [n]]
    found = run(impl, [history], [len(history)], match_lengths=True, **options)
    assert [one.tolist() for one in found] == right
    answer = look_up(np.array([history]), [len(history)], **options)
    assert [one.tolist() for one in (answer.drafts, answer.counts, answer.match_lengths)] == right


@every_impl
@pytest.mark.parametrize("width", [200, 30_000])
@pytest.mark.parametrize("corpus", [{}, {"corpus": [[7, 7]]}])
def test_a_draft_that_is_longer_than_a_warp_ends_anywhere(impl, width, corpus):
    ends = [0, 30, 31, 32, 33, 63, 64, 69, 70]
    tokens = np.tile(np.arange(100, 100 + width), (len(ends), 1))
    tokens[:, -1] = 100
    tokens[range(len(ends)), np.add(ends, 1)] = 99
    options = {"min_n": 1, "max_n": 2, "k": 70, "stop_tokens": [99]} | corpus
    answer = assert_matches_oracle(impl, tokens, [width] * len(ends), **options)
    assert answer.counts.tolist() == ends


@every_impl
@every_form
@pytest.mark.parametrize(
    ("pool", "batch", "width"),
    [
        *(
            pytest.param(*shape, marks=pytest.mark.sanitize)
            for shape in [(0, 3, 50), (5, 0, 50), (9, 30, 40), (6, 12, 30_000)]
        ),
        (300, 200, 3000),
        (40, 1100, 25_000),
    ],
)
def test_random_calls_on_a_pool(impl, dtype, match, pool, batch, width):
    rng = np.random.default_rng([pool, batch])
    tokens, lengths = rng.integers(-1, 9, (pool, width), dtype), rng.integers(width + 2, size=pool)
    for max_n, match_lengths in [(4, True), (40, False)]:
        answer = assert_matches_oracle(
            *(impl, tokens, lengths),
            **{"min_n": 1, "max_n": max_n, "k": 6, "match": match, "match_lengths": match_lengths},
            rows=rng.integers(-1, pool + 1, batch, dtype),
            max_counts=rng.integers(-1, 8, batch, dtype),
            stop_tokens=[3],
            vocab_size=8,
            match_factor=1.5,
        )
        assert answer.counts.any() == bool(pool and batch)


def test_a_prepared_call_reads_the_pool_where_it_is():
    tokens, lengths = torch.tensor([[1, 8, 1], [1, 9, 1]]), torch.tensor([3, 3]).int()
    rows = torch.tensor([[1, 5]])[:, :1]
    launch = prompt_lookup.prepare(tokens, lengths, min_n=1, max_n=1, k=1, rows=rows)
    assert launch()[0].tolist() == [[9]]
    rows[0], tokens[0, 1] = 0, 7
    assert launch()[0].tolist() == [[7]]


def int32(*shape):
    return torch.zeros(shape, dtype=torch.int32)


LENGTHS, DRAFTS, COUNTS, MATCH_LENGTHS = int32(2) + 6, int32(2, 3), int32(2), int32(2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rows": [0, 1]}, "rows must be a tensor"),
        ({"rows": torch.tensor([True, False])}, "rows must be torch.int32 or torch.int64"),
        ({"rows": int32(3)}, r"out\[0\] has 2 rows, but rows has 3"),
        ({"out_match_lengths": int32(3)}, "out_match_lengths has 3 rows, but tokens has 2"),
        ({"pad": int32(3)}, "pad has 3 rows, but tokens has 2"),
        ({"pad": None}, "pad must be an int or a tensor"),
        ({"rows": int32(2, 2)}, "rows must have shape"),
        ({"rows": COUNTS}, r"out\[1\] .* overlaps rows"),
        ({"max_counts": int32(1)}, "max_counts has 1 rows, but tokens has 2"),
        ({"stop_tokens": 5}, "stop_tokens must be a list of ints, not int"),
        ({"stop_tokens": int32(1)}, "stop_tokens must be a list of ints, not Tensor"),
        ({"stop_tokens": [None]}, "each of stop_tokens must be an int"),
        ({"stop_tokens": [2**63]}, "stop_tokens has an id that int64 cannot hold"),
        ({"stop_tokens": range(17)}, "stop_tokens has 17 ids; the limit is 16"),
        ({"vocab_size": 0}, "vocab_size must be at least 1"),
        ({"match_factor": "1"}, "match_factor must be a number"),
        ({"match_factor": -1}, "match_factor must be at least 0"),
        ({"match_factor": float("nan")}, "match_factor must be at least 0"),
        ({"corpus": [[1, 2]]}, "corpus must be a fairlap.ngram.Corpus, not list"),
        ({"corpus": Corpus(9, dtype=torch.int64)}, "make it with dtype=torch.int32"),
        ({"out_match_lengths": int32(2).long()}, "out_match_lengths must be torch.int32"),
        ({"out_match_lengths": LENGTHS, "out": None}, "out_match_lengths .* overlaps lengths"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_written(change, message):
    good = {"min_n": 1, "max_n": 2, "k": 3, "out": (DRAFTS, COUNTS)}
    with pytest.raises((TypeError, ValueError), match=message):
        prompt_lookup(
            int32(2, 6) + 1, LENGTHS, **good | {"out_match_lengths": MATCH_LENGTHS} | change
        )
    assert not DRAFTS.any() and not COUNTS.any() and not MATCH_LENGTHS.any()
