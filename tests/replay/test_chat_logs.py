"""Chat logs in the forms that people have them in, under templates that differ as real ones do."""

import json
import re
from pathlib import Path
from unittest.mock import Mock

import pytest

from fairlap.errors import FairlapError
from fairlap.replay import chat

pytestmark = pytest.mark.slow
transformers = pytest.importorskip("transformers")

LOGS = Path(__file__).with_name("logs")
WANTS_A_DICT, OPENS_WITH_THINK = (
    (LOGS / f"{name}.jinja").read_text() for name in ("wants_a_dict", "opens_with_think")
)


def template(calls="", content="m.content", opening=""):
    return (
        "{% for m in messages %}{{ m.role }}: {{ " + content + " or '' }}"
        "{% for c in m.tool_calls %}" + calls + "{% endfor %}<|im_end|>\n{% endfor %}"
        "{{ 'assistant: " + opening + "' if add_generation_prompt }}"
    )


@pytest.fixture
def turns(tmp_path):
    """The prompt and the completion of each request in some logs."""

    def run(text, *logs, **options):
        tokenizers = pytest.importorskip("tokenizers")
        words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, unk_token="?"))
        made = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<|im_end|>")
        made.chat_template = text
        made.save_pretrained(tmp_path / "model")
        reader = chat.ChatTemplate(str(tmp_path / "model"), **options)
        return [turn for log in logs for turn in reader.turns(log)]

    return run


def read(name):
    text = (LOGS / name).read_text()
    return json.loads(text) if name.endswith(".json") else list(map(json.loads, text.splitlines()))


def log(*texts, **others):
    roles = "user", "assistant"
    return {
        "messages": [{"role": roles[n % 2], "content": t} for n, t in enumerate(texts)]
    } | others


def calling(arguments, content=None):
    call = {"function": {"name": "save", "arguments": arguments}}
    answer = {"role": "assistant", "content": content, "tool_calls": [call]}
    return {"messages": [*log("a")["messages"], answer]}


def test_each_assistant_turn_is_a_request(turns):
    parts = [{"type": "text", "text": "c"}, {"type": "image_url"}]
    assert turns(template(), log("a", "b", parts, response="d")) == [
        ("user: a<|im_end|>\nassistant: ", "b<|im_end|>"),
        (
            "user: a<|im_end|>\nassistant: b<|im_end|>\nuser: c<|im_end|>\nassistant: ",
            "d<|im_end|>",
        ),
    ]


@pytest.mark.parametrize("arguments", [{"to": "é"}, '{"to": "é"}'], ids=["parsed", "wire"])
@pytest.mark.parametrize(
    "shown",
    [
        "{{ c.function.name }} {{ c.function.arguments | tojson }}",
        "{{ c.function.name + ' ' + c.function.arguments + '' }}",
        "{{ c.function.name }} {{ c.function.arguments }}",
    ],
)
def test_arguments_are_written_once_whichever_form_a_template_wants(turns, shown, arguments):
    assert turns(template(shown), calling(arguments))[0][1] == 'save {"to": "é"}<|im_end|>'


@pytest.mark.parametrize("text", [WANTS_A_DICT, OPENS_WITH_THINK], ids=["plain", "think"])
@pytest.mark.parametrize("name", ["calls_wire.jsonl", "calls_parsed.jsonl"])
def test_a_call_is_part_of_the_completion(turns, text, name):
    answers = (one["messages"][1] for one in read("calls_parsed.jsonl"))
    assert [completion for _, completion in turns(text, *read(name))] == [
        f"{one['content']}call save text={call['function']['arguments']['text']}<|im_end|>"
        for one in answers
        for call in one["tool_calls"]
    ]


def test_a_template_that_drops_calls_is_refused(turns):
    with pytest.raises(FairlapError, match="drops its tool_calls"):
        turns(template(), calling({}, "I will save it"))


def test_so_is_one_that_shows_only_the_first_call(turns):
    shows_first, fields = template("{{ c.function | tojson if loop.first }}"), calling({})
    assert "save" in turns(shows_first, fields)[0][1]
    fields["messages"][-1]["tool_calls"] *= 2
    with pytest.raises(FairlapError, match="drops its tool_calls"):
        turns(shows_first, calling({}), fields)


@pytest.mark.parametrize("content", ["(m.content if not m.tool_calls)", "m.content.split('>')[-1]"])
def test_text_that_a_template_drops_beside_a_call_was_still_written(turns, content):
    drops = template("{{ c.function.arguments | tojson }}", content)
    assert turns(drops, calling({}, "hm</think>b"))[0][1] == "hm</think>b{}<|im_end|>"


@pytest.mark.parametrize("opening", ["", "<think>"])
def test_reasoning_that_a_template_strips_was_still_written(turns, opening):
    strips = template(content="m.content.split('</think>')[-1]", opening=opening)
    assert turns(strips, log("a", "hm</think>b"))[0][1] == "hm</think>b<|im_end|>"


def test_a_log_of_api_calls_has_each_turn_once(turns):
    calls, whole = read("api_log.jsonl"), turns(template(), *read("one_chat.jsonl"))
    assert turns(template(), *calls) == turns(template(), *reversed(calls)) == whole
    assert len(whole) == 8 and len(turns(template(), *calls, skips_repeats=False)) == 36
    windows = [one | {"messages": one["messages"][-3:]} for one in calls]
    assert [turn for _, turn in turns(template(), *windows)] == [turn for _, turn in whole]


