"""A user's token trace: JSON Lines with `prompt_ids` and `completion_ids`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from fairlap.errors import FairlapError
from fairlap.files import read_text
from fairlap.spelling import as_list, respelt

MAX_FILE_BYTES = 256 << 20

_Token = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class _Ids(msgspec.Struct):
    prompt_ids: list[_Token] | _Token
    completion_ids: list[_Token] | _Token


def read_trace(path: Path) -> np.ndarray:
    """Every request's prompt and completion, joined in file order."""
    parts = [tokens for request in _requests(path) for tokens in request]
    if not any(map(len, parts)):
        raise FairlapError(f"{path}: the trace holds no tokens. Give one request a line.")
    return np.concatenate(parts)


def _requests(path: Path) -> Iterator[list[np.ndarray]]:
    for number, line in enumerate(read_text(path, MAX_FILE_BYTES).split("\n"), 1):
        if not line.strip():
            continue
        try:
            fields = respelt(msgspec.json.decode(line, type=dict), _Ids.__struct_fields__)
            ids = msgspec.convert(fields, _Ids)
        except (msgspec.DecodeError, FairlapError, RecursionError) as error:
            raise FairlapError(
                f"{path}:{number}: {str(error).replace('$.', '').rstrip('.')}. Each line must be "
                'like {"prompt_ids": [1, 2], "completion_ids": [3]}.'
            ) from None
        yield [np.array(as_list(part), np.int64) for part in (ids.prompt_ids, ids.completion_ids)]
