"""Axes and a seed -> an op's arguments, with the oracle's answer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from fairlap.family import Data, Workload, equal_to
from fairlap.ngram.axes import Axes
from fairlap.ngram.oracle import Answer, solve
from fairlap.ngram.problem import WRITTEN
from fairlap.ngram.rows import generated_rows, planted_hit, planted_rows, trace_rows

POISON = -7
_TOKEN_BYTES = 8
_MTP_TOKENS = 2  # what a hybrid row holds on entry


def generate(axes: Axes, seed: int, data: Data) -> Workload:
    rng = np.random.default_rng(seed)
    # Outside ngram_match the newest token is not part of the history.
    step = axes.generated - (axes.op != "ngram_match")
    planted = planted_hit(axes, step)
    if axes.source == "planted":
        rows = planted_rows(axes, planted, rng)
    elif axes.source == "generated":
        rows = generated_rows(axes, rng)
    else:
        rows = trace_rows(axes, list(data.get("trace", {}).values()), rng)

    arguments = _arguments(axes, rows, step)
    answer = solve(axes.op, arguments, axes.threshold)
    if axes.source == "planted" and any(hit != planted for hit in answer.hits.values()):
        raise AssertionError(f"the oracle does not find the hit that was planted: {planted}")
    return workload_of(axes.op, arguments, axes.threshold, answer, rows.nbytes)


def workload_of(
    op: str, arguments: Mapping[str, Any], threshold: int, answer: Answer, valid_bytes: int = 0
) -> Workload:
    tensors = {name: torch.from_numpy(v) for name, v in arguments.items() if np.ndim(v)}
    scalars = {name: value for name, value in arguments.items() if name not in tensors}
    return Workload(
        inputs={name: tensor for name, tensor in tensors.items() if name not in WRITTEN},
        outputs={name: tensors[name] for name in WRITTEN},
        params={"op": op, "threshold": threshold, **scalars},
        check=equal_to({name: torch.from_numpy(getattr(answer, name)) for name in WRITTEN}),
        valid_bytes=valid_bytes,
        needed_bytes=answer.needed_tokens * _TOKEN_BYTES,
        idempotent=op != "hybrid_mtp_ngram",
    )


def footprint(axes: Axes) -> int:
    tokens = axes.seq_len * (2 if axes.op == "ngram_match_split" else 1) + axes.generated
    per_row_values, output_copies = 8, 4
    return axes.batch * _TOKEN_BYTES * (tokens + per_row_values + output_copies * (axes.drafts + 2))


def _arguments(axes: Axes, rows: np.ndarray, step: int) -> dict[str, Any]:
    """For a batch in which every row is decoding."""

    def column(value: int, dtype: type) -> np.ndarray:
        return np.full(axes.batch, value, dtype)

    hybrid = axes.op == "hybrid_mtp_ngram"
    held = _MTP_TOKENS if hybrid else 1
    inputs = {
        "step_idx": column(step, np.int64),
        "draft_token_num": column(axes.drafts, np.int32),
        "seq_lens_decoder": column(rows.shape[1], np.int32),
        "max_dec_len": column(step + axes.drafts + 1, np.int64),
    }
    params = {"max_ngram_size": axes.max_ngram_size, "max_draft_tokens": axes.drafts + held - 1}
    if axes.op != "ngram_match":
        inputs["input_ids"] = rows[:, : axes.seq_len]
        inputs["input_ids_len"] = column(axes.seq_len, np.int64)
    if hybrid:
        inputs["pre_ids"] = rows[:, axes.seq_len :]
        params["min_ngram_size"] = 1
    else:
        inputs["token_ids_all"] = rows
        inputs["prompt_lens"] = column(axes.seq_len, np.int64)
        inputs["seq_lens_encoder"] = column(0, np.int32)
    outputs = {
        "draft_tokens": np.full((axes.batch, held + axes.drafts), POISON, np.int64),
        "seq_lens_this_time": column(held if hybrid else POISON, np.int32),
    }
    return {**inputs, **outputs, **params}
