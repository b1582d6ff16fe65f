"""The policies that are tried for one group of cases, and in which order."""

import math
from collections.abc import Iterator, Sequence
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
from fairlap.tune.journal import Candidate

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


class Proposer:
    """The neighbours of the best cluster policy so far, and then whatever Optuna's TPE suggests.

    TPE changes every field at once. That misses narrow peaks, such as a chunk that divides a row.
    """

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
        self._best, self._best_merit = ClusterPolicy() if self._is_cluster else None, 1.0

    def ask(self) -> SubPolicy | None:
        """A new policy, or None once the search only repeats itself."""
        neighbours = _neighbours(self._best, self._space) if self._best else ()
        if neighbour := next((one for one in neighbours if one not in self._proposed), None):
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
        policy, value = candidate.policy, candidate.merit
        self._proposed.add(policy)
        if isinstance(policy, ClusterPolicy) and value > self._best_merit:
            self._best, self._best_merit = policy, value
        if trial := self._pending.pop(policy, None):
            self._study.tell(trial, value)
            return
        parameters = self._parameters(policy)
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


def _neighbours(policy: ClusterPolicy, space: Space) -> Iterator[ClusterPolicy]:
    """Each differs from it in one field."""
    for name, allowed in space.items():
        own = getattr(policy, name)
        others = (value for value in _values_near(own, allowed) if value != own)
        yield from (replace(policy, **{name: value}) for value in others)


def _values_near(own: int, allowed: BaseDistribution) -> Sequence[Any]:
    if isinstance(allowed, CategoricalDistribution):
        return allowed.choices
    assert isinstance(allowed, IntDistribution)
    wanted = own / 2, own * 3 / 4, own - allowed.step, own + allowed.step, own * 3 / 2, own * 2
    steps = (round(value / allowed.step) * allowed.step for value in wanted)
    return [min(max(value, allowed.low), allowed.high) for value in steps]


def _baseline_space(size: int) -> Space:
    fewest, most = (math.ceil(size / threads) for threads in (_THREADS.high, _THREADS.low))
    return {
        "items_per_thread": IntDistribution(fewest, min(most, _ITEMS.high)),
        "load_algorithm": CategoricalDistribution(LOAD_ALGORITHMS),
    }
