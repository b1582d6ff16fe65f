import itertools
import json
import re
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
import torch

from fairlap import ngram
from fairlap.benchmarks.ngram.trace import Request, read_requests
from fairlap.measure.timing.host import Stopwatch
from fairlap.replay.drafters import Setting
from fairlap.replay.engine import Engine

IMPLS = ["cpu_tuned", pytest.param("gpu_fused", marks=pytest.mark.gpu)]
QUOTING = [1, 2, 3, 4, 5, 6], [1, 2, 3, 9, 5, 6]


def tally(requests, batch=8, impl="cpu_tuned", n=3, k=3, threshold=None, match=None, **options):
    requests = [Request(*map(np.array, request)) for request in requests]
    return Engine(requests, batch, impl).replay(Setting(n, k, threshold, match, **options))


@pytest.mark.parametrize("impl", IMPLS)
def test_the_agreeing_prefix_is_accepted(impl):
    # After 1, the drafts 2 3 4 give 2 3 9. 9 has no draft, and gives 5. Its draft 6 is the end.
    found = tally([QUOTING], impl=impl)
    assert (found.calls, found.steps, found.steps_with_a_draft) == (3, 3, 2)
    assert (found.drafted, found.accepted, found.tokens) == (4, 3, 5)


@pytest.mark.parametrize("impl", IMPLS)
@pytest.mark.parametrize(
    ("batch", "options", "accepted"),
    [
        (1, {"corpus": 9}, 3),
        (1, {"corpus": 9, "match_factor": 1}, 2),
        (1, {"corpus": 3}, 2),  # it holds the end of the completion
        (2, {"corpus": 9}, 0),  # the first request has not ended
    ],
)
def test_the_corpus_is_the_completions_that_have_ended(impl, batch, options, accepted):
    requests = [([7, 1, 2, 3], [10, 11, 12, 13]), ([8], [10, 11, 12, 13]), ([9], [1, 2, 3])]
    assert tally(requests[:2], batch, impl, match="last", **options).accepted == accepted
    assert tally(requests[::2], batch, impl, match="last", **options).accepted == 0


@pytest.mark.parametrize("match", [None, "last"])
def test_the_recordings_future_is_never_drafted(match):
    assert tally([([], list(range(50)))], match=match).drafted == 0


@pytest.mark.parametrize("impl", IMPLS)
@pytest.mark.parametrize(("match", "accepted"), [("first", 0), ("last", 2)])
def test_prompt_lookup_can_be_replayed(impl, match, accepted):
    requests = [([1, 8, 1, 9, 5], [1, 9]), ([2, 7, 2, 6, 5], [2, 6])]
    assert tally(requests, impl=impl, n=1, k=1, match=match).accepted == accepted


@pytest.mark.parametrize("impl", IMPLS)
def test_the_batch_matters_only_under_a_budget(impl):
    rng = np.random.default_rng(0)
    requests = [[rng.integers(4, size=rng.integers(40)) for _ in "pc"] for _ in range(30)]
    alone, together = (tally(requests, batch, impl) for batch in (1, 8))
    assert astuple(alone)[1:] == astuple(together)[1:] and together.calls < alone.calls / 4
    tight = tally(requests, 8, impl, threshold=12)
    assert alone.tokens == sum(max(len(c) - 1, 0) for _, c in requests)
    assert (
        tight.tokens == 2 * alone.tokens
    )  # the trace is under four batches long, so it is repeated
    assert tight.drafts_per_step < alone.drafts_per_step / 2
    assert tight.tokens_per_step < alone.tokens_per_step


@pytest.mark.parametrize(("trace", "tokens"), [("code_fix", 4.3), ("chat", 1.7), ("summary", 1.2)])
def test_it_agrees_with_an_independent_replay(test_data, trace, tokens):
    found = tally(read_requests(test_data / f"traces/{trace}.jsonl"), 32, n=5, k=5)
    assert found.tokens / found.steps == pytest.approx(tokens, rel=0.05)


CORPUS = {"corpus": 2**20}


@pytest.mark.parametrize(
    ("trace", "n", "options", "tokens", "drafts"),
    [
        ("code_fix", 5, {}, 3.99, 4.06),
        ("code_fix", 32, {}, 5.12, 4.71),
        ("chat", 32, {}, 1.82, 3.35),
        ("math", 32, {}, 1.39, 3.01),
        ("summary", 32, {}, 1.17, 3.89),
        ("code_fix", 32, CORPUS, 5.17, 4.93),
        ("chat", 32, CORPUS, 1.91, 4.17),
        ("math", 32, CORPUS, 1.56, 4.65),
        ("summary", 32, CORPUS, 1.24, 4.32),
        ("code_fix", 32, CORPUS | {"match_factor": 1}, 4.81, 4.26),
        ("chat", 32, CORPUS | {"match_factor": 1}, 1.76, 1.89),
        ("math", 32, CORPUS | {"match_factor": 1}, 1.46, 1.93),
        ("summary", 32, CORPUS | {"match_factor": 1}, 1.21, 1.35),
    ],
)
def test_the_last_match_agrees_with_a_simulation(test_data, trace, n, options, tokens, drafts):
    requests = read_requests(test_data / f"traces/{trace}.jsonl")
    found = tally(requests, 1 if options else 32, n=n, k=5, match="last", **options)
    per_step = found.tokens / found.steps, found.drafted / found.steps
    assert per_step == pytest.approx((tokens, drafts), rel=0.01)


