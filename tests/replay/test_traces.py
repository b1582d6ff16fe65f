"""A trace as people have it gives the clean one's figure, or a message that names the cause."""

import gzip
import json
import math
import re
from pathlib import Path

import numpy as np
import pytest

from fairlap.benchmarks.ngram import trace
from fairlap.benchmarks.ngram.padding import Cuts, Request, artefacts
from fairlap.benchmarks.ngram.trace import read_requests, read_trace

EOS, BOS = 0, 99
REQUESTS = [([1, 2, 3, 4, 5, 6], [1, 2, 3, 9, 5, 6]), ([7, 8, 7], [8, 7, 8, 4])]
CLEAN = "1.60"  # 5 tokens in 3 steps, and 3 in 2


def ids(prompt, completion):
    return {"prompt_ids": prompt, "completion_ids": completion}


def words(tokens):
    return "".join(f"{token} " for token in tokens)


def jsonl(form, requests=REQUESTS):
    return "".join(json.dumps(form(*request)) + "\n" for request in requests)


@pytest.fixture
def replay(cli):
    """Returns the tokens per step, and all that was printed."""

    def run(content, *flags, name="t.jsonl", op="--threshold none"):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        settings = f"--n 5 --k 5 {op} --impl cpu_tuned"
        code, out, err = cli("replay", name, *settings.split(), *flags)
        figure = re.search(r"([\d.]+) tokens per step", out)
        assert code == (0 if out else 2)
        return figure and figure[1], out + err

    return run


@pytest.fixture
def tokenizer(cli):
    """In the current folder. Each number is its own id, and the roles are 10 and 11."""
    tokenizers = pytest.importorskip("tokenizers")
    known = {str(n): n for n in range(10)} | {"user": 10, "assistant": 11, "end": 12, "call": 13}
    made = tokenizers.Tokenizer(tokenizers.models.WordLevel(known, unk_token="0"))
    made.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    made.save("tokenizer.json")
    return "--tokenizer", "."


@pytest.mark.parametrize(
    "form",
    [
        ids,
        lambda p, c: ids(p, c + [-100] * 9),
        lambda p, c: ids([-1] * 3 + p, [-100] * len(p) + c),
        lambda p, c: {"prompt": "text", "prompt_token_ids": p, "output_token_ids": c},
        lambda p, c: {"prompt": p, "response": c},
        lambda p, c: ids(p, c) | {"output_ids": p + c},
        lambda p, c: ids(p, c) | {"logprobs": [-math.inf, math.nan], "text": "\ud83d"},
    ],
)
def test_the_same_ids_give_the_same_figure(replay, form):
    assert replay(jsonl(form))[0] == CLEAN


@pytest.mark.parametrize("key", ["completion", "response", "output"])
def test_the_same_text_gives_the_same_figure(replay, tokenizer, key):
    content = jsonl(lambda p, c: {"prompt": words(p), key: words(c)})
    assert replay(content, *tokenizer)[0] == CLEAN
    assert "--tokenizer NAME" in replay(content)[1]


def quoting(seed):
    """Requests whose completions quote their prompts here and there."""
    rng = np.random.default_rng(seed)
    for _ in range(12):
        prompt = rng.integers(100, 999, rng.integers(20, 60))
        quotes = (prompt[start : start + 4] for start in rng.integers(16, size=9))
        yield (
            prompt.tolist(),
            [t for one in quotes for t in (int(rng.integers(100, 999)), *one.tolist())],
        )