def test_the_calls_in_a_history_are_not_rendered_again_for_each_entry(turns, monkeypatch):
    render = Mock(side_effect=chat.ChatTemplate._render)
    monkeypatch.setattr(chat.ChatTemplate, "_render", lambda *args, **flags: render(*args, **flags))
    messages = [one for n in range(20) for one in calling({"text": str(n)})["messages"]]
    entries = [{"messages": messages[:end]} for end in range(2, 41, 2)]
    assert len(turns(WANTS_A_DICT, *entries)) == 20 and render.call_count < 3 * 20


def test_a_history_may_tidy_a_turn(turns):
    assert len(turns(template(), log("a", response="hm</think> b\n"), log("a", "b", "c", "d"))) == 2


ANSWER = {"role": "assistant", "content": "b c"}


@pytest.mark.parametrize(
    "fields",
    [
        log("a", response=ANSWER),
        log("a", response={"choices": [{"message": ANSWER}]}),
        log("a", choices=[{"message": ANSWER}]),
        log("a", "b", response=" c"),
        log("a", "b c", response="b c"),
        {"conversation": log("a", "b c")["messages"]},
    ],
)
def test_each_way_to_log_an_answer(turns, fields):
    assert turns(template(), fields) == turns(template(), log("a", "b c"))


@pytest.mark.parametrize("response", ["b", "", {"content": "b"}])
def test_a_response_beside_its_own_message_loses_nothing_of_it(turns, response):
    fields = calling({"text": "x"}, "b")
    fields["messages"][-1]["reasoning_content"] = "hm"
    ((_, completion),) = turns(WANTS_A_DICT, fields | {"response": response})
    assert completion == "hm\nbcall save text=x<|im_end|>"


def test_reasoning_in_a_key_of_its_own_was_written_too(turns):
    fields = log("a", response=ANSWER | {"reasoning_content": "hm"})
    assert turns(template(), fields)[0][1] == "hm\nb c<|im_end|>"


def test_no_message_is_dropped_silently(turns):
    fields = {"messages": [{"role": "developer", "content": "s"}, *log("a", "b")["messages"]]}
    assert turns(template(), fields)[0][0].startswith("system: s")
    with pytest.raises(FairlapError, match="drops its system messages"):
        turns(template(content="(m.content if m.role != 'system')"), fields)
    with pytest.raises(FairlapError, match="drops its user messages"):
        turns(template(content="m.content[0].text"), log("a", "b"))  # it wants a list of parts


def test_a_turn_that_was_really_repeated_counts_each_time(turns):
    assert len(turns(template(), log("a", "b"), log("a", "b"))) == 2
    assert len(turns(template(), log("go on", "ok", "go on", "ok", "go on", "ok"))) == 3


@pytest.mark.parametrize("name", ["sharegpt.json", "value_parts.jsonl", "tools_as_text.jsonl"])
def test_other_forms_give_the_same_requests(turns, name):
    assert turns(template(), *read(name)) == turns(template(), *read("messages_array.json"))


def test_alpaca(turns):
    one = {"instruction": "Do.", "input": "a", "output": "b"}
    assert turns(template(), one) == turns(template(), log("Do.\n\na", "b"))
    assert turns(template(), one | {"input": ""}) == turns(template(), log("Do.", "b"))
    more = one | {"input": "", "context": "c", "history": [["x", "y"]]}
    assert turns(template(), more) == turns(template(), log("x", "y", "Do.\n\nc", "b"))


def test_tools_reach_the_template_as_a_list(turns):
    lists = "{{ tools[0].function.name }} " + template()
    assert turns(lists, *read("tools_as_text.jsonl"))[0][0].startswith("save user")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (log("a", [{"type": "tool_use", "input": {}}]), "type 'tool_use' with no text"),
        (log("a", "b", tools="save"), "tools: Expected `array`"),
        (log("a", response={"choices": []}), "response has no content"),
        ({"messages": [{"role": "user", "text": "a"}]}, r"messages\[0\] has no content"),
        ({"conversations": [{"from": "bot", "value": "a"}]}, "has the role 'bot'"),
    ],
)
def test_what_cannot_be_read_is_named(turns, fields, message):
    with pytest.raises((FairlapError, ValueError), match=message):
        turns(template(), fields)


def test_a_template_that_cannot_serve_is_named(turns, monkeypatch):
    with pytest.raises(FairlapError, match="has no chat template"):
        turns(None, log("a", "b"))
    with pytest.raises(FairlapError, match="no such role"):
        turns("{{ raise_exception('no such role') }}", log("a", "b"))
    monkeypatch.setattr(chat, "MAX_FILE_BYTES", 50)
    with pytest.raises(FairlapError, match="Give fewer logs"):
        turns(template(), log("a", "b", "c", "d"))


@pytest.fixture(scope="module")
def smol():
    try:
        return transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    except OSError:
        pytest.skip("cannot download SmolLM2's tokenizer")


@pytest.mark.parametrize(
    ("name", "text", "figure"),
    [
        ("one_chat.jsonl", None, "1.45"),
        ("api_log.jsonl", None, "1.45"),
        ("calls_wire.jsonl", WANTS_A_DICT, "2.91"),
        ("calls_parsed.jsonl", OPENS_WITH_THINK, "2.91"),
    ],
    ids=lambda one: str(one)[:16],
)
def test_the_figures_under_a_real_tokenizer(cli, smol, name, text, figure, monkeypatch):
    monkeypatch.setattr(smol, "chat_template", text or smol.chat_template)
    smol.save_pretrained("model")
    flags = "--tokenizer model --n 3 --k 5 --match last --impl cpu_tuned"
    _, out, _ = cli("replay", LOGS / name, *flags.split())
    assert "8 requests" in out and re.search(r"([\d.]+) tokens per step", out)[1] == figure
