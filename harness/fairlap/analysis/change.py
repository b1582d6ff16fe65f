"""Whether a time changed between two runs. docs/regressions.md gives the rule and its evidence."""

import math
import statistics
from dataclasses import dataclass
from functools import cache
from typing import Literal

from scipy.special import stdtrit

from fairlap.analysis.intervals import CONFIDENCE
from fairlap.results.records import Rounds

FALSE_ALARMS_PER_RUN = 0.01
_TRIMMED_SHARE = 0.1  # cold times can be bimodal, and more trimming would hide that in 7 rounds
_MEDIAN_ERROR = 1.2  # the ratio of a median's standard error to the trimmed mean's
_MAX_LOG_SPREAD = math.log(1000)

Verdict = Literal["slower", "faster", "same", "undecided"]


@dataclass(frozen=True)
class Allowance:
    """How far two runs of the same code may differ, beyond what their own intervals show."""

    relative: float
    absolute_us: float


SAME_CARD = {"cold": Allowance(0.03, 0.5), "warm": Allowance(0.025, 0.05)}
OTHER_CARD = {"cold": Allowance(0.05, 0.5), "warm": Allowance(0.05, 0.05)}
# For an input about the size of L2, the share that stays cached differs from GPU to GPU.
OTHER_CARD_NEAR_L2 = Allowance(0.25, 0.05)
PEER = Allowance(0.1, 0.5)  # a peer may allocate in the call, which makes its time vary
HOST = Allowance(1.0, 1.0)  # on a shared machine, a busy neighbour can nearly halve a core


def allowance_for(timer: str, *, peer: bool, same_card: bool, near_l2: bool = False) -> Allowance:
    if timer not in SAME_CARD:
        return HOST
    if peer:
        return PEER
    if timer == "warm" and near_l2 and not same_card:
        return OTHER_CARD_NEAR_L2
    return (SAME_CARD if same_card else OTHER_CARD)[timer]


@dataclass(frozen=True, slots=True)
class Timing:
    """A median time, with its standard error.

    Hundreds of comparisons need extreme quantiles, which a bootstrap over 7 rounds cannot give. So
    this uses Yuen's error, from the winsorised logarithms of the rounds' medians, with Student's t.
    """

    us: float
    variance: float  # of the logarithm
    freedom: int
    resolution_us: float

    @classmethod
    def of(cls, rounds: Rounds, resolution_us: float) -> "Timing":
        medians = sorted(map(statistics.median, rounds))
        cut = int(_TRIMMED_SHARE * len(medians))
        kept = list(map(math.log, medians[cut : len(medians) - cut]))
        winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
        mean = statistics.fmean(winsorised)
        squares = math.dist(winsorised, [mean] * len(winsorised)) ** 2
        variance = squares / (len(kept) * (len(kept) - 1)) if len(kept) > 1 else 1.0
        return cls(
            statistics.median(medians),
            _MEDIAN_ERROR**2 * variance,
            max(len(kept) - 1, 1),
            resolution_us,
        )

    @property
    def spread(self) -> float:
        """The factor from the time to either end of its own interval."""
        error = _students_t(self.freedom) * math.sqrt(self.variance)
        return max(math.exp(min(error, _MAX_LOG_SPREAD)), 1 + self.resolution_us / self.us / 2)


@cache
def _students_t(freedom: int) -> float:
    return float(stdtrit(freedom, (1 + CONFIDENCE) / 2))


@dataclass(frozen=True)
class Change:
    """The ratio new ÷ base.

    Its interval runs from ratio ÷ spread to ratio × spread. A factor of up to `margin`, either way,
    is normal drift between runs.
    """

    ratio: float
    spread: float
    margin: float

    @property
    def low(self) -> float:
        return self.ratio / self.spread

    @property
    def high(self) -> float:
        return self.ratio * self.spread

    @property
    def direction(self) -> int:
        """1 if the whole interval is above the margin, -1 if below it, and otherwise 0."""
        return (self.low > self.margin) - (self.high < 1 / self.margin)

    def verdict(self, *, up: Verdict = "slower", down: Verdict = "faster") -> Verdict:
        if self.direction:
            return up if self.direction > 0 else down
        return "same" if 1 / self.margin <= self.low and self.high <= self.margin else "undecided"


def time_change(base: Timing, new: Timing, allowance: Allowance, comparisons: int) -> Change:
    """The interval is wide enough to hold for all of `comparisons` at once (Bonferroni)."""
    variance = base.variance + new.variance
    parts = base.variance**2 / base.freedom + new.variance**2 / new.freedom
    freedom = variance**2 / parts if parts else 1  # Welch's
    t = -float(stdtrit(freedom, FALSE_ALARMS_PER_RUN / max(comparisons, 1)))
    blur = (base.resolution_us / base.us + new.resolution_us / new.us) / 2
    spread = max(math.exp(min(t * math.sqrt(variance), _MAX_LOG_SPREAD)), 1 + blur)
    return Change(
        new.us / base.us, spread, 1 + allowance.relative + allowance.absolute_us / base.us
    )


def speedup_change(kernel: Change, baseline: Change) -> Change:
    spread = math.exp(math.hypot(math.log(kernel.spread), math.log(baseline.spread)))
    return Change(baseline.ratio / kernel.ratio, spread, max(kernel.margin, baseline.margin))


def cause(kernel: Change, baseline: Change) -> Literal["kernel", "baseline", "both"]:
    """Which side moved a speedup: the one that moved at least twice as far as the other."""
    own, other = (abs(math.log(side.ratio)) for side in (kernel, baseline))
    return "kernel" if own >= 2 * other else "baseline" if other >= 2 * own else "both"
