"""Binds each op to a batch whose rows are kept on the host and copied to the op's device."""

from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fairlap.benchmarks.ngram.oracle import look_up, solve
from fairlap.binding.op import Op
from fairlap.ngram import Corpus, ngram_match, prompt_lookup
from fairlap.ngram.backends import BACKENDS
from fairlap.ngram.limits import INT32_MAX, UNLIMITED_THRESHOLD

_NO_BUDGET = f"2**{UNLIMITED_THRESHOLD.bit_length() - 1}"


@dataclass(frozen=True)
class Setting:
    n: int
    k: int
    threshold: int | None
    match: str | None = None  # for prompt_lookup, in place of ngram_match
    corpus: int | None = None  # its capacity
    match_factor: float | None = None

    @property
    def factor(self) -> str:
        return "none" if self.match_factor is None else f"{self.match_factor:g}"

    @property
    def budget(self) -> str:
        return "none" if self.threshold is None else str(self.threshold)

    def __str__(self) -> str:
        if self.match_factor is not None:
            return f"n {self.n}, k {self.k} and match factor {self.factor}"
        if self.match:
            return f"n {self.n} and k {self.k}"
        return f"n {self.n}, k {self.k} and threshold {self.budget}"


class Drafter(ABC):
    """`arrays` begin with the tokens."""

    def __init__(
        self, op: Op[..., Any], arrays: dict[str, np.ndarray], scalars: dict[str, Any], impl: str
    ) -> None:
        self._arguments: dict[str, Any] = arrays | scalars
        device = BACKENDS[impl].device
        self._tensors = {name: torch.from_numpy(v).to(device) for name, v in arrays.items()}
        self.tokens = next(iter(self._tensors.values()))
        self.launch = op.prepare(**self._tensors, **scalars, impl=impl)
        self._returned = self.launch()  # warms it up, with every row idle

    def _set(self, **columns: np.ndarray) -> None:
        for name, column in columns.items():
            self._arguments[name][:] = column
            self._tensors[name].copy_(torch.from_numpy(self._arguments[name]))

    @abstractmethod
    def move_to(self, prompt_lens: np.ndarray, steps: np.ndarray, live: np.ndarray) -> None: ...

    def finish(self, completion: np.ndarray) -> None:  # noqa: B027
        """Is told of each request that ends."""

    @abstractmethod
    def found(self) -> tuple[np.ndarray, np.ndarray]:
        """The last call's drafts and counts."""

    @abstractmethod
    def expected(self) -> tuple[np.ndarray, np.ndarray]:
        """The oracle's."""

    @staticmethod
    @abstractmethod
    def as_python(setting: Setting) -> str:
        """The call that this drafter makes, for a user to paste."""


class BudgetDrafter(Drafter):
    def __init__(self, tokens: np.ndarray, setting: Setting, impl: str) -> None:
        rows = len(tokens)
        arrays = {
            "token_ids_all": tokens,
            "prompt_lens": np.zeros(rows, np.int64),
            "step_idx": np.zeros(rows, np.int64),
            "draft_token_num": np.full(rows, setting.k, np.int32),
            "draft_tokens": np.zeros((rows, setting.k + 1), np.int64),
            "seq_lens_this_time": np.zeros(rows, np.int32),
            "seq_lens_encoder": np.zeros(rows, np.int32),
            "seq_lens_decoder": np.zeros(rows, np.int32),
            # An engine does not know where a completion will end.
            "max_dec_len": np.full(rows, INT32_MAX, np.int64),
        }
        self._threshold = UNLIMITED_THRESHOLD if setting.threshold is None else setting.threshold
        scalars = {"max_ngram_size": setting.n, "max_draft_tokens": setting.k}
        super().__init__(ngram_match, arrays, scalars | {"threshold": self._threshold}, impl)

    def move_to(self, prompt_lens: np.ndarray, steps: np.ndarray, live: np.ndarray) -> None:
        self._set(prompt_lens=prompt_lens, step_idx=steps, seq_lens_decoder=live)

    def found(self) -> tuple[np.ndarray, np.ndarray]:
        lengths = self._tensors["seq_lens_this_time"].cpu().numpy()
        return self._tensors["draft_tokens"].cpu().numpy()[:, 1:], (lengths - 1).clip(0)

    def expected(self) -> tuple[np.ndarray, np.ndarray]:
        right = solve("ngram_match", self._arguments, self._threshold)
        return right.draft_tokens[:, 1:], (right.seq_lens_this_time - 1).clip(0)

    @staticmethod
    def as_python(setting: Setting) -> str:
        threshold = _NO_BUDGET if setting.threshold is None else setting.threshold
        return (
            f"draft_token_num.fill_({setting.k})  # draft_tokens needs {setting.k + 1} columns\n"
            "ngram_match(\n"
            "    token_ids_all, prompt_lens, step_idx, draft_token_num, draft_tokens,\n"
            "    seq_lens_this_time, seq_lens_encoder, seq_lens_decoder, max_dec_len,\n"
            f"    max_ngram_size={setting.n}, max_draft_tokens={setting.k}, "
            f"threshold={threshold},\n"
            ")"
        )


class LookupDrafter(Drafter):
    def __init__(self, tokens: np.ndarray, setting: Setting, impl: str) -> None:
        arrays = {"tokens": tokens, "lengths": np.zeros(len(tokens), np.int32)}
        scalars = {"min_n": 1, "max_n": setting.n, "k": setting.k, "match": setting.match}
        self._corpus: Corpus | None = None
        if setting.corpus:
            self._corpus = Corpus(setting.corpus, dtype=torch.int64, device=BACKENDS[impl].device)
        self._documents: deque[np.ndarray] = deque()  # the oracle's copy of the corpus
        self._document_tokens = 0
        options = {"corpus": self._corpus, "match_factor": setting.match_factor}
        super().__init__(prompt_lookup, arrays, scalars | options, impl)

    def finish(self, completion: np.ndarray) -> None:
        if self._corpus is None:
            return
        document = completion[-self._corpus.capacity :]
        self._corpus.add(document)
        self._documents.append(document)
        self._document_tokens += len(document)
        while self._document_tokens > self._corpus.capacity:
            self._document_tokens -= len(self._documents.popleft())

    def move_to(self, prompt_lens: np.ndarray, steps: np.ndarray, live: np.ndarray) -> None:
        self._set(lengths=(prompt_lens + steps) * live)

    def found(self) -> tuple[np.ndarray, np.ndarray]:
        drafts, counts = self._returned
        return drafts.cpu().numpy(), counts.cpu().numpy()

    def expected(self) -> tuple[np.ndarray, np.ndarray]:
        arguments: dict[str, Any] = self._arguments | {"corpus": self._documents}
        right = look_up(**arguments)
        return right.drafts, right.counts

    @staticmethod
    def as_python(setting: Setting) -> str:
        arguments = f'min_n=1, max_n={setting.n}, k={setting.k}, match="{setting.match}"'
        if setting.match_factor is not None:
            arguments += f", match_factor={setting.match_factor}"
        if not setting.corpus:
            return f"drafts, counts = prompt_lookup(tokens, lengths, {arguments})"
        return (
            "# Make it once, and call corpus.add(completion) as each request ends.\n"
            f"corpus = Corpus({setting.corpus}, dtype=tokens.dtype, device=tokens.device)\n"
            "drafts, counts = prompt_lookup(\n"
            f"    tokens, lengths, {arguments}, corpus=corpus\n"
            ")"
        )


def drafter_for(setting: Setting) -> type[LookupDrafter | BudgetDrafter]:
    return LookupDrafter if setting.match else BudgetDrafter
