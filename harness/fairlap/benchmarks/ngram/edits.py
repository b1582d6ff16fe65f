"""Gives every timed call of a drafter another answer, by replacing a drafted token in each row."""

from collections.abc import Callable, Mapping
from typing import Any, get_args

import numpy as np
import torch

from fairlap.benchmarks.ngram.axes import Axes, Placement
from fairlap.benchmarks.ngram.oracle import Answer, Drafts
from fairlap.family import Edit, Tensors

_IDS = 1 << 16  # that a new token is drawn from


def draft_edits(
    axes: Axes,
    rows: np.ndarray,
    prompt_lens: np.ndarray,
    arguments: Mapping[str, Any],
    answer: Answer | Drafts,
) -> Callable[[np.random.Generator], Edit] | None:
    """None if no row drafts a token that can be replaced.

    The token is not part of the pattern, and the new one is in no pattern. So every match stays.
    """
    is_hybrid = axes.op == "hybrid_mtp_ngram"
    history_starts = np.full_like(prompt_lens, axes.seq_len) if is_hybrid else prompt_lens
    pattern_starts = (history_starts + axes.generated - axes.max_ngram_size).clip(0)
    if isinstance(answer, Drafts):
        output, first_slot, counts = "drafts", 0, answer.counts
    else:
        output, first_slot = "draft_tokens", arguments["draft_tokens"].shape[1] - axes.drafts
        counts = answer.seq_lens_this_time - first_slot

    found = []
    for item, hit in answer.hits.items():
        if hit and hit.region != "corpus":
            row = arguments["rows"][item] if "rows" in arguments else item
            first = hit.start + hit.n + (history_starts[row] if hit.region == "history" else 0)
            if (count := min(counts[item], pattern_starts[row] - first)) > 0:
                found.append((item, row, first, count))
    patterns = [
        row[at:][: axes.max_ngram_size] for row, at in zip(rows, pattern_starts, strict=True)
    ]
    unusable = np.concatenate([*patterns, np.array(arguments.get("stop_tokens", ()), int)])
    ids = np.setdiff1d(np.arange(min(arguments.get("vocab_size", _IDS), _IDS)), unusable)
    if not found or len(ids) < 2:
        return None
    items, edited, firsts, counts = np.array(found).T
    is_planted = axes.hit in get_args(Placement)
    # The columns of `rows` that each of the op's matrices holds.
    spans = {"input_ids": (0, axes.seq_len), "pre_ids": (axes.seq_len, rows.shape[1])}
    spans |= dict.fromkeys(("tokens", "token_ids_all"), (0, rows.shape[1]))

    def edit(rng: np.random.Generator) -> Edit:
        offsets, choices = rng.integers(counts), rng.integers(len(ids), size=len(items))
        columns = firsts + offsets
        old = rows[edited, columns]
        new = ids[choices - (ids[choices] == old)]
        changed = [(columns, new)]
        if is_planted:  # the newest token occurs only in the match, so both can take another id
            newest = rng.integers(_IDS, 2 * _IDS, size=len(items))
            changed += (firsts - 1, newest), (history_starts[edited] + axes.generated - 1, newest)
        at, values = (np.concatenate(part) for part in zip(*changed, strict=True))
        writes = {}
        for name in spans.keys() & arguments.keys():
            start, stop = spans[name]
            held = (start <= at) & (at < stop)
            places = np.tile(edited, len(changed))[held], at[held] - start
            writes[name] = tuple(map(torch.from_numpy, places)), torch.from_numpy(values[held])

        def restore(written: Tensors) -> None:
            drafts = written[output]
            changes = np.stack([items, first_slot + offsets, old ^ new])
            item, slot, difference = torch.from_numpy(changes).to(drafts.device)
            drafts[item, slot] ^= difference.to(drafts.dtype)

        return Edit(writes, restore)

    return edit