@pytest.fixture
def replay(cli):
    def run(line, *flags):
        Path("t.jsonl").write_text(json.dumps(line))
        return cli("replay", "t.jsonl", "--impl", "cpu_tuned", *flags)

    return run


IDS = dict(zip(("prompt_ids", "completion_ids"), QUOTING, strict=True))
ROW = r"3 +3 +none +66\.7% +75\.0% +1\.33 +1\.67 +\d"


def test_an_oversized_setting_is_refused_before_any_is_replayed(replay, monkeypatch):
    monkeypatch.setattr("fairlap.replay.engine.MAX_BATCH_TOKENS", 50)
    monkeypatch.setattr(Engine, "replay", lambda *_: pytest.fail("a setting was replayed"))
    # The threshold limits only the second k, which therefore needs a full batch.
    code, _, err = replay(IDS, "--batch", 8, "--k", "1,9", "--threshold", 20)
    assert code == 2 and "8 rows of 12 tokens are over the limit of 50" in err


def test_the_command_writes_a_table_and_a_figure(replay):
    code, out, _ = replay(IDS, "--n", "3,1", "--k", 3, "--threshold", "None,1")
    assert code == 0 and re.search(ROW, out) and "no drafts" in out
    assert "1.67 tokens per step" in Path("reports/replay/report.md").read_text()
    assert {path.suffix for path in Path("reports/replay/figures").iterdir()} == {".png", ".svg"}


def pasted(out):
    return out.partition("as a call:\n\n")[2].partition("\n\n")[0]


# The last six tokens stand earlier once. The last five stand there twice more, before other tokens.
FIVE = [1, 2, 3, 4, 5]
LONG_QUOTE = {
    "prompt_ids": [*FIVE, 20, 9, *FIVE, 6, 7, 8, *FIVE, 21, 9, *FIVE[:-1]],
    "completion_ids": [5, 6, 7, 8],
}


def test_it_ends_with_a_prompt_lookup_that_runs(replay):
    _, out, _ = replay(LONG_QUOTE, "--match", "last")
    assert pasted(out).endswith('max_n=32, k=2, match="last")')
    tokens = torch.tensor([[*LONG_QUOTE["prompt_ids"], 5]])
    names = {"tokens": tokens, "lengths": torch.tensor([tokens.numel()]).int()}
    exec(pasted(out), vars(ngram).copy(), names)
    assert names["drafts"].tolist() == [[6, 7]]
    assert pasted(out) in Path("reports/replay/report.md").read_text()


def test_it_sweeps_match_factors_over_a_corpus(replay):
    code, out, _ = replay(LONG_QUOTE, "--corpus", 1000, "--match-factor", "none,0.5,.2", "--k", 5)
    assert code == 0 and "last occurrence, with a corpus of 1,000 tokens" in " ".join(out.split())
    assert re.search(r"32 +5 +0\.2 .* 1\.50 ", out) and re.search(r"32 +5 +none .* 3\.00 ", out)
    tokens = torch.tensor([[*LONG_QUOTE["prompt_ids"], 5]])
    names = {"tokens": tokens, "lengths": torch.tensor([tokens.numel()]).int()}
    exec(pasted(out), vars(ngram).copy(), names)
    assert names["drafts"].tolist() == [[6, 7, 8, -1, -1]] and names["corpus"].capacity == 1000


@pytest.mark.parametrize(
    ("flags", "is_refused"),
    [(["--corpus", 99], True), (["--corpus", 99, "--as-is"], False), (["--match", "last"], False)],
)
def test_copied_requests_are_refused_where_they_flatter(cli, flags, is_refused):
    Path("t.jsonl").write_text(f"{json.dumps(IDS)}\n" * 3)
    code, _, err = cli("replay", "t.jsonl", "--impl", "cpu_tuned", "--n", 3, "--k", 3, *flags)
    assert (code == 2) == ("2 requests repeat an earlier one" in err) == is_refused


@pytest.mark.parametrize(
    ("flags", "started"),
    [
        (["--corpus", 99], ["8"]),
        (["--corpus", 99, "--batch", 3], ["3"]),
        (["--corpus", 99, "--batch", 2], []),
        (["--match", "last"], []),
    ],
)
def test_a_batch_that_hides_the_corpus_is_named(cli, flags, started):
    lines = (json.dumps(IDS | {"prompt_ids": [token]}) for token in range(8))
    Path("t.jsonl").write_text("\n".join(lines))
    _, out, _ = cli("replay", "t.jsonl", "--impl", "cpu_tuned", "--n", 3, "--k", 3, *flags)
    assert re.findall(r"(\d) of the 8 requests started", " ".join(out.split())) == started


