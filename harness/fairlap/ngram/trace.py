"""A user's token trace: JSON Lines with `prompt_ids` and `completion_ids`."""

from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from fairlap.errors import FairlapError
from fairlap.files import read_text

MAX_FILE_BYTES = 256 << 20

_Token = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class _Request(msgspec.Struct):
    prompt_ids: list[_Token]
    completion_ids: list[_Token]


def read_trace(path: Path) -> np.ndarray:
    """Every request's prompt and completion, joined in file order."""
    decoder = msgspec.json.Decoder(_Request)
    requests = []
    for number, line in enumerate(read_text(path, MAX_FILE_BYTES).split("\n"), 1):
        if not line.strip():
            continue
        try:
            request = decoder.decode(line)
        except msgspec.DecodeError as error:
            raise FairlapError(
                f"{path}:{number}: {str(error).replace('$.', '')}. Each line must be like "
                '{"prompt_ids": [1, 2], "completion_ids": [3]}.'
            ) from None
        requests.append(np.array(request.prompt_ids + request.completion_ids, np.int64))
    if not any(map(len, requests)):
        raise FairlapError(f"{path}: the trace holds no tokens. Give one request a line.")
    return np.concatenate(requests)
