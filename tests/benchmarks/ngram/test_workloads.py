"""Workloads are what their axes say, and traces are read as people save them."""

import numpy as np
import pytest
import torch

from fairlap.benchmarks.ngram import workloads
from fairlap.benchmarks.ngram.axes import Axes
from fairlap.benchmarks.ngram.oracle import look_up, solve
from fairlap.benchmarks.ngram.trace import read_trace
from fairlap.benchmarks.ngram.workloads import footprint, generate
from fairlap.errors import FairlapError, Skipped
from fairlap.ngram.ops import OPS


def answer_to(workload):
    tensors = {name: t.numpy() for name, t in (workload.inputs | workload.outputs).items()}
    return solve(workload.params["op"], tensors | workload.params, workload.params["threshold"])


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("hit", ["high_input", "high_pre", "low_input", "low_pre"])
def test_a_planted_hit_is_where_its_name_says(op, hit):
    axes = Axes(batch=3, seq_len=1000, generated=1000, hit=hit, op=op)
    workload = generate(axes, 0, {})
    answer = answer_to(workload)
    for found in answer.hits.values():
        assert found.n == 3
        assert found.region == ("prompt" if hit.endswith("input") else "history")
        assert found.start < 10 if hit.startswith("high") else found.start > 970
    assert ((answer.draft_tokens != workloads.POISON).sum(axis=1) == 10).all()
    assert sum(t.nbytes for t in (workload.inputs | workload.outputs).values()) <= footprint(axes)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("hit", ["high_input", "high_pre", "low_input", "low_pre", "none"])
def test_the_smallest_rows_that_validate_can_be_planted(op, hit):
    axes = Axes(batch=1, seq_len=21, generated=25 if hit.endswith("pre") else 4, hit=hit, op=op)
    (found,) = answer_to(generate(axes, 0, {})).hits.values()
    assert (found is None) == (hit == "none")


def test_a_generator_that_plants_nothing_is_caught(monkeypatch):
    plant = workloads.planted_rows
    monkeypatch.setattr(workloads, "planted_rows", lambda axes, hit, rng: plant(axes, None, rng))
    with pytest.raises(AssertionError, match="does not find the hit"):
        generate(Axes(batch=1, seq_len=99, generated=99, hit="high_pre"), 0, {})


def test_needed_bytes_tell_how_much_must_be_read():
    def share(**axes):
        workload = generate(Axes(batch=8, seq_len=4000, **axes), 0, {})
        return workload.needed_bytes / workload.valid_bytes

    assert share(hit="none") == 1
    assert share(hit="low_input") > 0.99
    assert 0 < share(hit="high_input") < 0.01
    assert share(hit="low_input", threshold=9) == 0


def test_generated_text_is_seeded_and_repeats_like_text():
    axes = Axes(batch=64, seq_len=16384, source="generated", max_ngram_size=5)
    first, again, other = (generate(axes, seed, {}) for seed in (0, 0, 1))
    tokens = first.inputs["token_ids_all"]
    assert torch.equal(tokens, again.inputs["token_ids_all"])
    assert not torch.equal(tokens, other.inputs["token_ids_all"])
    assert 0.03 < tokens.flatten().bincount().max() / tokens.numel() < 0.15
    assert {hit.n if hit else 0 for hit in answer_to(first).hits.values()} >= {0, 1, 2, 5}


def test_trace_rows_are_windows_of_the_trace():
    axes = Axes(batch=5, seq_len=80, source="trace")
    rows = generate(axes, 0, {"trace": {"a": np.arange(1000)}}).inputs["token_ids_all"]
    assert (rows.diff() == 1).all()
    assert len(rows[:, 0].unique()) > 1


@pytest.mark.parametrize(
    ("data", "reason"), [({}, "--trace"), ({"trace": {"a": np.arange(99)}}, "100")]
)
def test_a_missing_or_short_trace_skips_the_case(data, reason):
    with pytest.raises(Skipped, match=reason):
        generate(Axes(batch=5, seq_len=80, source="trace"), 0, data)


