"""A trace as people have it gives the clean one's figure, or a message that names the cause."""

import gzip
import json
import math
import re
from pathlib import Path

import pytest

from fairlap.benchmarks.ngram import trace
from fairlap.benchmarks.ngram.padding import suspicions
from fairlap.benchmarks.ngram.trace import read_requests, read_trace
from fairlap.replay import chat
from fairlap.replay.tokenizer import load_tokenizer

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

    def run(content, *flags, name="t.jsonl"):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        settings = "--n 5 --k 5 --threshold none --impl cpu_tuned"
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
    figure, printed = replay(jsonl(form))
    assert figure == CLEAN and "Warning" not in printed


@pytest.mark.parametrize("key", ["completion", "response", "output"])
def test_the_same_text_gives_the_same_figure(replay, tokenizer, key):
    content = jsonl(lambda p, c: {"prompt": words(p), key: words(c)})
    assert replay(content, *tokenizer)[0] == CLEAN
    assert "--tokenizer NAME" in replay(content)[1]


@pytest.mark.parametrize(
    ("form", "flags"),
    [
        (lambda p, c: ids(p, c + [EOS] * 30), ["--eos 0"]),
        (lambda p, c: ids(p, p + c), ["--drop-prompt"]),
        # As a batched `generate` returns them.
        (
            lambda p, c: ids([EOS] * 4 + p, [EOS] * 4 + p + c + [EOS] * 30),
            ["--eos 0", "--drop-prompt"],
        ),
        (lambda p, c: ids(p, [EOS] * 4 + p + c + [EOS] * 30), ["--eos 0", "--drop-prompt"]),
        (lambda p, c: ids([EOS] * 4 + p, p + c), ["--drop-prompt"]),
        (lambda p, c: ids(p, [BOS, *p, *c]), ["--drop-prompt"]),
        (lambda p, c: ids([EOS, EOS, BOS, *p], p + c), ["--drop-prompt"]),
        (lambda p, c: ids(p, p + c if len(p) > 3 else c), ["--drop-prompt"]),
        (lambda p, c: ids(p, [EOS] * 30 + c), ["--eos 0"]),
        (lambda p, c: ids(p + c, [-100] * len(p) + c), ["--drop-completion"]),
    ],
)
def test_a_warning_names_each_flag_that_is_needed(replay, form, flags):
    figure, printed = replay(jsonl(form))
    assert figure != CLEAN and all(f"Pass {flag} " in printed for flag in flags)
    assert "Warning" in Path("reports/replay/report.md").read_text()
    for left_out in flags:
        others = " ".join(flag for flag in flags if flag != left_out).split()
        assert f"Pass {left_out} " in replay(jsonl(form), *others)[1]
    figure, printed = replay(jsonl(form), *" ".join(flags).split())
    assert figure == CLEAN and "Warning" not in printed


def test_a_repeated_prompt_is_found_where_a_word_spans_the_joint(replay, tokenizer):
    content = jsonl(
        lambda p, c: {"prompt": words(p).strip(), "completion": words(p).strip() + words(c)}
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


def test_a_run_is_warned_too(tmp_path, capsys):
    (tmp_path / "t").write_text(jsonl(lambda p, c: ids(p, c + [7] * 9)))
    read_trace(tmp_path / "t")
    assert "runs of id 7" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["chat", "code_fix", "math", "summary"])
def test_real_traces_raise_no_suspicion(test_data, name):
    assert not list(suspicions(read_requests(test_data / f"traces/{name}.jsonl")))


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


TEMPLATE = (
    "{% for m in messages %}{{ raise_exception('no such role') if m.role == 'tool' }}"
    "{{ m.role }} {{ m.content }} {{ 'call ' if m.tool_calls }}end 9 {% endfor %}"
    "{{ 'assistant ' if add_generation_prompt }}"
)
LOG = [
    {"role": "user", "content": "1 2"},
    {"role": "assistant", "content": "3 4"},
    {"role": "user", "content": [{"type": "text", "text": "5"}, {"type": "image_url"}]},
    {"role": "assistant", "content": None, "tool_calls": [{"id": "a"}]},
]


@pytest.fixture
def chat_log(replay, tokenizer):
    pytest.importorskip("transformers")

    def run(messages=LOG, template=TEMPLATE, **others):
        settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "end"}
        Path("tokenizer_config.json").write_text(json.dumps(settings | {"chat_template": template}))
        return replay(json.dumps({"messages": messages} | others), *tokenizer)[1]

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("opening", "completions"),
    [("", [[3, 4, 12], [13, 12]]), ("8 ", [[3, 4], []])],
    ids=["plain", "with an opening that finished turns lack"],
)
def test_each_assistant_turn_is_a_request(chat_log, opening, completions):
    chat_log(template=TEMPLATE.replace("'assistant '", f"'assistant {opening}'"))
    requests = read_requests(Path("t.jsonl"), load_tokenizer("."), chat.ChatTemplate(".").turns)
    first, extra = [10, 1, 2, 12, 9, 11], [8] * bool(opening)
    second = [*first, 3, 4, 12, 9, 10, 5, 12, 9, 11]
    assert [one.prompt.tolist() for one in requests] == [first + extra, second + extra]
    assert [one.completion.tolist() for one in requests] == completions


@pytest.mark.slow
def test_a_response_beside_the_messages_is_the_last_turn(chat_log):
    chat_log(LOG[:3], response="6 7")
    requests = read_requests(Path("t.jsonl"), load_tokenizer("."), chat.ChatTemplate(".").turns)
    assert [one.completion.tolist() for one in requests] == [[3, 4, 12], [6, 7, 12]]


@pytest.mark.slow
def test_a_chat_log_that_cannot_be_read_is_named(chat_log, monkeypatch):
    assert "has no chat template" in chat_log(template=None)
    assert 'the role "assistant"' in chat_log(LOG[:1])
    assert "no such role" in chat_log([{"role": "tool", "content": "1"}, *LOG])
    assert "messages[0]" in chat_log([{"from": "human", "value": "1"}])
    monkeypatch.setattr(chat, "MAX_FILE_BYTES", 50)
    assert "Give fewer logs" in chat_log()
