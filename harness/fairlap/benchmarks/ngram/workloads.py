"""Generates an op's arguments from axes and a seed, with the oracle's answer."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import torch

from fairlap.benchmarks.ngram.axes import Axes, Crowd
from fairlap.benchmarks.ngram.edits import draft_edits
from fairlap.benchmarks.ngram.oracle import Answer, Drafts, Hit, false_draft, look_up, solve
from fairlap.benchmarks.ngram.rows import (
    as_documents,
    crowded_rows,
    generated_text,
    planted_corpus,
    planted_hit,
    planted_rows,
    trace_text,
)
from fairlap.binding.schema import MAX_LIST_ITEMS
from fairlap.errors import Skipped
from fairlap.family import Data, Tensors, Workload, equal_to
from fairlap.ngram.corpus import Corpus
from fairlap.ngram.ops import WRITTEN

POISON = -7
OPTIONS = "rows", "max_counts", "stop_tokens", "vocab_size", "corpus", "match_factor"
# A workload that uses one of these names it.
FEATURES = *OPTIONS, "out_match_lengths", "draft_dtype", "row_pads", "pad_to_max"
AS_VLLM = "as_vllm"  # in Workload.known: see Axes.as_vllm
_TOKEN_BYTES = 8
_MTP_TOKENS = 2  # what a hybrid row holds on entry
_TOKEN_MATRICES = {"tokens", "token_ids_all", "input_ids", "pre_ids"}
_OTHER_IDS = 1_000_003 + np.arange(13)


def generate(axes: Axes, seed: int, data: Data) -> Workload:
    rng = np.random.default_rng(seed)
    # In the other two ops the newest token is not part of the history.
    step = axes.generated - (axes.op not in ("ngram_match", "prompt_lookup"))
    if axes.hit in get_args(Crowd):
        rows, corpus = crowded_rows(axes), planted_corpus(axes, rng)
    elif axes.source == "planted":
        rows, corpus = planted_rows(axes, planted_hit(axes, step), rng), planted_corpus(axes, rng)
    elif axes.source == "generated":
        rows, corpus = generated_text(axes, rng)
    else:
        rows, corpus = trace_text(axes, list(data.get("trace", {}).values()), rng)
    prompt_lens = np.full(axes.batch, axes.short_len or axes.seq_len, np.int64)
    prompt_lens[axes.batch // 2] = axes.seq_len
    valid_tokens = int(prompt_lens.sum()) + axes.batch * axes.generated + len(corpus)

    if axes.op == "prompt_lookup":
        arguments = _lookup_arguments(axes, rows, prompt_lens, corpus)
        drafts = look_up(**arguments)
        _confirm(axes, step, drafts.hits.values())
        return replace(
            lookup_workload(arguments, drafts, valid_tokens, as_vllm=bool(axes.as_vllm)),
            edit=draft_edits(axes, rows, prompt_lens, arguments, drafts),
        )
    arguments = _arguments(axes, rows, prompt_lens, step)
    answer = solve(axes.op, arguments, axes.threshold)
    _confirm(axes, step, answer.hits.values())
    return replace(
        workload_of(axes.op, arguments, axes.threshold, answer, valid_tokens * _TOKEN_BYTES),
        edit=draft_edits(axes, rows, prompt_lens, arguments, answer),
    )


def _confirm(axes: Axes, step: int, hits: Iterable[Hit | None]) -> None:
    if axes.source != "planted":
        return
    if axes.hit in get_args(Crowd):
        is_whole = axes.hit in ("repeated", "period_two")
        sizes = [hit.n if hit else 0 for hit in hits]
        right = all((n == axes.max_ngram_size) == is_whole for n in sizes)
        right &= all(sizes) or axes.min_ngram_size > 1
    else:
        planted = planted_hit(axes, step)
        if planted and planted.region == "history" and axes.op == "prompt_lookup":
            planted = Hit(planted.n, "prompt", axes.seq_len + planted.start)
        right = all(hit == planted for hit in hits)
    if not right:
        raise AssertionError(f"the oracle does not find the hit that was planted: {axes.hit}")


def workload_of(
    op: str, arguments: Mapping[str, Any], threshold: int, answer: Answer, valid_bytes: int = 0
) -> Workload:
    tensors = {name: torch.from_numpy(v) for name, v in arguments.items() if np.ndim(v)}
    scalars = {name: value for name, value in arguments.items() if name not in tensors}

    def changed() -> Workload:
        other = _with_other_tokens(arguments)
        return workload_of(op, other, threshold, solve(op, other, threshold))

    return Workload(
        inputs={name: tensor for name, tensor in tensors.items() if name not in WRITTEN},
        outputs={name: tensors[name] for name in WRITTEN},
        params={"op": op, "threshold": threshold, **scalars},
        check=equal_to({name: torch.from_numpy(getattr(answer, name)) for name in WRITTEN}),
        valid_bytes=valid_bytes,
        needed_bytes=answer.needed_tokens * _TOKEN_BYTES,
        features=frozenset(FEATURES).intersection(arguments),
        idempotent=op != "hybrid_mtp_ngram",
        changed=changed,
    )


def lookup_workload(
    arguments: Mapping[str, Any], answer: Drafts, valid_tokens: int = 0, *, as_vllm: bool = False
) -> Workload:
    """With any option, the match lengths are asked for too, unless it is called `as_vllm`."""
    inputs = {k: torch.from_numpy(v) for k, v in arguments.items() if isinstance(v, np.ndarray)}
    if "corpus" in arguments:
        inputs["corpus"] = _corpus_of(arguments["corpus"], inputs["tokens"].dtype).storage
    drafts, counts = torch.from_numpy(answer.drafts), torch.from_numpy(answer.counts)
    right = {"drafts": drafts, "counts": counts}
    if arguments.keys() & OPTIONS and not as_vllm:
        right["out_match_lengths"] = torch.from_numpy(answer.match_lengths)
    is_draft = torch.arange(drafts.shape[1]) < counts[:, None]

    def check_drafts_alone(outputs: Tensors) -> str | None:
        return equal_to({"drafts": drafts})({"drafts": outputs["drafts"].where(is_draft, drafts)})

    def check_continuations(outputs: Tensors) -> str | None:
        return false_draft(arguments, answer, outputs["drafts"].numpy(), outputs["counts"].numpy())

    def changed() -> Workload:
        if as_vllm:  # its suffix drafter has an index, so the corpus must stay as it is
            other = _with_other_tokens(arguments)
            other["pad"] = _newest_tokens(other["tokens"], other["lengths"])[other["rows"]]
        else:
            other = (_with_ids_swapped if "corpus" in arguments else _with_other_tokens)(arguments)
        return lookup_workload(other, look_up(**other), as_vllm=as_vllm)

    params = {k: v for k, v in arguments.items() if k not in (*inputs, "draft_dtype")}
    # A drafter with an index need not read the corpus.
    needed_tokens = answer.needed_tokens + (0 if as_vllm else answer.needed_corpus_tokens)
    row_pads = ["row_pads"] if "pad" in inputs else []
    return Workload(
        inputs=inputs,
        outputs={name: torch.full_like(one, POISON) for name, one in right.items()},
        params={"op": "prompt_lookup"} | params,
        check=equal_to(right),
        features=frozenset(FEATURES) & {*arguments, *right, *row_pads},
        peer_checks={"vllm": check_drafts_alone, "vllm_suffix": check_continuations},
        known=frozenset([AS_VLLM] * as_vllm),
        valid_bytes=valid_tokens * inputs["tokens"].itemsize,
        needed_bytes=needed_tokens * inputs["tokens"].itemsize,
        changed=changed,
    )


def _corpus_of(documents: Sequence[np.ndarray], dtype: torch.dtype) -> Corpus:
    """It is full, and has dropped a document, so that its ring wraps around as it does in use."""
    dropped = np.concatenate(documents)
    corpus = Corpus(max(len(dropped), 1), dtype=dtype)
    for document in (dropped, *documents):
        corpus.add(document)
    return corpus


def _with_ids_swapped(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The same matches in the rows and the corpus, of other ids."""
    corpus = [document ^ 1 for document in arguments["corpus"]]
    return {**arguments, "tokens": arguments["tokens"] ^ 1, "corpus": corpus}


