"""prompt_lookup's answers and arguments. test_cuda.py has its streams and graphs."""

import numpy as np
import pytest
import torch

from fairlap.benchmarks.ngram.oracle import look_up
from fairlap.benchmarks.ngram.trace import read_trace
from fairlap.ngram import prompt_lookup
from fairlap.ngram.backends import LOOKUP_BACKENDS
from lookup_calls import assert_matches_oracle, every_form, every_impl, run


@every_impl
@pytest.mark.parametrize(
    ("history", "length", "max_n", "k", "match", "drafts"),
    [
        ([2, 9, 1, 2, 7, 1, 2], 7, 2, 1, "first", [7]),
        ([5, 0, 0, 5], 4, 1, 2, "first", [0, 0]),
        ([1, 2, 3, 4, 1, 2], 2, 2, 3, "first", []),
        ([1, 8, 1, 9, 1], 5, 1, 1, "first", [8]),
        ([1, 8, 1, 9, 1], 5, 1, 1, "last", [9]),
        ([7, 7, 7], 3, 2, 3, "first", [7]),
        ([7, 7, 7], 3, 2, 3, "last", [7]),
        ([7, 7, 7], 3, 10**30, 3, "first", [7]),
        ([2**32 + 5, 1, 5, 2, 5], 5, 1, 1, "first", [2]),
    ],
)
def test_the_rule(impl, history, length, max_n, k, match, drafts):
    found = run(impl, [history], [length], min_n=1, max_n=max_n, k=k, match=match, pad=-5)
    assert [one.tolist() for one in found] == [[drafts + [-5] * (k - len(drafts))], [len(drafts)]]


# On a GPU these take each way of sharing out the rows: by warp, by block, and by chunk.
@every_impl
@every_form
@pytest.mark.parametrize(
    ("batch", "width", "vocabulary"),
    [
        (9, 30, 3),
        (40, 3000, 6),
        (200, 20_000, 40),
        (2, 200_000, 40),
        (5000, 70, 4),
        (2100, 22_000, 20),
    ],
)
@pytest.mark.slow
def test_random_calls(impl, dtype, match, batch, width, vocabulary):
    rng = np.random.default_rng([batch, width])
    tokens = rng.integers(-1, vocabulary, (batch, width), dtype)
    for min_n, max_n, k in [(1, 3, 5), (2, 9, 40)]:
        lengths = rng.integers(width + 1, size=batch)
        options = {"min_n": min_n, "max_n": max_n, "k": k, "match": match}
        assert assert_matches_oracle(impl, tokens, lengths, **options).counts.any()


@every_impl
@every_form
@pytest.mark.parametrize("width", [1200, 120_000])
@pytest.mark.slow
def test_a_match_at_every_position_near_both_ends(impl, dtype, match, width):
    starts = [*range(530), *range(width - 533, width - 5)]
    tokens = np.tile(np.arange(10, 10 + width, dtype=dtype), (len(starts), 1))
    tokens[:, -3:] = [1, 2, 3]
    for row, start in enumerate(starts):
        tokens[row, start : start + 3] = [1, 2, 3]
    options = {"min_n": 1, "max_n": 4, "k": 2, "match": match}
    answer = assert_matches_oracle(impl, tokens, [width] * len(starts), **options)
    assert [hit.start for hit in answer.hits.values()] == starts