LINES = (
    '{"id":"a","prompt_ids":[1,2],"completion_ids":[3]}',
    '{"prompt_ids":[4],"completion_ids":[]}',
)


@pytest.mark.parametrize("layout", ["{}\n{}\n", "{}\r\n{}", "\ufeff{}\n{}", "\n{}\n  \n{}\n\n"])
def test_a_trace_reads_the_same_however_it_is_saved(tmp_path, layout):
    (tmp_path / "t").write_bytes(layout.format(*LINES).encode())
    assert read_trace(tmp_path / "t").tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"prompt_ids":[1]', "t:3: JSON is malformed"),
        ('{"prompt_ids":[1]}', "t:3: .*completion_ids"),
        ('{"prompt_ids":[1,"a"],"completion_ids":[]}', r"t:3: .*prompt_ids\[1\]"),
        (f'{{"prompt_ids":[{2**63}],"completion_ids":[]}}', "t:3: "),
        ("[1, 2]", "t:3: "),
    ],
)
def test_a_malformed_trace_line_is_named(tmp_path, line, message):
    (tmp_path / "t").write_text(f"{LINES[0]}\n\n{line}\n")
    with pytest.raises(FairlapError, match=message):
        read_trace(tmp_path / "t")


@pytest.mark.parametrize(("content", "message"), [(b"\n", "no tokens"), (b"\xff\xfe{\0", "UTF-8")])
def test_an_unusable_trace_is_refused(tmp_path, content, message):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(FairlapError, match=message):
        read_trace(tmp_path / "t")


def test_a_trace_may_have_other_letter_case_other_numerals_and_a_scalar(tmp_path):
    (tmp_path / "t").write_text('{"Prompt_IDs": [1.0, "2"], "COMPLETION_IDS": 3}')
    assert read_trace(tmp_path / "t").tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("hit", "longest"), [("repeated", 5), ("period_two", 5), ("near_miss", 4), ("decoys", 4)]
)
def test_in_a_crowded_row_half_the_positions_or_more_are_hits(hit, longest):
    axes = Axes(batch=1, seq_len=9000, hit=hit, max_ngram_size=5, op="prompt_lookup")
    tokens = generate(axes, 0, {}).inputs["tokens"].numpy()
    assert (tokens == tokens[0, -1]).mean() >= 0.5
    assert look_up(tokens, [9020], min_n=1, max_n=5, k=1).hits[0].n == longest


@pytest.mark.parametrize("op", ["ngram_match", "prompt_lookup"])
def test_a_ragged_batch_counts_its_tokens_and_not_its_width(op):
    axes = Axes(batch=4, seq_len=1000, short_len=10, source="generated", op=op)
    assert generate(axes, 0, {}).valid_bytes == 8 * (1020 + 3 * 30)


LOOKUP = {"op": "prompt_lookup", "batch": 20, "seq_len": 80, "max_ngram_size": 8}


def test_a_corpus_changes_no_row_and_adds_matches():
    plain, shared = (
        generate(Axes(source="generated", corpus=size, **LOOKUP), 0, {}) for size in (0, 50_000)
    )
    assert plain.inputs["tokens"].equal(shared.inputs["tokens"])
    assert shared.valid_bytes - plain.valid_bytes == 50_000 * 8
    assert not plain.features and shared.features == {"corpus", "out_match_lengths"}
    assert (shared.check.expected["counts"] > 0).sum() > (plain.check.expected["counts"] > 0).sum()


def test_no_row_of_a_trace_is_in_its_corpus():
    axes = Axes(source="trace", corpus=5000, limits=True, **LOOKUP)
    workload = generate(axes, 0, {"trace": {"distinct": np.arange(1000)}})
    assert workload.features == {*workloads.OPTIONS, "out_match_lengths"}
    assert not workload.check.expected["out_match_lengths"].any()
