"""Samples a case's implementations in interleaved rounds, so that drift affects all equally."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fairlap.analysis.intervals import Estimate, estimate
from fairlap.results.records import Sampling, StopReason

FULL = Sampling(min_rounds=7, max_rounds=31, burst=5, budget_s=0.75, relative_width=0.02)
QUICK = Sampling(min_rounds=3, max_rounds=5, burst=3, budget_s=0.05, relative_width=0.02)

# A sample this long is taken once per round, because more rounds help more than more samples.
_LONG_SAMPLE_US = 1_000
# A call this long needs no warm-up: the state of the caches barely changes its time.
_NO_WARM_UP_US = 20_000


@dataclass(frozen=True)
class Sample:
    us: float
    parts: Mapping[str, float] = field(default_factory=dict)
    launches: int | None = None
    with_python: bool = False
    serial: bool = False  # taken on one thread, because more were slower
    calls: int = 1  # that `us` is the mean of


Sampler = Callable[[], Sample]


@dataclass
class Series:
    """One implementation under one timer."""

    sampler: Sampler
    resolution_us: float
    verify: Callable[[], None] = lambda: None  # checks the outputs of the samples so far
    is_slow: bool = False  # a sample takes long, however short the call is
    rounds: list[list[Sample]] = field(default_factory=list)
    failure: Exception | None = None

    def take_round(self, burst: int) -> None:
        warm_up = self.sampler()
        if warm_up.us >= _NO_WARM_UP_US and self._was_as_slow():
            self.rounds.append([warm_up])
        else:
            count = 1 if self.is_slow or warm_up.us * warm_up.calls >= _LONG_SAMPLE_US else burst
            self.rounds.append([self.sampler() for _ in range(count)])
        self.verify()

    def _was_as_slow(self) -> bool:
        """Distinguishes a slow call from a fast one whose warm-up happened to stall."""
        return not self.rounds or self.rounds[-1][0].us >= _NO_WARM_UP_US

    def time_us(self) -> Estimate:
        return estimate([[one.us for one in burst] for burst in self.rounds], self.resolution_us)

    def is_settled(self, relative_width: float) -> bool:
        time = self.time_us()
        return time.high - time.low <= max(relative_width * time.median, 2 * self.resolution_us)


def sample_in_rounds(
    series: Sequence[Series], sampling: Sampling, seed: int, after_round: Callable[[], None]
) -> StopReason:
    """Gives every series the same number of rounds, so that ratios can pair them round by round."""
    order = np.random.default_rng(seed)
    deadline = time.monotonic() + sampling.budget_s
    for done in range(1, sampling.max_rounds + 1):
        for index in order.permutation(len(series)):
            if series[index].failure is None:
                try:
                    series[index].take_round(sampling.burst)
                except Exception as error:
                    series[index].failure = error
        after_round()
        if done >= sampling.min_rounds:
            if all(one.failure or one.is_settled(sampling.relative_width) for one in series):
                return "interval width"
            if time.monotonic() >= deadline:
                return "time budget"
    return "round limit"
