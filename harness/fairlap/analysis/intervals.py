"""Percentile bootstrap intervals over rounds.

Samples within a round are not independent, so a round's median is the unit that is resampled.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from scipy.special import ndtr, stdtrit

CONFIDENCE = 0.95
_RESAMPLES = 2000


@dataclass(frozen=True)
class Interval:
    median: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimate(Interval):
    """A time and its interval, with the resamples that a ratio of two times needs."""

    rounds: int
    resolution: float
    resampled: np.ndarray


def estimate(rounds: Sequence[Sequence[float]], resolution: float) -> Estimate:
    """The median of the rounds' medians. Its interval is never narrower than the resolution."""
    return _estimate(tuple(map(statistics.median, rounds)), resolution)


@lru_cache(8192)  # a whole run's times, which a report asks for many times over
def _estimate(round_medians: tuple[float, ...], resolution: float) -> Estimate:
    medians = np.array(round_medians)
    resampled = np.median(medians[_resampled_rounds(len(medians))], axis=1)
    median = float(np.median(medians))
    low, high = _percentiles(resampled, len(medians))
    low, high = min(low, median - resolution / 2), max(high, median + resolution / 2)
    return Estimate(median, max(low, 0.0), high, len(medians), resolution, resampled)


def speedup(baseline: Estimate, contender: Estimate) -> Interval:
    """baseline / contender, for two series of one case. Drift that they share cancels."""
    ratio = baseline.median / contender.median
    low, high = _percentiles(baseline.resampled / contender.resampled, contender.rounds)
    blur = 1 + (baseline.resolution / baseline.median + contender.resolution / contender.median) / 2
    return Interval(ratio, min(low, ratio / blur), max(high, ratio * blur))


@cache
def _resampled_rounds(count: int) -> np.ndarray:
    # Every series draws the same rounds, which pairs them and makes reports reproducible.
    return np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))


def _percentiles(values: np.ndarray, rounds: int) -> tuple[float, float]:
    # Widen the tails by Student's t. With plain 2.5% tails, 7 rounds give under 90% coverage.
    freedom = max(rounds - 1, 1)
    tail = ndtr(np.sqrt(rounds / freedom) * stdtrit(freedom, (1 - CONFIDENCE) / 2))
    low, high = np.quantile(values, [tail, 1 - tail])
    return float(low), float(high)
