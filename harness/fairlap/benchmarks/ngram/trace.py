"""A user's trace: JSON Lines of requests, as token ids or as text."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from fairlap.common.files import read_text
from fairlap.common.spelling import as_list, respelt
from fairlap.errors import FairlapError

MAX_FILE_BYTES = 256 << 20

Encode = Callable[[str], list[int]]
_Token = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class Request(NamedTuple):
    prompt: np.ndarray
    completion: np.ndarray


class _Ids(msgspec.Struct):
    prompt_ids: list[_Token] | _Token
    completion_ids: list[_Token] | _Token


class _Text(msgspec.Struct):
    prompt: str
    completion: str


def read_trace(path: Path) -> np.ndarray:
    """Every request's prompt and completion, joined in file order."""
    return np.concatenate([tokens for request in read_requests(path) for tokens in request])


def read_requests(path: Path, encode: Encode | None = None) -> list[Request]:
    """With `encode`, from `prompt` and `completion`. Without it, from their `_ids`."""
    requests = list(_requests(path, encode))
    if not any(len(tokens) for request in requests for tokens in request):
        raise FairlapError(f"{path}: the trace holds no tokens. Give one request a line.")
    return requests


def _requests(path: Path, encode: Encode | None) -> Iterator[Request]:
    known = *_Ids.__struct_fields__, *_Text.__struct_fields__
    for number, line in enumerate(read_text(path, MAX_FILE_BYTES).split("\n"), 1):
        if not line.strip():
            continue
        fields: dict[str, Any] = {}
        try:
            fields = respelt(msgspec.json.decode(line, type=dict), known)
            if encode:
                text = msgspec.convert(fields, _Text)
                parts = [encode(text.prompt), encode(text.completion)]
            else:
                ids = msgspec.convert(fields, _Ids, strict=False)  # 1.0 and "1" are tokens too
                parts = [as_list(ids.prompt_ids), as_list(ids.completion_ids)]
        except (msgspec.DecodeError, FairlapError, RecursionError) as error:
            cause = str(error).replace("$.", "").rstrip(".")
            raise FairlapError(f"{path}:{number}: {cause}. {_remedy(fields, encode)}") from None
        yield Request(*(np.array(part, np.int64) for part in parts))


def _remedy(fields: dict[str, Any], encode: Encode | None) -> str:
    if encode:
        return 'With --tokenizer, each line must be like {"prompt": "Hi", "completion": "Hello"}.'
    text = " `fairlap replay` reads text with --tokenizer NAME." if "prompt" in fields else ""
    return f'Each line must be like {{"prompt_ids": [1, 2], "completion_ids": [3]}}.{text}'
