"""Every implementation gives the oracle's answer, and the oracle gives FastDeploy's."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from fairlap.benchmarks.ngram.oracle import solve
from fairlap.benchmarks.ngram.trials import edge_batches
from fairlap.ngram.backends import BACKENDS
from fairlap.ngram.ops import OPS, WRITTEN
from ngram_calls import (
    IMPLS,
    INT32,
    arguments_of,
    as_arguments,
    assert_answer,
    assert_matches_oracle,
    decoding,
    random_call,
    run,
    to_tensors,
)

every_impl = pytest.mark.parametrize("impl", IMPLS)
EDGE_BATCHES = edge_batches()
every_op = pytest.mark.parametrize("op", OPS)


@every_impl
@pytest.mark.sanitize
def test_pad_to_max_repeats_a_decoding_rows_last_token(impl):
    arguments = decoding([[1, 2], [3, 4], [1, 2], [1, 2]], [[1]] * 4, drafts=9, max_draft_tokens=3)
    arguments["draft_tokens"] = np.full((4, 5), 50)
    arguments["seq_lens_encoder"][2] = arguments["seq_lens_this_time"][2] = 2
    arguments["seq_lens_decoder"][3] = 0
    tensors = to_tensors(arguments, BACKENDS[impl].device)
    OPS["ngram_match"](**tensors, pad_to_max=True, impl=impl)
    assert tensors["draft_tokens"].tolist() == [[50, 2, 2, 2, 50], *[[50] * 5] * 3]
    assert tensors["seq_lens_this_time"].tolist() == [4, 4, 2, 0]


@every_impl
@every_op
@pytest.mark.parametrize(("batch", "threshold"), [(7, 999), (300, 500), (2500, 6000)])
def test_pad_to_max_on_random_rows(impl, op, batch, threshold):
    arguments = random_call(op, np.random.default_rng(batch), batch, 200, 5)
    slots = arguments["draft_tokens"]
    slots -= np.arange(slots.size).reshape(slots.shape)
    arguments |= {"pad_to_max": True, "max_draft_tokens": max(slots.shape[1] - 2, 1)}
    tensors = to_tensors(arguments, BACKENDS[impl].device)
    OPS[op](**tensors, threshold=threshold, impl=impl)
    assert_answer(tensors, op, arguments, threshold)


@pytest.fixture(scope="module")
def vectors():
    """Random small calls, with the outputs of the loops of FastDeploy's CPU ops (Apache-2.0).

    The loops were re-typed to run outside Paddle, and checked against two of FastDeploy's unit
    tests. -7 marks a slot that the op left untouched.
    """
    lines = Path(__file__).with_name("ngram_vectors.jsonl").read_text().splitlines()
    calls = list(map(json.loads, lines))
    assert len(calls) == 300
    return [(c["op"], as_arguments(c["op"], c["args"]), c["threshold"], c["expect"]) for c in calls]


def test_oracle_gives_fastdeploys_outputs(vectors):
    for op, arguments, threshold, expected in vectors:
        answer = solve(op, arguments, threshold)
        assert {name: getattr(answer, name).tolist() for name in WRITTEN} == expected


@every_impl
def test_fastdeploys_outputs(vectors, impl):
    for op, arguments, threshold, expected in vectors:
        tensors = run(op, arguments, threshold, impl)
        assert {name: tensors[name].tolist() for name in WRITTEN} == expected


@every_impl
@pytest.mark.parametrize(
    ("case", "drafts"),
    [
        ("longest-wins", [9, 5]),
        ("leftmost-wins", [8, 7, 6]),
        ("prompt-before-history", [8]),
        ("longer-in-history", [9, 1, 2]),
        ("no-token-after", []),
        ("across-regions", [6, 1]),
        ("overlapping", [7]),
        ("zero-and-negative", [-3, 0]),
        ("wide-tokens", [2]),
        ("nothing-generated", []),
    ],
)
def test_search_rule(impl, case, drafts):
    """Answers worked out from docs/ngram.md, for the inputs that `fairlap check` tries."""
    tensors = run("ngram_match", arguments_of(EDGE_BATCHES[case]), 128, impl)
    assert tensors["draft_tokens"][0].tolist() == [-7, *drafts] + [-7] * (3 - len(drafts))
    assert tensors["seq_lens_this_time"][0] == 1 + len(drafts)


@every_impl
@pytest.mark.parametrize(
    ("threshold", "lengths"), [(0, [1, 1]), (3, [1, 1]), (4, [3, 1]), (6, [4, 1]), (7, [4, 3])]
)
def test_a_budget_of_one_grants_nothing(impl, threshold, lengths):
    arguments = arguments_of(EDGE_BATCHES[f"threshold-{threshold}"])
    assert run("ngram_match", arguments, threshold, impl)["seq_lens_this_time"].tolist() == lengths


@every_impl
def test_a_prefill_row_is_charged_twice_and_left_alone(impl):
    arguments = decoding(
        [[1, 2, 3, 4]] * 3,
        [[1]] * 3,
        seq_lens_encoder=[5, 0, 0],
        seq_lens_decoder=[0, 0, 1],
        seq_lens_this_time=[5, 9, 9],
    )
    assert run("ngram_match", arguments, 9, impl)["seq_lens_this_time"].tolist() == [5, 0, 3]


@every_impl
@every_op
@pytest.mark.parametrize(
    ("batch", "width", "vocabulary", "calls"),
    [
        (5, 30, 3, 40),
        (40, 700, 6, 8),
        (1, 200_000, 40, 4),
        (37, 30_000, 300, 4),
        (700, 12_000, 12, 2),
        (1024, 40, 4, 2),
        (1025, 2000, 50, 2),
        (3500, 20, 3, 2),
    ],
)
@pytest.mark.slow
def test_random_calls(impl, op, batch, width, vocabulary, calls):
    rng = np.random.default_rng([batch, width])
    drafted = 0
    for call in range(calls):
        arguments = random_call(op, rng, batch, width, vocabulary)
        threshold = 10**9 if call % 2 else int(rng.integers(batch, 4 * batch + 4))
        answer = assert_matches_oracle(op, arguments, threshold, impl)
        drafted += (answer.draft_tokens != -7).sum()
    assert drafted or batch == 1


@every_impl
@every_op
@pytest.mark.sanitize
def test_no_length_leads_out_of_bounds(impl, op):
    rng = np.random.default_rng(1)
    for _ in range(4):
        arguments = random_call(op, rng, 64, 300, 2)
        for name, column in arguments.items():
            if np.ndim(column) == 1:
                limits = np.iinfo(np.int32 if name in INT32 else np.int64)
                hostile = rng.choice([limits.min, -1, 299, 300, 301, limits.max], 64)
                column[:] = np.where(rng.random(64) < 0.3, hostile, column)
        assert_matches_oracle(op, arguments, 2**70, impl)


@every_impl
@every_op
@pytest.mark.sanitize
@pytest.mark.parametrize(("batch", "width"), [(0, 8), (3, 0), (3, 1), (1100, 9)])
def test_extreme_shapes(impl, op, batch, width):
    arguments = random_call(op, np.random.default_rng(2), batch, width, 2)
    assert_matches_oracle(op, arguments, 5000, impl)


@every_impl
@every_op
@pytest.mark.sanitize
def test_strided_and_unaligned_tensors(impl, op):
    arguments = random_call(op, np.random.default_rng(3), 9, 601, 4)
    tensors, surroundings = to_tensors(arguments, BACKENDS[impl].device), {}
    for name, tensor in tensors.items():
        if torch.is_tensor(tensor):
            rows = tensor.reshape(9, -1)
            surroundings[name] = rows.new_full((18, rows.shape[1] + 2), 99)
            tensors[name] = surroundings[name][1::2, 1:-1].copy_(rows)
    OPS[op](**tensors, threshold=100, impl=impl)

    arguments["seq_lens_this_time"] = arguments["seq_lens_this_time"][:, None]
    assert_answer(tensors, op, arguments, 100)
    for name in WRITTEN:
        tensors[name].fill_(99)
        assert (surroundings[name] == 99).all()


@every_impl
def test_a_match_at_every_position_of_a_row(impl):
    """Covers each place where an implementation cuts a row into chunks."""
    positions = [*range(600), *range(8180, 8200), 8996, 8997]
    prompts = np.tile(np.arange(10, 9010), (len(positions), 1))
    for row, position in enumerate(positions):
        prompts[row, position : position + 3] = [1, 2, 3]
    arguments = decoding(prompts, [[1, 2, 3]] * len(positions))
    answer = assert_matches_oracle("ngram_match", arguments, 10**6, impl)
    assert [hit and hit.start for hit in answer.hits.values()] == [*positions[:-1], None]


@every_impl
@pytest.mark.sanitize
def test_rows_that_miss_leave_the_budget_to_later_rows(impl):
    """The budget seems to starve all but the first row, and reaches the last."""
    prompts = np.tile(np.arange(10, 70_010), (44, 1))
    prompts[-2:, -9] = 1
    answer = assert_matches_oracle("ngram_match", decoding(prompts, [[1]] * 44, max_n=1), 49, impl)
    assert answer.seq_lens_this_time.tolist() == [1] * 42 + [4, 3]


@every_impl
@pytest.mark.sanitize
@pytest.mark.parametrize("threshold", [1300, 10**6])
def test_long_rows_among_short_ones(impl, threshold):
    rng = np.random.default_rng(5)
    sizes = [300_000 if row % 50 == 7 else row % 40 for row in range(100)] * 5
    arguments = decoding([[]] * 500, [[0] * 4] * 500, max_n=4)
    # The rows overlap in one buffer, which keeps the test small.
    tokens = rng.integers(30, size=301_000)
    arguments["token_ids_all"] = np.lib.stride_tricks.sliding_window_view(tokens, 300_004)[:500]
    arguments["prompt_lens"][:] = sizes
    tensors = to_tensors(arguments | {"token_ids_all": tokens}, BACKENDS[impl].device)
    tensors["token_ids_all"] = tensors["token_ids_all"].as_strided((500, 300_004), (1, 1))
    OPS["ngram_match"](**tensors, threshold=threshold, impl=impl)
    assert_answer(tensors, "ngram_match", arguments, threshold)


@every_impl
@pytest.mark.parametrize("max_n", [33, 700, 10**30])
def test_long_patterns(impl, max_n):
    rng = np.random.default_rng(4)
    history = rng.integers(50, size=600)
    prompt = np.concatenate([history[-32:], [77], history[-400:], [88], history[-399:], [99]])
    tensors = run("ngram_match", decoding([prompt], [history], drafts=1, max_n=max_n), 128, impl)
    assert tensors["draft_tokens"].tolist() == [[-7, 88]]


@every_impl
@pytest.mark.parametrize("period", [[7], [7, 8], [7, 7, 7, 7, 8]])
def test_periodic_rows(impl, period):
    prompts = [np.resize(period, 50_000 + row) for row in range(30)]
    histories = [[7] * (row % 7) for row in range(30)]
    assert_matches_oracle("ngram_match", decoding(prompts, histories, max_n=5), 1000, impl)
