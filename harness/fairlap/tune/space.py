"""The policies that are tried for one group of cases, and in which order.

The search climbs one field at a time because the peaks are narrow: a chunk that divides a row, say.
After the climb, Optuna's TPE found nothing better than random draws did on the same budget.
"""

import itertools
import math
import random
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from fairlap.benchmarks.topk.policy import (
    LOAD_ALGORITHMS,
    BaselinePolicy,
    Bucket,
    ClusterPolicy,
    SubPolicy,
)
from fairlap.tune.journal import Candidate

Space = dict[str, Sequence[int]]

# The %RANGE% lines of CCCL's cub/benchmarks/bench/segmented_topk.
_THREADS, _ITEMS = range(128, 1024 + 1, 32), range(1, 24 + 1)
CLUSTER_SPACE: Space = {
    "threads_per_block": _THREADS,
    "min_blocks_per_sm": (1, 2),
    "min_chunks_per_block": (1, 2),
    "chunk_bytes": range(8 << 10, (32 << 10) + 1, 1 << 10),
    "load_align_bytes": (16, 32, 64, 128),
    "pipeline_stages": range(2, 16 + 1),
    "bits_per_pass": range(8, 11 + 1),
    "histogram_items_per_thread": _ITEMS,
    "tie_break_items_per_thread": _ITEMS,
    "copy_items_per_thread": _ITEMS,
}


class Proposer:
    """The neighbours of the best cluster policy so far, and then policies at random."""

    def __init__(self, bucket: Bucket, backend: str, seed: int, *, copies: bool = False) -> None:
        """Only if CUB `copies` some rows do the cases measure its policy for that."""
        self._space = dict(CLUSTER_SPACE)
        if not copies:
            del self._space["copy_items_per_thread"]
        is_cluster, draw = backend == "cluster", random.Random(seed)
        self._at_random: Iterator[SubPolicy] = (
            _cluster_policies(self._space, draw)
            if is_cluster
            else _baseline_policies(bucket.max_segment_size, draw)
        )
        self._proposed: set[SubPolicy] = set()
        self._best, self._best_merit = ClusterPolicy() if is_cluster else None, 1.0

    def ask(self) -> SubPolicy | None:
        """A new policy, or None once all have been proposed."""
        neighbours = _neighbours(self._best, self._space) if self._best else ()
        for policy in itertools.chain(neighbours, self._at_random):
            if policy not in self._proposed:
                self._proposed.add(policy)
                return policy
        return None

    def tell(self, candidate: Candidate) -> None:
        """It also takes those of an earlier search."""
        self._proposed.add(candidate.policy)
        if isinstance(candidate.policy, ClusterPolicy) and candidate.merit > self._best_merit:
            self._best, self._best_merit = candidate.policy, candidate.merit


def _neighbours(policy: ClusterPolicy, space: Space) -> Iterator[ClusterPolicy]:
    """Each differs from it in one field."""
    for name, allowed in space.items():
        own = getattr(policy, name)
        others = (value for value in _values_near(own, allowed) if value != own)
        yield from (replace(policy, **{name: value}) for value in others)


def _values_near(own: int, allowed: Sequence[int]) -> Sequence[int]:
    if not isinstance(allowed, range):
        return allowed
    wanted = own / 2, own * 3 / 4, own - allowed.step, own + allowed.step, own * 3 / 2, own * 2
    steps = (round(value / allowed.step) * allowed.step for value in wanted)
    return [min(max(value, allowed[0]), allowed[-1]) for value in steps]


def _cluster_policies(space: Space, draw: random.Random) -> Iterator[ClusterPolicy]:
    while True:
        yield ClusterPolicy(**{name: draw.choice(allowed) for name, allowed in space.items()})


def _baseline_policies(size: int, draw: random.Random) -> Iterator[BaselinePolicy]:
    """All of them, each with the smallest block that covers a segment. More threads would idle."""
    policies = []
    for items in _ITEMS[: math.ceil(size / _THREADS[0])]:
        if threads := next((one for one in _THREADS if one * items >= size), None):
            policies += [BaselinePolicy(threads, items, load) for load in LOAD_ALGORITHMS]
    return iter(draw.sample(policies, len(policies)))