PADS, TEMPLATE = [EOS] * 30, list(range(40, 60))
ECHO, LEAK, PADDED = "--drop-prompt", "--drop-completion", f"--eos {EOS}"
SPOILT = {
    "padded": (lambda p, c: ids(p, c + PADS), PADDED),
    "padded on the left": (lambda p, c: ids(p, PADS + c), PADDED),
    "echoed": (lambda p, c: ids(p, p + c), ECHO),
    "echoed in some lines": (lambda p, c: ids(p, p + c if p[0] % 4 == 0 else c), ECHO),
    "echoed with another last token": (lambda p, c: ids(p, [*p[:-1], 7, *c]), ECHO),
    "echoed after a BOS": (lambda p, c: ids(p, [BOS, *p, *c]), ECHO),
    "echoed after a template": (lambda p, c: ids(p, TEMPLATE + p + c), ECHO),
    "echoed without its pads": (lambda p, c: ids(PADS + p, p + c), ECHO),
    "as from generate": (lambda p, c: ids(PADS + p, PADS + p + c + PADS), f"{PADDED} {ECHO}"),
    "padded, and then ended": (lambda p, c: ids(p, [*c, *PADS, 7]), f"--eos {EOS},7"),
    "padded with two tokens": (lambda p, c: ids(p, c + [EOS, 7] * 20), f"--eos {EOS},7"),
    "padded with a word": (lambda p, c: ids(p, c + c[:1] * 30), "--drop-padding"),
    "echoed without its right pads": (lambda p, c: ids(p + PADS, p + c), ECHO),
    "echoed without its template": (lambda p, c: ids(TEMPLATE + p + TEMPLATE[:6], p + c), ECHO),
    "echoed from its middle": (lambda p, c: ids(p, p[-15:] + c), ECHO),
    "leaked before another turn": (lambda p, c: ids(p + c + TEMPLATE, c), LEAK),
    "leaked and cut short": (lambda p, c: ids((p + c)[: len(p) + 20 + p[0] % 3 * 30], c), LEAK),
    "leaked": (lambda p, c: ids(p + c, [-100] * len(p) + c), LEAK),
    "leaked with an EOS": (lambda p, c: ids([*p, *c, EOS], c), LEAK),
    "leaked with the end of a turn": (lambda p, c: ids([*p, *c, 7, 8, EOS], c), LEAK),
    "leaked with another first token": (lambda p, c: ids([*p, 7, *c[1:], EOS], c), LEAK),
    "leaked and padded": (lambda p, c: ids(p + c + PADS, c + PADS), f"{PADDED} {LEAK}"),
}


@pytest.mark.parametrize(("form", "flags"), SPOILT.values(), ids=SPOILT)
def test_a_spoilt_trace_is_refused_until_it_has_each_flag(replay, form, flags):
    content = jsonl(form, quoting(0))
    figure, printed = replay(content)
    assert not figure and f"Add {flags} to cut" in printed and not Path("reports").exists()
    for flag in re.findall(r"--\S+(?: [\d,]+)?", flags):
        assert f"Add {flag} to cut" in replay(content, *flags.replace(flag, "").split())[1]
    clean = replay(jsonl(ids, quoting(0)))[0]
    assert replay(content, *flags.split())[0] == clean != replay(content, "--as-is")[0]


@pytest.mark.parametrize("seed", range(1, 9))
@pytest.mark.parametrize("form", SPOILT)
def test_the_cuts_that_are_named_restore_the_completions(form, seed):
    def read(form):
        parts = (form(*request).values() for request in quoting(seed))
        return [Request(*(np.array([t for t in one if t >= 0]) for one in two)) for two in parts]

    assert artefacts(read(ids)) == ([], Cuts())
    mended = list(map(artefacts(spoilt := read(SPOILT[form][0]))[1].apply, spoilt))
    assert [one.completion.tolist() for one in mended] == [c for _, c in quoting(seed)]
    assert not artefacts(mended)[0]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("instruction", [[], TEMPLATE])
def test_an_edit_of_one_token_is_no_copy(instruction, seed):
    rng, requests = np.random.default_rng(seed), []
    for _ in range(60):
        edited = (code := rng.integers(100, 999, 120)).copy()
        edited[rng.integers(120)] = 7
        requests.append(Request(np.array([*instruction, *code]), edited))
    assert not artefacts(requests)[0]


@pytest.mark.parametrize(
    "change",
    [
        lambda n, p, c: (p, p[5:19] if n == 0 else c),
        lambda n, p, c: (p, p[5:13]),
        lambda n, p, c: (p, [*c, *c[:1] * 3]),
    ],
    ids=["one answer is a quotation", "each is a short one", "each ends in 000"],
)
def test_honest_repeats_are_no_artefacts(change):
    changed = (change(number, *one) for number, one in enumerate(quoting(0)))
    assert not artefacts([Request(*map(np.array, one)) for one in changed])[0]


@pytest.mark.parametrize(
    ("form", "flags"),
    [
        (lambda p, c: ids([*p, *c, 50256], c), "--drop-completion --eos 50256"),
        (lambda p, c: ids(p, [*p[:-1], p[-1] + 1, *c]), "--drop-prompt"),
        (lambda p, c: ids(p, c + [50256] * 40), "--eos 50256"),
        (lambda p, c: ids(p, p + c), "--drop-prompt"),
        (lambda p, c: ids(p + c + [27, 91, 320, 62, 437, 91, 29, 198], c), "--drop-completion"),
        (lambda p, c: ids(p + c[:200], c), "--drop-completion"),
        (lambda p, c: ids(p, c + [0] * 40), "--drop-padding"),
    ],
)
def test_real_chats_give_one_figure_or_none(replay, test_data, form, flags):
    requests = read_requests(test_data / "traces/chat.jsonl")
    content = jsonl(form, [[part.tolist() for part in one] for one in requests])
    assert flags.split()[0] in replay(content, op="--match last")[1]
    assert replay(content, *flags.split(), op="--match last")[0] == "1.77"


