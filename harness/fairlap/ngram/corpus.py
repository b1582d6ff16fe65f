"""Documents that all rows of a prompt_lookup share, stored as kernels/ngram/corpus.h reads them."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from fairlap.binding.op import Tensor
from fairlap.binding.schema import as_int
from fairlap.common.dlpack import as_tensor
from fairlap.ngram.limits import MAX_ROW_TOKENS

TOKEN_DTYPES = torch.int32, torch.int64
HEADER_WORDS = 2  # the slot of the oldest token, and the number of slots in use
MARGIN_WORDS = 510  # a copy of the last slots
RING_START = HEADER_WORDS + MARGIN_WORDS
VECTOR_WORDS = 4  # the storage is a multiple of this, since the GPU loads so many at once
BREAK = -1  # ends each document
# Documents of one token need two slots per token, and a slot's number must fit where a row's does.
MAX_CAPACITY = (MAX_ROW_TOKENS + 1) // 2


class CorpusStorage:
    """The one tensor of a Corpus, which is all that a launch or a torch graph holds."""

    def __init__(self, storage: torch.Tensor) -> None:
        self.storage = storage


def storage_of(corpus: Any) -> torch.Tensor:
    if not isinstance(corpus, CorpusStorage):
        raise TypeError(f"corpus must be a fairlap.ngram.Corpus, not {type(corpus).__name__}")
    return corpus.storage


class Corpus(CorpusStorage):
    """Up to `capacity` tokens of documents, such as earlier completions, for `prompt_lookup`.

    Its memory never moves, so prepared calls and captured graphs see later additions. `len` counts
    its tokens. `dtype` and `device` must be those of the `tokens` that it is searched with.

    Example:
        >>> corpus = Corpus(5)
        >>> corpus.add([1, 2, 3])
        >>> corpus.add([4, 5, 6])  # the first document makes room
        >>> len(corpus)
        3
    """

    def __init__(
        self, capacity: int, *, dtype: torch.dtype = torch.int32, device: Any = "cpu"
    ) -> None:
        self.capacity = as_int("capacity", capacity)
        if self.capacity < 1:
            raise ValueError(f"capacity must be at least 1, not {self.capacity}")
        if self.capacity > MAX_CAPACITY:
            raise ValueError(f"capacity is {self.capacity:,}; the limit is {MAX_CAPACITY:,}")
        if dtype not in TOKEN_DTYPES:
            raise TypeError(f"dtype must be torch.int32 or torch.int64, not {dtype!r}")
        self._slots = math.ceil(2 * self.capacity / VECTOR_WORDS) * VECTOR_WORDS
        with torch.inference_mode(False):  # or it could be added to only in that mode
            size = RING_START + self._slots
            super().__init__(torch.full((size,), BREAK, dtype=dtype, device=device))
        # The host keeps its own record, because reading the GPU's would sync.
        self._lengths: deque[int] = deque()
        self._tokens = self._oldest = 0
        self._write_header()

    def __len__(self) -> int:
        return self._tokens

    def __bool__(self) -> bool:
        """True even when empty, or `if corpus: corpus.add(...)` would never add."""
        return True

    def __getstate__(self) -> dict[str, Any]:
        """Its documents alone, and in new memory: multiprocessing moves what it is sent."""
        slots = (torch.arange(self._used, device=self.storage.device) + self._oldest) % self._slots
        held = self.storage[RING_START + slots].cpu().numpy()
        place = {"dtype": self.storage.dtype, "device": self.storage.device}
        return {
            "capacity": self.capacity,
            "place": place,
            "held": held,
            "lengths": [*self._lengths],
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        Corpus.__init__(self, state["capacity"], **state["place"])
        ring = self.storage[RING_START:]
        ring[: len(state["held"])] = torch.from_numpy(state["held"].copy())
        self._copy_margin()
        self._lengths.extend(state["lengths"])
        self._tokens = sum(self._lengths)
        self._write_header()

    def __repr__(self) -> str:
        return (
            f"<Corpus of {self._tokens:,} of {self.capacity:,} tokens, "
            f"{self.storage.dtype} on {self.storage.device}>"
        )

    def add(self, tokens: Tensor | Sequence[int]) -> None:
        """Adds one document, and drops the oldest ones until it fits.

        On CUDA it is ordered on the current stream, and does not sync. So ids that are already on
        the GPU cannot be checked, and one that is out of range ends a document there.
        """
        self._refuse_capture()
        document = self._checked(tokens)
        if not (length := len(document)):
            return
        document = self._on_device(document)
        while self._tokens + length > self.capacity:
            dropped = self._lengths.popleft()
            self._tokens -= dropped
            self._oldest = (self._oldest + dropped + 1) % self._slots
        ring, start = self.storage[RING_START:], (self._oldest + self._used) % self._slots
        before_end = min(length, self._slots - start)
        ring[start : start + before_end].copy_(document[:before_end])
        ring[: length - before_end].copy_(document[before_end:])
        ring[(start + length) % self._slots].fill_(BREAK)
        if start + length >= self._slots - MARGIN_WORDS:
            self._copy_margin()
        self._lengths.append(length)
        self._tokens += length
        self._write_header()

    def clear(self) -> None:
        self._refuse_capture()
        self._lengths.clear()
        self._tokens = 0
        self._write_header()

    @property
    def _used(self) -> int:
        return self._tokens + len(self._lengths)

    def _copy_margin(self) -> None:
        last = self.storage[RING_START:][-MARGIN_WORDS:]
        self.storage[RING_START - len(last) : RING_START].copy_(last)

    def _write_header(self) -> None:
        self.storage[0].fill_(self._oldest)
        self.storage[1].fill_(self._used)

    def _refuse_capture(self) -> None:
        if self.storage.is_cuda and torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                "a graph cannot capture a change to a Corpus; make it between replays"
            )

    def _checked(self, tokens: Any) -> torch.Tensor:
        if isinstance(tokens, np.ndarray) and tokens.dtype in (np.uint16, np.uint32):
            tokens = tokens.astype(np.int64)  # token files are often uint16
        elif isinstance(tokens, Sequence):
            tokens = _as_int64(list(tokens))
        document = tokens if isinstance(tokens, torch.Tensor) else as_tensor("tokens", tokens)
        if document.dtype not in TOKEN_DTYPES:
            raise TypeError(f"tokens must be torch.int32 or torch.int64, not {document.dtype}")
        if document.ndim != 1:
            raise ValueError(
                f"tokens must be one document, of shape [n], not {list(document.shape)}"
            )
        if len(document) > self.capacity:
            raise ValueError(
                f"tokens has {len(document):,} ids, and the corpus holds {self.capacity:,}; "
                "add a part of it"
            )
        most = torch.iinfo(self.storage.dtype).max
        if not document.is_cpu:
            if document.itemsize > self.storage.itemsize:
                return document.where((document >= 0) & (document <= most), BREAK)
        elif len(document):
            for extreme in map(int, document.aminmax()):
                if not 0 <= extreme <= most:
                    raise ValueError(f"tokens has the id {extreme}, which is not in 0 to {most:,}")
        return document

    def _on_device(self, document: torch.Tensor) -> torch.Tensor:
        device, dtype = self.storage.device, self.storage.dtype
        if document.is_cpu and self.storage.is_cuda:
            # A pinned copy, because pageable memory may sync, and the caller may reuse theirs.
            pinned = torch.empty(len(document), dtype=dtype, device="cpu", pin_memory=True)
            return pinned.copy_(document).to(device, non_blocking=True)
        if document.device != device:
            raise ValueError(f"tokens is on {document.device}, but the corpus is on {device}")
        return document


def _as_int64(ids: Sequence[Any]) -> torch.Tensor:
    for example in dict(zip(map(type, ids), ids, strict=True)).values():
        as_int("each of tokens", example)
    try:
        return torch.tensor(ids, dtype=torch.int64, device="cpu")
    except (OverflowError, RuntimeError, ValueError):
        raise ValueError("tokens has an id that int64 cannot hold") from None
