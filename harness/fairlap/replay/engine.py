"""A decoding loop with continuous batching, in which the recording stands in for the model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from fairlap.benchmarks.ngram.padding import Request
from fairlap.errors import FairlapError, WrongResult
from fairlap.measure.timing.device import DeviceTimer
from fairlap.measure.timing.host import Stopwatch
from fairlap.ngram.backends import BACKENDS
from fairlap.ngram.limits import MAX_ROW_TOKENS
from fairlap.replay.drafters import Setting, drafter_for

MAX_BATCH_TOKENS = 2**28
_VERIFIED_EVERY = 64  # calls; the oracle is far slower than the op


@dataclass
class Tally:
    """Totals over a replay. Each call of the op is one step for every request in the batch."""

    calls: int = 0
    time_us: float = 0.0
    steps: int = 0
    steps_with_a_draft: int = 0
    drafted: int = 0
    accepted: int = 0
    tokens: int = 0

    @property
    def tokens_per_step(self) -> float:
        return self.tokens / self.steps

    @property
    def drafts_per_step(self) -> float:
        return self.drafted / self.steps


class Engine:
    def __init__(self, requests: Sequence[Request], batch: int, impl: str) -> None:
        # Prefill gives a completion's first token, so one of a single token has no step.
        self.requests = [request for request in requests if len(request.completion) > 1]
        if not self.requests:
            raise FairlapError("no completion has two tokens, so there is nothing to draft.")
        self.impl, self.batch = impl, min(batch, len(self.requests))
        self._width = max(len(one.prompt) + len(one.completion) for one in self.requests)
        if self._width > MAX_ROW_TOKENS or self.batch * self._width > MAX_BATCH_TOKENS:
            raise FairlapError(
                f"{self.batch:,} rows of {self._width:,} tokens are over the limit of "
                f"{MAX_BATCH_TOKENS:,}. Lower --batch, or leave out the longest requests."
            )
        self._device_timer = DeviceTimer() if BACKENDS[impl].device == "cuda" else None

    def replay(self, setting: Setting) -> Tally:
        batch = _Batch(self.batch, self._width, setting, self.impl)
        tally, waiting = Tally(), iter(self.requests)
        while True:
            for row, request in zip(np.flatnonzero(~batch.live), waiting, strict=False):
                batch.admit(int(row), request)
            if not batch.live.any():
                return tally
            tally.steps += int(batch.live.sum())
            tally.time_us += batch.draft(self._device_timer)
            drafts, counts = batch.drafter.found()
            if tally.calls % _VERIFIED_EVERY == 0 and not batch.is_right(drafts, counts):
                raise WrongResult(f"{self.impl} differs from the oracle, at {setting}")
            accepted, gained = batch.accept(drafts, counts)
            tally.calls += 1
            tally.steps_with_a_draft += int((counts > 0).sum())
            tally.drafted += int(counts.sum())
            tally.accepted += int(accepted.sum())
            tally.tokens += int(gained.sum())


class _Batch:
    """The requests being decoded, one per row."""

    def __init__(self, rows: int, width: int, setting: Setting, impl: str) -> None:
        self._tokens = np.zeros((rows, width), np.int64)
        self._prompt_lens, self._steps, self._ends = np.zeros((3, rows), np.int64)
        self._slots = np.arange(setting.k)
        self.drafter = drafter_for(setting)(self._tokens, setting, impl)
        self._stopwatch = Stopwatch(self.drafter.launch, self.drafter.tokens.device)

    @property
    def live(self) -> np.ndarray:
        return np.less(self._steps, self._ends)

    def admit(self, row: int, request: Request) -> None:
        # Store the whole recording. The op reads only the part that has been decoded.
        self._tokens[row, : sum(map(len, request))] = np.concatenate(request)
        self.drafter.tokens[row] = torch.from_numpy(self._tokens[row])
        self._prompt_lens[row], self._ends[row] = map(len, request)
        self._steps[row] = 1

    def draft(self, device_timer: DeviceTimer | None) -> float:
        """Calls the op, and returns its wall time in microseconds."""
        self.drafter.move_to(self._prompt_lens, self._steps, self.live)
        if device_timer:
            device_timer.empty_l2()
        return self._stopwatch.time_us()

    def is_right(self, drafts: np.ndarray, counts: np.ndarray) -> bool:
        right_drafts, right_counts = self.drafter.expected()
        wrong = (self._slots < counts[:, None]) & (right_drafts != drafts)
        return np.array_equal(right_counts, counts) and not wrong.any()

    def accept(self, drafts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Advances each row. Returns its accepted drafts, and all the tokens that it gained."""
        left = self._ends - self._steps
        positions = (self._prompt_lens + self._steps)[:, None] + self._slots
        recorded = np.take_along_axis(self._tokens, positions % self._tokens.shape[1], axis=1)
        agrees = (drafts == recorded) & (self._slots < np.minimum(counts, left)[:, None])
        accepted = agrees.cumprod(axis=1).sum(axis=1)
        # The model adds a token of its own, unless the drafts have finished the completion.
        gained = np.minimum(accepted + 1, left)
        self._steps += gained
        for row in np.flatnonzero((gained > 0) & ~self.live):
            start = self._prompt_lens[row]
            self.drafter.finish(self._tokens[row, start : start + self._ends[row]].copy())
        return accepted, gained