def test_a_repeated_prompt_is_found_where_a_word_spans_the_joint(replay, tokenizer):
    content = jsonl(
        lambda p, c: {"prompt": words(p).strip(), "completion": words(p).strip() + words(c)}
    )
    assert "--drop-prompt" in replay(content, *tokenizer)[1]
    assert replay(content, *tokenizer, "--drop-prompt")[0] == CLEAN


def test_a_prompt_repeated_with_other_spaces_is_found(replay, tokenizer):
    content = jsonl(
        lambda p, c: {"prompt": words(p), "completion": words(p).replace(" ", "") + words(c)}
    )
    assert "--drop-prompt" in replay(content, *tokenizer)[1]
    assert replay(content, *tokenizer, "--drop-prompt")[0] == CLEAN


def test_a_prompt_repeated_without_its_special_tokens_is_found(replay, tokenizer):
    made = pytest.importorskip("tokenizers").Tokenizer.from_file("tokenizer.json")
    made.add_special_tokens(["user", "end"])
    made.save("tokenizer.json")
    content = jsonl(lambda p, c: {"prompt": f"user{words(p)}end", "completion": words(p + c)})
    assert "--drop-prompt" in replay(content, *tokenizer)[1]
    without_echo = jsonl(lambda p, c: {"prompt": f"user{words(p)}end", "completion": words(c)})
    assert replay(content, *tokenizer, "--drop-prompt")[0] == replay(without_echo, *tokenizer)[0]
    padded = jsonl(
        lambda p, c: {"prompt": words(p)[:-1], "completion": f"endend{words(p)[:-1]}{words(c)}"}
    )
    assert replay(padded, *tokenizer, "--drop-prompt")[0] == CLEAN


def test_requests_that_are_left_out_are_counted(replay):
    figure, printed = replay(jsonl(ids, [*REQUESTS, ([1, 2], [3])]))
    assert figure == CLEAN and "Left out: 1 of the 3 requests" in printed


def test_masked_labels_inside_a_completion_are_named(replay):
    assert "18 ids inside" in replay(jsonl(lambda p, c: ids(p, c + [-100] * 9 + c)))[1]


def test_a_run_is_told_too(tmp_path, capsys):
    (tmp_path / "t").write_text(jsonl(lambda p, c: ids(p, c + [77] * 9)))
    assert read_trace(tmp_path / "t").tolist().count(77) == 18
    assert "18 tokens at the ends of completions only repeat" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["chat", "code_fix", "math", "summary"])
def test_real_traces_are_clean(test_data, name):
    assert not artefacts(read_requests(test_data / f"traces/{name}.jsonl"))[0]


def test_a_json_file_holds_an_array_or_lines(replay):
    array = json.dumps([ids(*request) for request in REQUESTS], indent=1)
    assert replay(array, name="t.JSON")[0] == replay(jsonl(ids), name="t.json")[0] == CLEAN
    assert replay(gzip.compress(array.encode()), name="t.json.gz")[0] == CLEAN
    assert "end its name with .json" in replay(array)[1]
    assert (
        "t.json: request 2: it has no" in replay(json.dumps([ids([1], [2]), {}]), name="t.json")[1]
    )


def test_gzip(replay, monkeypatch):
    packed = gzip.compress(jsonl(ids).encode() + b"\r\n" * (1 << 20))
    assert "not a whole gzip file" in replay(packed[:-9], name="t.jsonl.gz")[1]
    assert replay(packed, name="t.jsonl.gz")[0] == CLEAN
    assert "end its name with .gz" in replay(packed)[1]
    monkeypatch.setattr(trace, "MAX_FILE_BYTES", 1 << 20)
    assert "unpacks to over 1 MiB" in replay(packed, name="t.jsonl.gz")[1]


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (jsonl(ids), ["--eos", "</s>"], "--eos takes token ids"),
        (jsonl(lambda p, c: ids(p, [math.nan])), [], ":1: completion_ids[0]: Expected `int`"),
        (jsonl(ids), ["--tokenizer", "."], "leave out --tokenizer"),
        ('{"prompt": [1], "response": [2]}', ["--tokenizer", "."], "leave out --tokenizer"),
        ('{"prompt": [{}], "response": [{}]}', ["--tokenizer", "."], "each line must be like"),
        ('{"prompt": "\\ud83d", "completion": ""}', ["--tokenizer", "."], "surrogates"),
        ('{"messages": []}', [], "--tokenizer NAME"),
    ],
)
def test_bad_input_is_named(replay, tokenizer, content, flags, message):
    assert message in replay(content, *flags)[1]
