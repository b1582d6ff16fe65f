"""The policies that are tried for one group of cases, and in which order."""

import math
import statistics
from collections.abc import Iterator
from typing import Any

import optuna
from msgspec.structs import asdict, replace
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from fairlap.benchmarks.topk.policy import (
    LOAD_ALGORITHMS,
    BaselinePolicy,
    Bucket,
    ClusterPolicy,
    SubPolicy,
)
from fairlap.tune.journal import MIN_CASE_SPEEDUP, Candidate

Space = dict[str, BaseDistribution]

# The %RANGE% lines of CCCL's cub/benchmarks/bench/segmented_topk.
_THREADS, _ITEMS = IntDistribution(128, 1024, step=32), IntDistribution(1, 24)
CLUSTER_SPACE: Space = {
    "threads_per_block": _THREADS,
    "min_blocks_per_sm": CategoricalDistribution([1, 2]),
    "min_chunks_per_block": CategoricalDistribution([1, 2]),
    "chunk_bytes": IntDistribution(8 << 10, 32 << 10, step=1 << 10),
    "load_align_bytes": CategoricalDistribution([16, 32, 64, 128]),
    "pipeline_stages": IntDistribution(2, 16),
    "bits_per_pass": IntDistribution(8, 11),
    "histogram_items_per_thread": _ITEMS,
    "tie_break_items_per_thread": _ITEMS,
    "copy_items_per_thread": _ITEMS,
}
_REPEATS_AT_THE_END = 30  # so many known policies in a row end a group's search
_NEIGHBOUR_FACTORS = 0.5, 0.75, 1.5, 2
_PENALTY = 3  # a case that is 1% too slow costs as much as 3% of the mean


class Proposer:
    """Optuna's tree-structured Parzen estimator, which may have many candidates under way."""

    def __init__(self, bucket: Bucket, backend: str, seed: int, *, copies: bool = False) -> None:
        """Only if CUB `copies` some rows do the cases measure its policy for that."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._size, self._is_cluster = bucket.max_segment_size, backend == "cluster"
        self._space = CLUSTER_SPACE if self._is_cluster else _baseline_space(self._size)
        if not copies:
            self._space = {k: v for k, v in self._space.items() if k != "copy_items_per_thread"}
        sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True, constant_liar=True)
        self._study = optuna.create_study(sampler=sampler, direction="maximize")
        self._proposed: set[SubPolicy] = set()
        self._pending: dict[SubPolicy, optuna.Trial] = {}
        self._neighbours = _neighbours_of_default(self._space) if self._is_cluster else iter(())

    def ask(self) -> SubPolicy | None:
        """A new policy, or None once the search only repeats itself."""
        if neighbour := next((one for one in self._neighbours if one not in self._proposed), None):
            self._study.enqueue_trial(self._parameters(neighbour))
        for _ in range(_REPEATS_AT_THE_END):
            trial = self._study.ask(self._space)
            if (policy := self._policy(trial.params)) not in self._proposed:
                self._proposed.add(policy)
                self._pending[policy] = trial
                return policy
            self._study.tell(trial, state=optuna.trial.TrialState.FAIL)
        return None

    def tell(self, candidate: Candidate) -> None:
        """It also takes those of an earlier search."""
        self._proposed.add(candidate.policy)
        if trial := self._pending.pop(candidate.policy, None):
            self._study.tell(trial, merit(candidate))
            return
        parameters, value = self._parameters(candidate.policy), merit(candidate)
        earlier = optuna.create_trial(params=parameters, distributions=self._space, value=value)
        self._study.add_trial(earlier)

    def _parameters(self, policy: SubPolicy) -> dict[str, Any]:
        return {name: value for name, value in asdict(policy).items() if name in self._space}

    def _policy(self, parameters: dict[str, Any]) -> SubPolicy:
        if self._is_cluster:
            return ClusterPolicy(**parameters)
        # The smallest block that covers a segment. A larger one would only add idle threads.
        warps = math.ceil(self._size / parameters["items_per_thread"] / _THREADS.step)
        return BaselinePolicy(max(warps * _THREADS.step, _THREADS.low), **parameters)


def merit(candidate: Candidate) -> float:
    if not candidate.speedups:
        return 0.0
    shortfall = min(min(candidate.speedups) / MIN_CASE_SPEEDUP, 1)
    return statistics.geometric_mean(candidate.speedups) * shortfall**_PENALTY


def _neighbours_of_default(space: Space) -> Iterator[ClusterPolicy]:
    """Each differs from it in one field. They come first, as most random policies lose a case."""
    default = ClusterPolicy()
    for name, allowed in space.items():
        own = getattr(default, name)
        values: list[Any]
        if isinstance(allowed, IntDistribution):
            steps = range(allowed.low, allowed.high + 1, allowed.step)
            values = [_nearest(steps, own * factor) for factor in _NEIGHBOUR_FACTORS]
        else:
            assert isinstance(allowed, CategoricalDistribution)
            values = list(allowed.choices)
        yield from (replace(default, **{name: value}) for value in values if value != own)


def _nearest(steps: range, wanted: float) -> int:
    return min(steps, key=lambda step: abs(step - wanted))


def _baseline_space(size: int) -> Space:
    fewest, most = (math.ceil(size / threads) for threads in (_THREADS.high, _THREADS.low))
    return {
        "items_per_thread": IntDistribution(fewest, min(most, _ITEMS.high)),
        "load_algorithm": CategoricalDistribution(LOAD_ALGORITHMS),
    }
