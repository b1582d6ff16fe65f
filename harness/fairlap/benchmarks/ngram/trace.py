"""A user's trace: JSON Lines of requests, as token ids, as text or as chat logs."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from fairlap.benchmarks.ngram.padding import Request, suspicions, without_negative_pads
from fairlap.common.files import read_text
from fairlap.common.spelling import as_list, respelt
from fairlap.errors import FairlapError

MAX_FILE_BYTES = 256 << 20

Encode = Callable[[str], list[int]]
Rewrite = Callable[[str], str]
# From a line with `messages`, the prompt and the completion of each assistant turn.
Turns = Callable[[dict[str, Any]], Iterable[tuple[str, str]]]

_Token = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
# The names of a prompt and of a completion. Of those that a line has, the first is read.
_TEXT_KEYS = ("prompt",), ("completion", "response", "output")
_ID_KEYS = (
    ("prompt_ids", "prompt_token_ids", "input_ids"),
    ("completion_ids", "completion_token_ids", "output_token_ids", "output_ids", "response_ids"),
)
_KEYS = [key for keys in (*_ID_KEYS, *_TEXT_KEYS, ["messages"]) for key in keys]


def read_trace(path: Path) -> np.ndarray:
    """Every request's prompt and completion, joined in file order."""
    requests = read_requests(path)
    for one in suspicions(requests):
        print(f"fairlap: in {path.name}, {one.finding}. Such rows match too well.", file=sys.stderr)
    return np.concatenate([tokens for request in requests for tokens in request])


def read_requests(
    path: Path,
    encode: Encode | None = None,
    turns: Turns | None = None,
    without_specials: Rewrite = str,
) -> list[Request]:
    """With `encode` it reads text, and with `turns` chat logs too. Without, it reads ids."""
    requests = list(_requests(path, encode, turns, without_specials))
    if not any(len(tokens) for request in requests for tokens in request):
        logs = ', or a chat log with the role "assistant" in it' * bool(turns)
        raise FairlapError(f"{path}: the trace holds no tokens. Give one request a line{logs}.")
    return requests


def _requests(
    path: Path, encode: Encode | None, turns: Turns | None, without_specials: Rewrite
) -> Iterator[Request]:
    for number, line in enumerate(read_text(path, MAX_FILE_BYTES).split("\n"), 1):
        if not line.strip():
            continue
        fields: dict[str, Any] = {}
        try:
            # Not msgspec's decoder, which refuses the NaN and Infinity of log-probabilities.
            fields = respelt(msgspec.convert(json.loads(line), dict), _KEYS)
            if not encode:
                pairs = [_both_ids(fields)]
            elif turns and _is_chat(fields):
                pairs = [_encoded(*texts, encode) for texts in turns(_with_response(fields))]
            else:
                prompt, completion = (_first(fields, keys, str) for keys in _TEXT_KEYS)
                pairs = [_encoded(prompt, completion, encode, without_specials)]
        except (ValueError, msgspec.DecodeError, FairlapError, RecursionError) as error:
            advice = "" if isinstance(error, FairlapError) else _remedy(fields, encode)
            raise FairlapError(f"{path}:{number}: {_cause(error)}. {advice}".strip()) from None
        for pair in pairs:
            yield Request(*(without_negative_pads(np.array(part, np.int64)) for part in pair))


def _is_chat(fields: dict[str, Any]) -> bool:
    has_text = all(any(isinstance(fields.get(key), str) for key in keys) for keys in _TEXT_KEYS)
    return "messages" in fields and not has_text


def _with_response(fields: dict[str, Any]) -> dict[str, Any]:
    """A log of API calls keeps the last turn beside the messages."""
    messages = msgspec.convert(fields["messages"], list[dict[str, Any]])
    is_answered = bool(messages) and messages[-1].get("role") == "assistant"
    if is_answered or all(fields.get(key) is None for key in _TEXT_KEYS[1]):
        return fields
    last = {"role": "assistant", "content": _first(fields, _TEXT_KEYS[1], str)}
    return fields | {"messages": [*messages, last]}


def _both_ids(fields: dict[str, Any]) -> list[list[int]]:
    return [_ids(fields, *keys) for keys in zip(_ID_KEYS, _TEXT_KEYS, strict=True)]


def _ids(fields: dict[str, Any], keys: Sequence[str], text_keys: Sequence[str]) -> list[int]:
    lists = [key for key in text_keys if isinstance(fields.get(key), list)]
    return as_list(_first(fields, [*keys, *lists], list[_Token] | _Token))


def _first(fields: dict[str, Any], keys: Sequence[str], kind: Any) -> Any:
    key = next((key for key in keys if fields.get(key) is not None), None)
    if key is None:
        raise ValueError(f"it has no {keys[0]}")
    try:
        return msgspec.convert(fields[key], kind, strict=False)  # 1.0 and "1" are tokens too
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$")
        raise ValueError(f"{key}{place.rstrip('`')}: {cause}") from None


def _encoded(
    prompt: str, completion: str, encode: Encode, without_specials: Rewrite = str
) -> list[list[int]]:
    (prompt + completion).encode()  # raises on half of a surrogate pair, as a cut emoji leaves
    ids = encode(prompt)
    # The second is what decoding with skip_special_tokens leaves of it.
    for echo in filter(None, (prompt, without_specials(prompt))):
        pads, found, answer = completion.partition(echo)
        if found and not without_specials(pads):
            # In two parts, or a token could span the joint and hide that the prompt is repeated.
            return [ids, encode(pads) + ids + encode(answer)]
    return [ids, encode(completion)]


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"JSON is malformed at column {error.colno}: {error.msg.removesuffix(' at')}"
    return str(error).rstrip(".")


def _remedy(fields: dict[str, Any], encode: Encode | None) -> str:
    if encode:
        with suppress(ValueError):
            _both_ids(fields)
            return "This line has token ids, so leave out --tokenizer."
        return (
            'With --tokenizer, each line must be like {"prompt": "Hi", "completion": "Hello"}, or '
            'like {"messages": [{"role": "user", "content": "Hi"}, ...]}.'
        )
    is_text = "messages" in fields or isinstance(fields.get("prompt"), str)
    text = " `fairlap replay` reads text with --tokenizer NAME." * is_text
    return f'Each line must be like {{"prompt_ids": [1, 2], "completion_ids": [3]}}.{text}'