def test_it_ends_with_an_ngram_match_that_runs(replay):
    _, out, _ = replay(IDS, "--k", 2, "--threshold", "none")
    tokens = torch.tensor([[*IDS["prompt_ids"], 1]])
    longs = {"prompt_lens": tokens.numel() - 1, "step_idx": 1, "max_dec_len": 99}
    ints = {"draft_token_num": 0, "seq_lens_this_time": 0, "seq_lens_encoder": 0}
    names = {name: torch.tensor([value]) for name, value in longs.items()}
    names |= {n: torch.tensor([v]).int() for n, v in (ints | {"seq_lens_decoder": 1}).items()}
    names |= {"token_ids_all": tokens, "draft_tokens": torch.zeros(1, 4, dtype=torch.int64)}
    exec(pasted(out), vars(ngram).copy(), names)
    assert names["draft_tokens"].tolist() == [[0, 2, 3, 0]] and "threshold=2**62" in out


def test_a_short_trace_shares_its_budget_with_a_full_batch():
    request = list(range(200)), list(range(10, 110))
    short, long = (tally([request] * copies, batch=8, threshold=16) for copies in (1, 400))
    assert short.tokens_per_step == pytest.approx(long.tokens_per_step, rel=0.15)
    assert short.tokens_per_step < 0.6 * tally([request], batch=1, threshold=16).tokens_per_step


def test_a_stalled_call_does_not_move_the_drafting_time(replay, monkeypatch):
    times, time_us = (
        itertools.chain([4.0] * 5, [9000.0] * 2, itertools.repeat(4.0)),
        Stopwatch.time_us,
    )
    monkeypatch.setattr(Stopwatch, "time_us", lambda self: 0 * time_us(self) + next(times))
    assert re.search(r"1\.67 +4\.00", replay(IDS, "--n", 3, "--k", 3, "--threshold", "none")[1])


@pytest.mark.parametrize("share", [0.0, 0.6])
def test_a_busy_host_is_named(replay, monkeypatch, share):
    monkeypatch.setattr("fairlap.replay.sweep.HostLoad.share", lambda self: share)
    _, out, _ = replay(IDS, "--n", 3, "--k", 3)
    assert ("do not quote the drafting times" in out) == bool(share)


def test_no_call_is_advised_where_nothing_is_gained(replay):
    code, out, _ = replay({"prompt_ids": [1, 2], "completion_ids": [3, 4, 5]})
    assert code == 0 and "No setting gains" in out and not pasted(out)


def test_text_is_tokenized_whole(replay):
    tokenizers = pytest.importorskip("tokenizers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(n): n for n in range(10)}))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.enable_truncation(2)
    words.save("tokenizer.json")
    text = {"prompt": "1 2 3 4 5 6", "completion": "1 2 3 9 5 6"}
    code, out, _ = replay(text, "--tokenizer", ".", "--n", 3, "--k", 3)
    assert code == 0 and re.search(ROW, out)


def test_a_wrong_op_gives_no_figures(replay, monkeypatch):
    target = "fairlap.replay.drafters.BudgetDrafter.found"
    monkeypatch.setattr(target, lambda self: (np.array([[2, 3, 9]]), np.array([3])))
    code, _, err = replay(IDS, "--k", 3)
    assert code == 1 and "differs from the oracle" in err and not Path("reports").exists()


@pytest.mark.parametrize(
    ("line", "flags", "message"),
    [
        ({"prompt": "a", "completion": "b"}, [], "--tokenizer NAME"),
        (IDS, ["--tokenizer", "t.jsonl"], "or a tokenizer.json"),
        (IDS | {"completion_ids": [1]}, [], "nothing to draft"),
        (IDS, ["--match", "last", "--threshold", "9"], "has no budget"),
        (IDS, ["--corpus", "9", "--threshold", "9"], "has no budget"),
        (IDS, ["--corpus", "0"], "--corpus: bad value 0"),
        (IDS | {"completion_ids": [1, -5, 2]}, ["--corpus", "9", "--as-is"], "cannot hold"),
        (IDS, ["--match-factor", "-1"], "--match-factor: bad value -1"),
        (IDS, ["--out", "t.jsonl"], "is a file"),
        (IDS, ["--k", "0"], "--k: bad value 0"),
        (IDS, ["--n", ","], "--n has no value"),
        (IDS, ["--n", ",".join(map(str, range(1, 99)))], "over the limit of 200"),
        (IDS, ["--impl", "cpu_tund"], "Did you mean 'cpu_tuned'"),
    ],
)
def test_bad_input_is_named(replay, line, flags, message):
    code, _, err = replay(line, *flags)
    assert code == 2 and message in err
