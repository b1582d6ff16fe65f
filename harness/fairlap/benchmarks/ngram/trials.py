"""The inputs on which `fairlap check` tries an n-gram implementation."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fairlap.benchmarks.ngram.axes import Axes
from fairlap.benchmarks.ngram.batches import PLENTY, Batch, Row, random_row
from fairlap.benchmarks.ngram.oracle import look_up, solve
from fairlap.benchmarks.ngram.workloads import lookup_workload, workload_of
from fairlap.benchmarks.shrink import cuts
from fairlap.family import Trial, Workload
from fairlap.ngram.ops import OPS

_FORMS: dict[str, dict[str, Any]] = {
    **{op: {"op": op} for op in OPS},
    **{
        f"prompt_lookup/{dtype}/{match}": {"op": "prompt_lookup", "dtype": dtype, "match": match}
        for dtype in ("int32", "int64")
        for match in ("first", "last")
    },
}


def _trial(batch: Batch) -> Trial:
    width = max(1, *(len(row.prompt) for row in batch.rows))
    axes = Axes(batch=len(batch.rows), seq_len=width, source="generated", op=batch.op)
    return Trial(partial(_workload, batch), lambda: map(_trial, _smaller(batch)), axes)


def _workload(batch: Batch) -> Workload:
    if batch.op == "prompt_lookup":
        arguments = batch.lookup_arguments()
        return lookup_workload(arguments, look_up(**arguments))
    arguments = batch.fastdeploy_arguments()
    answer = solve(batch.op, arguments, batch.threshold)
    return workload_of(batch.op, arguments, batch.threshold, answer)


def _smaller(batch: Batch) -> Iterator[Batch]:
    rows, lengths = list(batch.rows), np.zeros(0)
    if batch.op != "prompt_lookup":
        lengths = solve(batch.op, batch.fastdeploy_arguments(), batch.threshold).seq_lens_this_time
    for cut in cuts(len(rows)):
        # The fault may need a tight budget, so also try without what the removed rows spent.
        for spent in sorted({0, len(lengths[cut]), int(lengths[cut].sum())}):
            kept = rows[: cut.start] + rows[cut.stop :]
            yield replace(batch, rows=kept, threshold=max(batch.threshold - spent, 0))
    for place, row in enumerate(rows):
        before, after = rows[:place], rows[place + 1 :]
        for cut in cuts(len(row.prompt)):
            shorter = replace(row, prompt=np.delete(row.prompt, cut))
            yield replace(batch, rows=[*before, shorter, *after])
        for cut in cuts(len(row.generated)):
            shorter = replace(row, generated=np.delete(row.generated, cut))
            yield replace(batch, rows=[*before, shorter, *after])
    documents = list(batch.corpus)
    for cut in cuts(len(documents)):
        yield replace(batch, corpus=documents[: cut.start] + documents[cut.stop :])
    for place, document in enumerate(documents):
        for cut in cuts(len(document)):
            shorter_corpus = [*documents[:place], np.delete(document, cut), *documents[place + 1 :]]
            yield replace(batch, corpus=shorter_corpus)


def edge_batches() -> dict[str, Batch]:
    drafting = Row([1, 2, 3, 4], [9, 1])
    filler = list(range(10, 9010))
    return {
        "longest-wins": Batch([Row([2, 8, 1, 2, 9, 5], [4, 1, 2])]),
        "leftmost-wins": Batch([Row([2, 8, 7, 6, 2, 9], [4, 2])]),
        "prompt-before-history": Batch([Row([0, 2, 8], [2, 9, 4, 2])]),
        "longer-in-history": Batch([Row([2, 8], [1, 2, 9, 1, 2])]),
        "no-token-after": Batch([Row([5, 2], [7, 2])]),
        "across-regions": Batch([Row([2, 6, 1], [2, 9, 1, 2])]),
        "overlapping": Batch([Row([], [7, 7, 7, 7])]),
        "zero-and-negative": Batch([Row([0, -3, 0], [4, 0])]),
        "wide-tokens": Batch([Row([2**32 + 5, 1, 5, 2], [4, 5])]),
        "nothing-generated": Batch([Row([1, 2, 3], []), Row([], [])]),
        "last-steps": Batch([replace(drafting, steps_left=left) for left in range(5)]),
        **{f"threshold-{size}": Batch([drafting] * 2, size) for size in range(10)},
        "prefill-and-idle": Batch(
            [replace(drafting, state="prefill", own=3), replace(drafting, state="idle"), drafting],
            7,
        ),
        "lengths-out-of-range": Batch([replace(drafting, overstated=by) for by in (-99, 0, 99)]),
        "more-rows-than-a-block": Batch([drafting] * 1100, 4300),
        "chunk-edges": Batch(
            [
                Row([*filler[:end], 1, 2, 3, *filler[end:]], [4, 1, 2, 3])
                for edge in (32, 256, 512, 8192)
                for end in range(edge - 4, edge + 1)
            ]
        ),
        "long-pattern": Batch([Row([*filler[1:70], 7, *filler[:70], 8], filler[:70])], max_n=99),
        "one-token-repeated": Batch([Row([7] * 70_000, [8, 7, 7])], max_n=5),
    }


def option_batches() -> dict[str, Batch]:
    """For prompt_lookup alone."""
    drafting, newest = Row([1, 2, 3, 4], [5, 1]), Row([], [1, 2])
    filler = list(range(10, 9010))
    return {
        "max-counts": Batch(
            [replace(drafting, steps_left=left) for left in range(-1, 5)], pooled=True
        ),
        "rows-out-of-range": Batch([replace(drafting, state="idle")] * 2 + [drafting], pooled=True),
        "stop-token": Batch([Row([1, 2, 99, 7], [8, 1])], limits={"stop_tokens": (0, 99)}),
        "placeholder": Batch([Row([5, 6, -1, -1], [7, 5])], limits={"vocab_size": 100}),
        "match-factor": Batch(
            [drafting, Row([5, 1, 2, 3, 4], [5, 1])], limits={"match_factor": 0.9}
        ),
        "row-pads": Batch([drafting, newest, Row([], [2**40])], row_pads=True),
        "other-draft-dtype": Batch(
            [drafting, Row([1, 2, 2**40, 3], [1]), Row([], [2**40])],
            row_pads=True,
            other_draft_dtype=True,
        ),
        "history-before-corpus": Batch([drafting], corpus=[[1, 8]]),
        "longer-in-corpus": Batch([drafting], corpus=[[5, 1, 8]]),
        "across-documents": Batch([newest], corpus=[[2, 8, 1], [2, 9], [1, 2]]),
        "break-is-no-token": Batch([Row([], [-1, 2])], corpus=[[4, 2, 8], [2, 9], [4, 2, 7]]),
        "corpus-edges": Batch(
            [Row([], filler[end - 3 : end]) for end in range(3, 9000, 7)], corpus=[filler]
        ),
        "long-pattern-in-corpus": Batch(
            [Row([], filler[:70]), Row([], [3, *filler[30:70]])],
            max_n=99,
            corpus=[[*filler[1:70], 7], [*filler[:70], 8], [3, *filler[30:70], 9]],
        ),
        "corpus-of-one-token": Batch(
            [Row([], [8, *[7] * run]) for run in range(40)], max_n=32, corpus=[[7] * 70_000]
        ),
    }


def padded_batches() -> dict[str, Batch]:
    """For FastDeploy's ops alone."""
    drafting = Row([1, 2, 3], [9, 1], drafts=4)
    rows = [
        *(drafting, Row([5], [6, 7]), replace(drafting, own=3), replace(drafting, steps_left=2)),
        *(replace(drafting, state="prefill"), replace(drafting, state="idle")),
    ]
    return {
        "pad-to-max": Batch(rows, pad_to_max=True),
        "pad-to-max-past-the-budget": Batch(rows * 200, 1500, pad_to_max=True),
    }


