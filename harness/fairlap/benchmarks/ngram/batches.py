"""Describes a batch row by row, and turns it into the arguments of any n-gram op."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from fairlap.benchmarks.ngram.workloads import POISON

PLENTY = 10**6  # a budget or a limit that is never reached
Tokens = Sequence[int] | np.ndarray


@dataclass(frozen=True)
class Row:
    prompt: Tokens
    generated: Tokens  # including the newest token
    state: Literal["decoding", "prefill", "idle"] = "decoding"
    drafts: int = 3
    own: int = 1  # its seq_lens_this_time on entry
    steps_left: int = PLENTY
    overstated: int = 0  # added to the row's lengths, to put them out of range

    @property
    def history(self) -> np.ndarray:
        return np.concatenate([np.array(part, np.int64) for part in (self.prompt, self.generated)])


@dataclass(frozen=True)
class Batch:
    rows: Sequence[Row]
    threshold: int = PLENTY
    max_n: int = 3
    min_n: int = 1
    op: Any = "ngram_match"
    width: int | None = None  # of every token matrix. Default: its longest row
    pad_to_max: bool = False  # only for FastDeploy's ops
    # Only for prompt_lookup.
    dtype: Any = None
    match: Any = None
    k: int = 3
    pooled: bool = False  # passes `rows`, out of range for an idle row, and `max_counts`
    corpus: Sequence[Tokens] = ()
    limits: Mapping[str, Any] = field(default_factory=dict)  # the options that are not tensors
    row_pads: bool = False  # as vLLM has them: each row's newest token
    other_draft_dtype: bool = False

    def lookup_arguments(self) -> dict[str, Any]:
        histories = [row.history for row in self.rows]
        overstated = _int32([row.overstated for row in self.rows])
        arguments: dict[str, Any] = {
            "tokens": self._matrix(histories).astype(self.dtype),
            "lengths": _int32(list(map(len, histories))) + overstated,
            "min_n": min(self.min_n, self.max_n),
            "max_n": self.max_n,
            "k": self.k,
            "match": self.match,
            "pad": -1,
            **self.limits,
        }
        if self.row_pads:
            arguments["pad"] = np.array([one[-1] if len(one) else 0 for one in histories], np.int64)
        if self.other_draft_dtype:
            arguments["draft_dtype"] = "int64" if np.dtype(self.dtype) == np.int32 else "int32"
        if self.corpus:
            arguments["corpus"] = [
                np.array(one, np.int64).astype(self.dtype) for one in self.corpus
            ]
        return arguments | (self._pool(arguments) if self.pooled else {})

    def _pool(self, arguments: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The rows in reverse order, after one that no item uses."""
        count = len(self.rows)
        order = [0, *range(count - 1, -1, -1)]
        slots = [
            (-1, count + 1)[item % 2] if row.state == "idle" else count - item
            for item, row in enumerate(self.rows)
        ]
        return {name: arguments[name][order] for name in ("tokens", "lengths")} | {
            "rows": _int32(slots),
            "max_counts": _int32([row.steps_left for row in self.rows]),
        }

    def fastdeploy_arguments(self) -> dict[str, Any]:
        """All but `threshold`."""
        rows, lag = self.rows, self.op != "ngram_match"
        steps = [max(len(row.generated) - lag, 0) + row.overstated for row in rows]
        prompt_lens = np.array([len(row.prompt) + row.overstated for row in rows], np.int64)
        most_drafts = max((row.drafts for row in rows), default=0)
        arguments: dict[str, Any] = {"max_ngram_size": self.max_n, "max_draft_tokens": most_drafts}
        if self.pad_to_max:
            arguments["pad_to_max"] = True
        if lag:
            arguments["input_ids"] = self._matrix([row.prompt for row in rows])
            arguments["input_ids_len"] = prompt_lens
        if self.op == "hybrid_mtp_ngram":
            arguments["pre_ids"] = self._matrix([row.generated for row in rows])
            arguments["min_ngram_size"] = min(self.min_n, self.max_n)
        else:
            arguments["token_ids_all"] = self._matrix([row.history for row in rows])
            arguments["prompt_lens"] = prompt_lens
            arguments["seq_lens_encoder"] = _int32(
                [row.own * (row.state == "prefill") for row in rows]
            )
        drafts = np.full((len(rows), most_drafts + 1), POISON, np.int64)
        if self.pad_to_max:  # which repeats what a row holds, so that must differ from its room
            drafts = drafts - np.arange(drafts.size).reshape(drafts.shape)
        return arguments | {
            "step_idx": np.array(steps, np.int64),
            "draft_token_num": _int32([row.drafts for row in rows]),
            "seq_lens_decoder": _int32([row.state == "decoding" for row in rows]),
            "max_dec_len": np.array([row.steps_left for row in rows], np.int64)
            + np.array(steps, np.int64),
            "draft_tokens": drafts,
            "seq_lens_this_time": _int32([row.own * (row.state != "idle") for row in rows]),
        }

    def _matrix(self, rows: Sequence[Tokens]) -> np.ndarray:
        """Short rows are tiled, so that a search which overruns its length finds a false match."""
        width = max([1, *map(len, rows)]) if self.width is None else self.width
        tiled = [np.resize(np.array(row, np.int64), width) for row in rows]
        return np.array(tiled, np.int64).reshape(len(rows), width)


def random_row(
    rng: np.random.Generator,
    token_ids: range,
    longest_prompt: int,
    most_generated: int,
    most_drafts: int = 8,
) -> Row:
    def tokens(most: int) -> np.ndarray:
        return rng.integers(token_ids.start, token_ids.stop, size=rng.integers(most + 1))

    return Row(
        tokens(longest_prompt),
        tokens(most_generated),
        state="decoding" if rng.random() < 0.8 else "idle" if rng.random() < 0.5 else "prefill",
        drafts=int(rng.integers(most_drafts + 1)),
        own=int(rng.integers(1, 4)),
        steps_left=int(rng.integers(6)) if rng.random() < 0.1 else PLENTY,
    )


def _int32(values: Sequence[int]) -> np.ndarray:
    return np.array(values, np.int32)