@every_impl
@every_form
@pytest.mark.parametrize("max_n", [31, 32, 33, 34, 90, 200])
@pytest.mark.parametrize("width", [2000, 60_000])
def test_long_patterns(impl, dtype, match, max_n, width):
    rng = np.random.default_rng(width)
    tokens = rng.integers(50, size=(6, width), dtype=dtype)
    for row in tokens:
        for start in rng.choice(width // 100 - 2, 12, replace=False) * 100:
            n = rng.choice([31, 32, 33, 33, 40, 95])
            row[start : start + n] = row[-n:]
    assert_matches_oracle(impl, tokens, [width] * 6, min_n=2, max_n=max_n, k=3, match=match)


@every_impl
@every_form
@pytest.mark.sanitize
@pytest.mark.parametrize(("batch", "width"), [(0, 8), (3, 0), (3, 1), (8, 701), (8, 40_001)])
def test_strided_tensors_and_lengths_out_of_range(impl, dtype, match, batch, width):
    rng = np.random.default_rng(0)
    tokens = rng.integers(4, size=(2 * batch, width + 1), dtype=dtype)
    lengths = np.resize(
        np.int32([-(2**31), -1, 1, 2, width - 1, width, width + 1, 2**31 - 1]), batch
    )
    device = LOOKUP_BACKENDS[impl].device
    drafts = torch.tensor(np.full((batch, 6), 99, dtype), device=device)
    counts = torch.full((batch, 2), 99, dtype=torch.int32, device=device)
    for max_n in (5, 40):
        options = {"min_n": 1, "max_n": max_n, "k": 4, "match": match}
        prompt_lookup(
            torch.tensor(tokens, device=device)[::2, 1:],
            torch.tensor(lengths, device=device),
            out=(drafts[:, 1:-1], counts[:, 0]),
            impl=impl,
            **options,
        )
        answer = look_up(tokens[::2, 1:], lengths, **options)
        assert drafts.tolist() == [[99, *row, 99] for row in answer.drafts.tolist()]
        assert counts.tolist() == [[count, 99] for count in answer.counts.tolist()]


def hugging_face(history, max_n, k):
    generation = pytest.importorskip("transformers.generation.candidate_generator")
    generator = generation.PromptLookupCandidateGenerator(
        num_output_tokens=k, max_matching_ngram_size=max_n, max_length=10**9
    )
    return generator.get_candidates(torch.tensor(history)[None])[0][0, len(history) :].tolist()


def assert_agrees_with_hugging_face(impl, tokens, lengths):
    for max_n, k in [(1, 3), (3, 10), (6, 2)]:
        drafts, counts = run(impl, tokens, lengths, min_n=1, max_n=max_n, k=k)
        ours = [row[:count].tolist() for row, count in zip(drafts, counts, strict=True)]
        histories = (row[:length] for row, length in zip(tokens, lengths, strict=True))
        assert ours == [hugging_face(history, max_n, k) for history in histories]
        assert any(ours)


@every_impl
@pytest.mark.slow
def test_it_is_hugging_faces_rule(impl):
    rng = np.random.default_rng(0)
    assert_agrees_with_hugging_face(impl, rng.integers(4, size=(300, 40)), rng.integers(1, 41, 300))


@every_impl
@pytest.mark.slow
def test_it_is_hugging_faces_rule_on_text(impl, test_data):
    tokens = read_trace(test_data / "traces/summary.jsonl")[:120_000].reshape(40, 3000)
    assert_agrees_with_hugging_face(impl, tokens, np.random.default_rng(0).integers(1, 3000, 40))


def test_a_prepared_call_reads_anew_and_numpy_will_do():
    tokens, lengths = np.array([[1, 8, 2, 9, 1, 2]]), np.array([5], np.int32)
    launch = prompt_lookup.prepare(tokens, lengths, min_n=1, max_n=1, k=1)
    assert launch()[0].tolist() == [[8]]
    lengths += 1
    assert launch()[0].tolist() == [[9]]


TOKENS, LENGTHS = torch.ones((2, 6), dtype=torch.int32), torch.tensor([6, 6], dtype=torch.int32)
DRAFTS, COUNTS = torch.zeros((2, 3), dtype=torch.int32), torch.zeros(2, dtype=torch.int32)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tokens": TOKENS.float()}, "tokens must be torch.int32 or torch.int64"),
        ({"tokens": TOKENS[0]}, "tokens must have shape"),
        ({"tokens": TOKENS[:, ::2]}, "tokens must have adjacent"),
        ({"lengths": LENGTHS.long()}, "lengths must be torch.int32"),
        ({"lengths": LENGTHS[:1]}, "lengths has 1 rows"),
        ({"min_n": 0}, "min_n must be at least 1"),
        ({"min_n": 3}, r"min_n \(3\) is above max_n \(2\)"),
        ({"k": -1}, "k must be at least 0"),
        ({"k": 2**40}, "k is .* the limit"),
        ({"k": 4}, r"out\[0\] has 3 slots a row, but k is 4"),
        ({"match": "lats"}, "Did you mean 'last'"),
        ({"pad": 2**31}, "pad is 2,147,483,648, but torch.int32 holds only"),
        ({"out": DRAFTS}, "out must be a pair"),
        ({"out": (DRAFTS.short(), COUNTS)}, r"out\[0\] must be torch.int32"),
        ({"out": (DRAFTS, LENGTHS)}, r"out\[1\] .* overlaps lengths"),
        ({"impl": "gpu_two_phase"}, "unknown impl"),
        ({"impl": "gpu_fused"}, "takes cuda tensors"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_written(change, message):
    good = {"tokens": TOKENS, "lengths": LENGTHS, "min_n": 1, "max_n": 2, "k": 3}
    with pytest.raises((TypeError, ValueError), match=message):
        prompt_lookup(**good | {"out": (DRAFTS, COUNTS)} | change)
    assert not DRAFTS.any() and not COUNTS.any()
