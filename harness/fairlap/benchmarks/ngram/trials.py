"""The inputs on which `fairlap check` tries an n-gram implementation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

import numpy as np

from fairlap.benchmarks.ngram.axes import Axes
from fairlap.benchmarks.ngram.oracle import look_up, solve
from fairlap.benchmarks.ngram.workloads import POISON, lookup_workload, workload_of
from fairlap.benchmarks.shrink import cuts
from fairlap.family import Trial, Workload
from fairlap.ngram.problem import OP_NAMES

T = TypeVar("T")
_PLENTY = 10**6
_FORMS: dict[str, dict[str, Any]] = {
    **{op: {"op": op} for op in OP_NAMES},
    **{
        f"prompt_lookup/{dtype}/{match}": {"op": "prompt_lookup", "dtype": dtype, "match": match}
        for dtype in ("int32", "int64")
        for match in ("first", "last")
    },
}


@dataclass(frozen=True)
class _Row:
    prompt: Sequence[int]
    generated: Sequence[int]  # up to and with the newest token
    state: Literal["decoding", "prefill", "idle"] = "decoding"
    drafts: int = 3
    own: int = 1
    steps_left: int = _PLENTY
    overstated: int = 0  # added to the row's lengths


@dataclass(frozen=True)
class _Batch:
    rows: Sequence[_Row]
    threshold: int = _PLENTY
    max_n: int = 3
    min_n: int = 1
    op: Any = "ngram_match"
    # For prompt_lookup, which joins each row's two parts.
    dtype: Any = None
    match: Any = None
    k: int = 3

    def trial(self) -> Trial:
        width = max(1, *(len(row.prompt) for row in self.rows))
        axes = Axes(batch=len(self.rows), seq_len=width, source="generated", op=self.op)
        return Trial(self._workload, lambda: (batch.trial() for batch in self._smaller()), axes)

    def _workload(self) -> Workload:
        if self.op == "prompt_lookup":
            arguments = self._lookup_arguments()
            return lookup_workload(arguments, look_up(**arguments))
        arguments = self._arguments()
        answer = solve(self.op, arguments, self.threshold)
        return workload_of(self.op, arguments, self.threshold, answer)

    def _lookup_arguments(self) -> dict[str, Any]:
        histories = [[*row.prompt, *row.generated] for row in self.rows]
        overstated = _int32([row.overstated for row in self.rows])
        return {
            "tokens": _matrix(histories).astype(self.dtype),
            "lengths": _int32(list(map(len, histories))) + overstated,
            "min_n": min(self.min_n, self.max_n),
            "max_n": self.max_n,
            "k": self.k,
            "match": self.match,
            "pad": -1,
        }

    def _arguments(self) -> dict[str, Any]:
        rows, lag = self.rows, self.op != "ngram_match"
        steps = [max(len(row.generated) - lag, 0) + row.overstated for row in rows]
        prompt_lens = np.array([len(row.prompt) + row.overstated for row in rows], np.int64)
        most_drafts = max(row.drafts for row in rows)
        arguments: dict[str, Any] = {"max_ngram_size": self.max_n, "max_draft_tokens": most_drafts}
        if lag:
            arguments["input_ids"] = _matrix([row.prompt for row in rows])
            arguments["input_ids_len"] = prompt_lens
        if self.op == "hybrid_mtp_ngram":
            arguments["pre_ids"] = _matrix([row.generated for row in rows])
            arguments["min_ngram_size"] = min(self.min_n, self.max_n)
        else:
            arguments["token_ids_all"] = _matrix([[*row.prompt, *row.generated] for row in rows])
            arguments["prompt_lens"] = prompt_lens
            arguments["seq_lens_encoder"] = _int32(
                [row.own * (row.state == "prefill") for row in rows]
            )
        return arguments | {
            "step_idx": np.array(steps, np.int64),
            "draft_token_num": _int32([row.drafts for row in rows]),
            "seq_lens_decoder": _int32([row.state == "decoding" for row in rows]),
            "max_dec_len": np.array([row.steps_left for row in rows], np.int64) + steps,
            "draft_tokens": np.full((len(rows), most_drafts + 1), POISON, np.int64),
            "seq_lens_this_time": _int32([row.own * (row.state != "idle") for row in rows]),
        }

    def _smaller(self) -> Iterator["_Batch"]:
        lengths = np.zeros(0)
        if self.op != "prompt_lookup":
            lengths = solve(self.op, self._arguments(), self.threshold).seq_lens_this_time
        for cut in cuts(len(self.rows)):
            # The other rows may need the budget to stay as tight as it was.
            for spent in sorted({0, len(lengths[cut]), int(lengths[cut].sum())}):
                threshold = max(self.threshold - spent, 0)
                yield replace(self, rows=_without(self.rows, cut), threshold=threshold)
        for place, row in enumerate(self.rows):
            before, after = self.rows[:place], self.rows[place + 1 :]
            for cut in cuts(len(row.prompt)):
                shorter = replace(row, prompt=_without(row.prompt, cut))
                yield replace(self, rows=[*before, shorter, *after])
            for cut in cuts(len(row.generated)):
                shorter = replace(row, generated=_without(row.generated, cut))
                yield replace(self, rows=[*before, shorter, *after])


def _without(items: Sequence[T], cut: slice) -> list[T]:
    return [*items[: cut.start], *items[cut.stop :]]


def _int32(values: Sequence[int]) -> np.ndarray:
    return np.array(values, np.int32)


def _matrix(rows: Sequence[Sequence[int]]) -> np.ndarray:
    """A short row repeats, so that a search past its length finds something."""
    width = max(1, *map(len, rows))
    return np.stack([np.resize(np.array(row, np.int64), width) for row in rows])


def edge_cases() -> dict[str, Trial]:
    wanting = _Row([1, 2, 3, 4], [9, 1])
    filler = list(range(10, 9010))
    batches = {
        "longest-wins": _Batch([_Row([2, 8, 1, 2, 9, 5], [4, 1, 2])]),
        "leftmost-wins": _Batch([_Row([2, 8, 7, 6, 2, 9], [4, 2])]),
        "prompt-before-history": _Batch([_Row([0, 2, 8], [2, 9, 4, 2])]),
        "longer-in-history": _Batch([_Row([2, 8], [1, 2, 9, 1, 2])]),
        "no-token-after": _Batch([_Row([5, 2], [7, 2])]),
        "across-regions": _Batch([_Row([2, 6, 1], [2, 9, 1, 2])]),
        "overlapping": _Batch([_Row([], [7, 7, 7, 7])]),
        "zero-and-negative": _Batch([_Row([0, -3, 0], [4, 0])]),
        "wide-tokens": _Batch([_Row([2**32 + 5, 1, 5, 2], [4, 5])]),
        "nothing-generated": _Batch([_Row([1, 2, 3], []), _Row([], [])]),
        "last-steps": _Batch([replace(wanting, steps_left=left) for left in range(5)]),
        **{f"threshold-{size}": _Batch([wanting] * 2, size) for size in range(10)},
        "prefill-and-idle": _Batch(
            [replace(wanting, state="prefill", own=3), replace(wanting, state="idle"), wanting], 7
        ),
        "lengths-out-of-range": _Batch([replace(wanting, overstated=by) for by in (-99, 0, 99)]),
        "more-rows-than-a-block": _Batch([wanting] * 1100, 4300),
        "chunk-edges": _Batch(
            [
                _Row([*filler[:end], 1, 2, 3, *filler[end:]], [4, 1, 2, 3])
                for edge in (32, 256, 512, 8192)
                for end in range(edge - 4, edge + 1)
            ]
        ),
        "long-pattern": _Batch([_Row([*filler[1:70], 7, *filler[:70], 8], filler[:70])], max_n=99),
        "one-token-repeated": _Batch([_Row([7] * 70_000, [8, 7, 7])], max_n=5),
    }
    return {
        f"{form}/{name}": replace(batch, **fields).trial()
        for form, fields in _FORMS.items()
        for name, batch in batches.items()
        if form in OP_NAMES or batch.threshold == _PLENTY
    }


def random_case(rng: np.random.Generator) -> Trial:
    batch, width = ((4, 30), (40, 600), (3, 100_000), (300, 20))[rng.integers(4)]
    vocabulary = rng.choice([2, 5, 50])

    def tokens(most: int) -> list[int]:
        return list(map(int, rng.integers(vocabulary, size=rng.integers(most + 1))))

    rows = [
        _Row(
            tokens(width),
            tokens(min(width, 300)),
            state="decoding" if rng.random() < 0.8 else "idle" if rng.random() < 0.5 else "prefill",
            drafts=int(rng.integers(9)),
            own=int(rng.integers(1, 4)),
            steps_left=int(rng.integers(6)) if rng.random() < 0.1 else _PLENTY,
        )
        for _ in range(rng.integers(1, batch + 1))
    ]
    return _Batch(
        rows,
        threshold=int(rng.integers(len(rows), 6 * len(rows))) if rng.random() < 0.6 else _PLENTY,
        max_n=int(rng.choice([1, 2, 3, 5, 9])),
        min_n=int(rng.integers(1, 3)),
        k=int(rng.integers(1, 9)),
        **list(_FORMS.values())[rng.integers(len(_FORMS))],
    ).trial()
