"""Turns a chat log into requests, with the model's own chat template."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from fairlap.benchmarks.ngram.trace import MAX_FILE_BYTES
from fairlap.errors import FairlapError, one_line


class _Part(msgspec.Struct):
    text: str = ""  # an image has none


class _Message(msgspec.Struct):
    role: str
    content: str | list[_Part] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(part.text for part in self.content)
        return self.content or ""


class _Log(msgspec.Struct):
    messages: list[_Message]


class ChatTemplate:
    """It is loaded at the first chat log, so that other traces need neither it nor transformers."""

    def __init__(self, tokenizer: str) -> None:
        self._name = tokenizer
        self._characters = 0

    def turns(self, fields: dict[str, Any]) -> Iterator[tuple[str, str]]:
        """The prompt and the completion of each assistant turn."""
        checked = msgspec.convert(fields, _Log).messages
        given = zip(fields["messages"], checked, strict=True)
        messages = [whole | {"content": one.text} for whole, one in given]
        for place, message in enumerate(checked):
            if place and message.role == "assistant":
                prompt = self._render(messages[:place], fields.get("tools"), opens_turn=True)
                whole = self._render(messages[: place + 1], fields.get("tools"), opens_turn=False)
                # The template adds tool calls and the end of the turn, which the model writes too.
                # Some render a finished turn unlike an open one, as reasoning models' do.
                turn = whole.removeprefix(prompt) if whole.startswith(prompt) else message.text
                eos = self._tokenizer.eos_token
                yield prompt, "".join(turn.rpartition(eos)[:2]) if eos and eos in turn else turn

    def _render(self, messages: list[Any], tools: Any, *, opens_turn: bool) -> str:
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
