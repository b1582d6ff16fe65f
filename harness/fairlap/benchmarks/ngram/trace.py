"""A user's trace: requests in JSON, as token ids, as text or as chat logs."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from fairlap.benchmarks.ngram.padding import Request, artefacts, without_negative_pads
from fairlap.common.files import read_text
from fairlap.common.spelling import as_list, respelt
from fairlap.errors import FairlapError

MAX_FILE_BYTES = 256 << 20

Encode = Callable[[str], list[int]]
Rewrite = Callable[[str], str]
# From a chat log, the prompt and the completion of each assistant turn.
Turns = Callable[[dict[str, Any]], Iterable[tuple[str, str]]]

_Token = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
# The names of a prompt and of a completion. Of those that a line has, the first is read.
_TEXT_KEYS = ("prompt",), ("completion", "response", "output")
_ID_KEYS = (
    ("prompt_ids", "prompt_token_ids", "input_ids"),
    ("completion_ids", "completion_token_ids", "output_token_ids", "output_ids", "response_ids"),
)
RESPONSE_KEYS = _TEXT_KEYS[1]
MESSAGE_KEYS = "messages", "conversations", "conversation"  # OpenAI's, ShareGPT's and LMSYS's
_CHAT_KEYS = *MESSAGE_KEYS, "instruction"  # and Alpaca's
_KEYS = [key for keys in (*_ID_KEYS, *_TEXT_KEYS, _CHAT_KEYS, ["input", "tools"]) for key in keys]
_NOT_BLANK = re.compile(r"\S")


def read_trace(path: Path) -> np.ndarray:
    """Every request's prompt and completion, joined in file order."""
    requests = read_requests(path)
    # Unlike replay's figures, a time is true of whatever tokens it was measured on.
    for finding in artefacts(requests)[0]:
        print(f"fairlap: in {path.name}, {finding}. Such rows match too well.", file=sys.stderr)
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
    for place, record in _records(path):
        fields: dict[str, Any] = {}
        try:
            fields = respelt(msgspec.convert(record, dict), _KEYS)
            if not encode:
                pairs = [_both_ids(fields)]
            elif turns and _is_chat(fields):
                pairs = [_encoded(*texts, encode, without_specials) for texts in turns(fields)]
            else:
                prompt, completion = (_first(fields, keys, str) for keys in _TEXT_KEYS)
                pairs = [_encoded(prompt, completion, encode, without_specials)]
        except (ValueError, msgspec.DecodeError, FairlapError, RecursionError) as error:
            advice = "" if isinstance(error, FairlapError) else _remedy(fields, encode)
            raise FairlapError(f"{place}: {str(error).rstrip('.')}. {advice}".strip()) from None
        for pair in pairs:
            yield Request(*(without_negative_pads(np.array(part, np.int64)) for part in pair))


def _records(path: Path) -> Iterator[tuple[str, Any]]:
    """Each with its place. A .json file may put them in an array, which may span lines."""
    text, end, line = read_text(path, MAX_FILE_BYTES), 0, 1
    takes_arrays = path.name.lower().removesuffix(".gz").endswith(".json")
    # Not msgspec's decoder, which refuses the NaN and Infinity of log-probabilities.
    decoder, counted = json.JSONDecoder(), 0
    while found := _NOT_BLANK.search(text, end):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
            raise FairlapError(f"{path}:{line}: JSON is malformed: {cause}. Mend it.") from None
        except (ValueError, RecursionError) as error:
            raise FairlapError(f"{path}:{line}: {error}. Remove that request.") from None
        if not isinstance(value, list):
            yield f"{path}:{line}", value
        elif takes_arrays:
            yield from ((f"{path}: request {number}", one) for number, one in enumerate(value, 1))
        else:
            raise FairlapError(
                f"{path}:{line}: an array, where each line must be an object. If the file is one "
                "array of requests, end its name with .json."
            )


def _is_chat(fields: dict[str, Any]) -> bool:
    has_text = all(any(isinstance(fields.get(key), str) for key in keys) for keys in _TEXT_KEYS)
    return not has_text and any(key in fields for key in _CHAT_KEYS)


def _both_ids(fields: dict[str, Any]) -> list[list[int]]:
    return [_ids(fields, *keys) for keys in zip(_ID_KEYS, _TEXT_KEYS, strict=True)]


def _ids(fields: dict[str, Any], keys: Sequence[str], text_keys: Sequence[str]) -> list[int]:
    lists = [key for key in text_keys if isinstance(fields.get(key), list)]
    return as_list(_first(fields, [*keys, *lists], list[_Token] | _Token))


def _first(fields: dict[str, Any], keys: Sequence[str], kind: Any) -> Any:
    key = next((key for key in keys if fields.get(key) is not None), None)
    if key is None:
        raise ValueError(f"it has no {keys[0]}, but {', '.join(fields)[:200] or 'no keys'}")
    try:
        return msgspec.convert(fields[key], kind, strict=False)  # 1.0 and "1" are tokens too
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$")
        raise ValueError(f"{key}{place.rstrip('`')}: {cause}") from None


def _encoded(
    prompt: str, completion: str, encode: Encode, without_specials: Rewrite
) -> list[list[int]]:
    (prompt + completion).encode()  # raises on half of a surrogate pair, as a cut emoji leaves
    ids = encode(prompt)
    # The second is what decoding with skip_special_tokens leaves of it.
    for echo in filter(None, (prompt, without_specials(prompt))):
        pads, found, answer = completion.partition(echo)
        if not found:  # decoding may also have tidied its spaces
            pads, found, answer = "", *_split_after(echo, completion)
        if found and not without_specials(pads):
            # In two parts, or a token could span the joint and hide that the prompt is repeated.
            return [ids, encode(pads) + ids + encode(answer)]
    return [ids, encode(completion)]


def _split_after(start: str, text: str) -> tuple[str, str]:
    """`text` in two parts. The first is `start` but for its spaces, or else empty."""
    letters = "".join(start.split())
    if not letters or not "".join(text.split()).startswith(letters):
        return "", text
    end = next(islice(_NOT_BLANK.finditer(text), len(letters) - 1, None)).end()
    return text[:end], text[end:]


def _remedy(fields: dict[str, Any], encode: Encode | None) -> str:
    if encode:
        with suppress(ValueError):
            _both_ids(fields)
            return "This line has token ids, so leave out --tokenizer."
        return (
            'With --tokenizer, each line must be like {"prompt": "Hi", "completion": "Hello"}, or '
            'like {"messages": [{"role": "user", "content": "Hi"}, ...]}.'
        )
    is_text = _is_chat(fields) or isinstance(fields.get("prompt"), str)
    text = " `fairlap replay` reads text with --tokenizer NAME." * is_text
    return f'Each line must be like {{"prompt_ids": [1, 2], "completion_ids": [3]}}.{text}'
