"""Turns a chat log into requests, with the model's own chat template."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from fairlap.benchmarks.ngram.trace import MAX_FILE_BYTES
from fairlap.errors import FairlapError, one_line
from fairlap.replay.messages import Message, read_messages, read_tools, with_arguments

_PROBE = "fairlap_probe"  # a word that shows where a template puts something


class ChatTemplate:
    """It is loaded at the first chat log, so that other traces need neither it nor transformers."""

    def __init__(self, tokenizer: str, *, skips_repeats: bool = True) -> None:
        self._name, self._skips_repeats = tokenizer, skips_repeats
        self._characters = 0
        self._shown_roles = {"assistant"}
        self._wants_text: dict[tuple[int, bool, bool], bool] = {}  # by the form of a message
        self._was_last: dict[int, bool] = {}  # by each turn of the earlier logs

    @property
    def is_used(self) -> bool:
        return self._characters > 0

    def turns(self, fields: dict[str, Any]) -> Iterator[tuple[str, str]]:
        """The prompt and the completion of each assistant turn that no earlier log had."""
        messages, tools = read_messages(fields), read_tools(fields)
        places = [n for n, one in enumerate(messages) if n and one["role"] == "assistant"]
        for place in places:
            if messages[place].get("tool_calls"):
                messages[place]["tool_calls"] = self._shown_calls(messages[: place + 1], tools)
        self._refuse_dropped_roles(messages[: max(places, default=0)], tools)
        for place in self._new(messages, places):
            prompt = self._render(messages[:place], tools, opens_turn=True)
            yield prompt, self._completion(prompt, messages[: place + 1], tools)

    def _new(self, messages: list[Message], places: list[int]) -> list[int]:
        """A log of API calls repeats each turn in the history of every later call."""
        # A history may have lost a turn's reasoning, and the spaces around it.
        said = [
            repr((one["content"].rpartition("</think>")[2].strip(), one.get("tool_calls")))
            for one in messages
        ]
        # Not the whole history, of which a later call may keep only the end.
        keys = {place: hash((said[place - 1], said[place])) for place in places}
        last, known = max(places, default=None), self._was_last
        # Two logs that end alike are two requests.
        new = [n for n, key in keys.items() if key not in known or (n == last and known[key])]
        for place, key in keys.items():
            known[key] = known.get(key, False) or place == last
        return new if self._skips_repeats else places

    def _refuse_dropped_roles(self, messages: list[Message], tools: Any) -> None:
        for role in sorted({one["role"] for one in messages} - self._shown_roles):
            probes = [one | {"content": _PROBE} if one["role"] == role else one for one in messages]
            if _PROBE not in self._render(probes, tools):
                raise FairlapError(
                    f"the chat template of {self._name} drops its {role} messages. Give "
                    "--tokenizer the model that read them"
                )
            self._shown_roles.add(role)

    def _shown_calls(self, messages: list[Message], tools: Any) -> list[Any]:
        """The last message's, with their arguments as the template wants them."""
        calls = messages[-1]["tool_calls"]
        # Probing renders the whole history, and an API log repeats each call in every later entry.
        form = len(calls), bool(messages[-1]["content"]), bool(tools)
        if form not in self._wants_text:
            self._wants_text[form] = self._probe_for_text(messages, tools)
        return [with_arguments(one, as_text=self._wants_text[form]) for one in calls]

    def _probe_for_text(self, messages: list[Message], tools: Any) -> bool:
        """Most templates want a dict of arguments, and DeepSeek's wants JSON text."""
        earlier, message, calls = messages[:-1], messages[-1], messages[-1]["tool_calls"]
        probe = {"arguments": {_PROBE: "0"}}
        probes = [one | {"function": one["function"] | probe} for one in calls]
        for as_text in (False, True):
            tried = [with_arguments(one, as_text=as_text) for one in probes]
            with suppress(FairlapError):
                shown = self._render([*earlier, message | {"tool_calls": tried}], tools)
                is_as_python_prints = f"'{_PROBE}'" in shown
                # gpt-oss's shows only the first call.
                if shown.count(_PROBE) >= len(calls) and not is_as_python_prints:
                    return as_text
        self._render(messages, tools)  # the template may have a better reason
        raise FairlapError(
            f"the chat template of {self._name} drops its tool_calls, which are a part of what the "
            "model wrote. Give --tokenizer the model that made these calls"
        )

    def _completion(self, prompt: str, messages: list[Message], tools: Any) -> str:
        """All that the model wrote for the last message, up to the end of its turn."""
        *earlier, message = messages
        turn, eos = self._turn(prompt, messages, tools), self._tokenizer.eos_token or ""
        eos *= eos in turn
        # A template may drop the reasoning of a finished turn, or the text beside a call.
        if message["content"].strip() not in turn:
            only_calls = [*earlier, message | {"content": ""}]
            ending = self._turn(prompt, only_calls, tools) if message.get("tool_calls") else eos
            turn = message["content"] + ending
        reasoning = str(message.get("reasoning_content") or message.get("reasoning") or "").strip()
        turn = turn if reasoning in turn else f"{reasoning}\n{turn}"
        return turn.rpartition(eos)[0] + eos if eos else turn

    def _turn(self, prompt: str, messages: list[Message], tools: Any) -> str:
        """What the template adds for the last message."""
        whole, before = self._render(messages, tools), prompt
        if not whole.startswith(prompt):  # a reasoning model's finished turn is unlike an open one
            probe = self._render([*messages[:-1], {"role": "assistant", "content": _PROBE}], tools)
            before = os.path.commonprefix([whole, probe.partition(_PROBE)[0]])  # noqa: RUF071
        return whole.removeprefix(before)

    def _render(self, messages: list[Any], tools: Any, *, opens_turn: bool = False) -> str:
        tokenizer = self._tokenizer
        try:
            text: str = tokenizer.apply_chat_template(
                messages, tools=tools, add_generation_prompt=opens_turn, tokenize=False
            )
        except Exception as error:  # a template is a program, and may raise anything
            raise FairlapError(f"the chat template refuses it ({one_line(error)})") from None
        # Each turn repeats all those before it, so a small file can give a huge trace.
        self._characters += len(text) * opens_turn
        if self._characters > MAX_FILE_BYTES:
            raise FairlapError(
                f"the prompts so far are over {MAX_FILE_BYTES >> 20} MiB of text. Give fewer logs"
            )
        return text

    @cached_property
    def _tokenizer(self) -> Any:
        try:
            from transformers import AutoTokenizer
        except ImportError:
            raise FairlapError("chat logs need an extra: pip install '.[text]'") from None
        folder = Path(self._name).parent if Path(self._name).is_file() else self._name
        advice = "Give --tokenizer the chat model that wrote these messages, or its folder"
        try:
            tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise FairlapError(
                f"{self._name} does not load ({one_line(error)}). {advice}"
            ) from None
        if not tokenizer.chat_template:
            raise FairlapError(f"{self._name} has no chat template. {advice}")
        return tokenizer
