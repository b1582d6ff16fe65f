"""A decoding loop with continuous batching, in which the recording stands in for the model."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from fairlap.benchmarks.ngram.padding import Request
from fairlap.errors import FairlapError, WrongResult
from fairlap.measure.timing.device import DeviceTimer
from fairlap.measure.timing.host import Stopwatch
from fairlap.measure.timing.sampling import Sample, Sampler
from fairlap.measure.timing.timers import no_slower_than_serial
from fairlap.ngram.backends import BACKENDS
from fairlap.ngram.limits import MAX_ROW_TOKENS
from fairlap.replay.drafters import Setting, drafter_for

MAX_BATCH_TOKENS = 2**28
_MIN_BATCHES = 4  # of requests that a budgeted replay counts
_VERIFIED_EVERY = 64  # calls; the oracle is far slower than the op


@dataclass
class Tally:
    """Totals over a replay. Each call of the op is one step for every request in the batch."""

    times_us: list[float] = field(default_factory=list)  # of each call
    steps: int = 0
    steps_with_a_draft: int = 0
    drafted: int = 0
    accepted: int = 0
    tokens: int = 0

    @property
    def calls(self) -> int:
        return len(self.times_us)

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
        self.impl, self._batch = impl, batch
        self._width = max(len(one.prompt) + len(one.completion) for one in self.requests)
        self._device_timer = DeviceTimer() if BACKENDS[impl].device == "cuda" else None

    def rows_for(self, setting: Setting) -> int:
        return self._batch if self._is_budgeted(setting) else min(self._batch, len(self.requests))

    def refuse_oversized(self, rows: int) -> None:
        if self._width > MAX_ROW_TOKENS or rows * self._width > MAX_BATCH_TOKENS:
            raise FairlapError(
                f"{rows:,} rows of {self._width:,} tokens are over the limit of "
                f"{MAX_BATCH_TOKENS:,}. Lower --batch, or leave out the longest requests."
            )

    def replay(self, setting: Setting) -> Tally:
        rows = self.rows_for(setting)
        batch = _Batch(rows, self._width, setting, self.impl, self._device_timer)
        counted, uncounted = self.requests, []
        if self._is_budgeted(setting):
            # A budget is looser in a batch that is not full, and serves the first rows first. So a
            # short trace is repeated, and after its end the batch is kept full.
            counted, uncounted = counted * math.ceil(_MIN_BATCHES * rows / len(counted)), counted
        waiting = enumerate(itertools.chain(counted, itertools.cycle(uncounted)))
        tally, is_counted = Tally(), np.zeros(rows, bool)
        while True:
            for row, (number, request) in zip(np.flatnonzero(~batch.live), waiting, strict=False):
                batch.admit(int(row), request)
                is_counted[row] = number < len(counted)
            if not (own := batch.live & is_counted).any():
                return tally
            time_us = batch.draft()
            drafts, counts = batch.drafter.found()
            if tally.calls % _VERIFIED_EVERY == 0 and not batch.is_right(drafts, counts):
                raise WrongResult(f"{self.impl} differs from the oracle, at {setting}")
            accepted, gained = batch.accept(drafts, counts)
            tally.times_us.append(time_us)
            tally.steps += int(own.sum())
            tally.steps_with_a_draft += int((counts[own] > 0).sum())
            tally.drafted += int(counts[own].sum())
            tally.accepted += int(accepted[own].sum())
            tally.tokens += int(gained[own].sum())

    def _is_budgeted(self, setting: Setting) -> bool:
        """Whether the threshold can limit a full batch."""
        return setting.threshold is not None and setting.threshold < self._batch * (setting.k + 1)


class _Batch:
    """The requests being decoded, one per row."""

    def __init__(
        self, rows: int, width: int, setting: Setting, impl: str, device_timer: DeviceTimer | None
    ) -> None:
        self._tokens = np.zeros((rows, width), np.int64)
        self._prompt_lens, self._steps, self._ends = np.zeros((3, rows), np.int64)
        self._slots = np.arange(setting.k)
        self.drafter = drafter_for(setting)(self._tokens, setting, impl)
        self._stopwatch = Stopwatch(self.drafter.launch, self.drafter.tokens.device)
        self._device_timer = device_timer

    @property
    def live(self) -> np.ndarray:
        return np.less(self._steps, self._ends)

    def admit(self, row: int, request: Request) -> None:
        # Store the whole recording. The op reads only the part that has been decoded.
        self._tokens[row, : sum(map(len, request))] = np.concatenate(request)
        self.drafter.tokens[row] = torch.from_numpy(self._tokens[row])
        self._prompt_lens[row], self._ends[row] = map(len, request)
        self._steps[row] = 1

    def draft(self) -> float:
        """Calls the op, and returns its time in microseconds, as the `wall` timer takes it."""
        self.drafter.move_to(self._prompt_lens, self._steps, self.live)
        if not self._device_timer:
            return self._sample_on_the_cpu().us
        self._device_timer.empty_l2()
        return self._stopwatch.time_us()

    @cached_property
    def _sample_on_the_cpu(self) -> Sampler:
        return no_slower_than_serial(lambda: Sample(self._stopwatch.time_us()))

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