def edge_cases() -> dict[str, Trial]:
    batches, with_options, padded = edge_batches(), option_batches(), padded_batches()
    return {
        f"{form}/{name}": _trial(replace(batch, **fields))
        for form, fields in _FORMS.items()
        for name, batch in (batches | (padded if form in OPS else with_options)).items()
        if form in OPS or batch.threshold == PLENTY
    }


def random_case(rng: np.random.Generator) -> Trial:
    batch, width = ((4, 30), (40, 600), (3, 100_000), (300, 20))[rng.integers(4)]
    token_ids = range(rng.choice([2, 5, 50]))
    rows = [
        random_row(rng, token_ids, width, min(width, 300))
        for _ in range(rng.integers(1, batch + 1))
    ]
    drawn = Batch(
        rows,
        threshold=int(rng.integers(len(rows), 6 * len(rows))) if rng.random() < 0.6 else PLENTY,
        max_n=int(rng.choice([1, 2, 3, 5, 9])),
        min_n=int(rng.integers(1, 3)),
        k=int(rng.integers(1, 9)),
        **list(_FORMS.values())[rng.integers(len(_FORMS))],
    )
    if drawn.op == "prompt_lookup" and rng.random() < 0.5:
        drawn = _with_random_options(drawn, token_ids, rng)
    elif drawn.op in OPS and rng.random() < 0.1:  # seldom, since most plug-ins lack it
        drawn = replace(drawn, pad_to_max=True)
    return _trial(drawn)


def _with_random_options(batch: Batch, token_ids: range, rng: np.random.Generator) -> Batch:
    limits = {
        "stop_tokens": (int(rng.choice(token_ids)),),
        "vocab_size": len(token_ids) - 1,
        "match_factor": float(rng.choice([0.5, 1, 2])),
    }
    longest = rng.choice([20, 3000, 60_000])
    lengths = rng.integers(1, longest, rng.integers(6))
    return replace(
        batch,
        pooled=rng.random() < 0.5,
        corpus=[rng.integers(len(token_ids), size=length) for length in lengths],
        limits={name: value for name, value in limits.items() if rng.random() < 0.4},
        row_pads=rng.random() < 0.3,
        other_draft_dtype=rng.random() < 0.3,
    )