def _with_other_tokens(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Periodic rows of new ids. They draft something new, even where the old rows had no match."""
    other = dict(arguments)
    for name in other.keys() & _TOKEN_MATRICES:
        rows, width = other[name].shape
        row = _OTHER_IDS[np.arange(width) % len(_OTHER_IDS)].astype(other[name].dtype)
        other[name] = np.tile(row, (rows, 1))
    return other


def footprint(axes: Axes) -> int:
    tokens = axes.seq_len * (2 if axes.op == "ngram_match_split" else 1) + axes.generated
    per_row_values, output_copies = 8, 4
    rows = axes.batch * (tokens + per_row_values + output_copies * (axes.drafts + 2))
    return _TOKEN_BYTES * (rows + 2 * (axes.corpus or 0))


def _lookup_arguments(
    axes: Axes, rows: np.ndarray, prompt_lens: np.ndarray, corpus: np.ndarray
) -> dict[str, Any]:
    tokens = rows.astype(axes.dtype or "int64", copy=False)
    stored = corpus.astype(tokens.dtype)
    if axes.source == "trace" and not (np.array_equal(tokens, rows) and (stored == corpus).all()):
        raise Skipped(f"the trace has tokens that {axes.dtype} cannot hold", missing="trace")
    options: dict[str, Any] = {"corpus": as_documents(stored)} if axes.corpus else {}
    if axes.limits:
        largest = int(max(tokens.max(), stored.max(initial=0)))
        options |= {
            "rows": np.arange(axes.batch, dtype=np.int32)[::-1].copy(),
            "max_counts": np.full(axes.batch, axes.drafts, np.int32),
            "stop_tokens": tuple(range(largest, largest - MAX_LIST_ITEMS, -1)),
            "vocab_size": largest + 1,
            "match_factor": 4.0,
        }
    lengths = (prompt_lens + axes.generated).astype(np.int32)
    if axes.as_vllm:
        slots = np.arange(axes.batch, dtype=np.int32)[::-1].copy()
        options |= {"rows": slots, "draft_dtype": "int64"}
    return options | {
        "tokens": tokens,
        "lengths": lengths,
        "min_n": axes.min_ngram_size,
        "max_n": axes.max_ngram_size,
        "k": axes.drafts,
        "match": axes.match or "first",
        "pad": _newest_tokens(tokens, lengths)[options["rows"]] if axes.as_vllm else -1,
    }


def _newest_tokens(tokens: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return np.asarray(tokens[np.arange(len(tokens)), lengths - 1], np.int64)


def _arguments(axes: Axes, rows: np.ndarray, prompt_lens: np.ndarray, step: int) -> dict[str, Any]:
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
        inputs["input_ids_len"] = prompt_lens
    if hybrid:
        inputs["pre_ids"] = rows[:, axes.seq_len :]
        params["min_ngram_size"] = axes.min_ngram_size
    else:
        inputs["token_ids_all"] = rows
        inputs["prompt_lens"] = prompt_lens
        inputs["seq_lens_encoder"] = column(0, np.int32)
    outputs = {
        "draft_tokens": np.full((axes.batch, held + axes.drafts), POISON, np.int64),
        "seq_lens_this_time": column(held if hybrid else POISON, np.int32),
    }
    return {**inputs, **outputs, **params}
