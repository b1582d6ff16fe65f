"""Token rows for each `source`, of a prompt and then the generated tokens, and their corpus."""

from functools import cache
from typing import get_args

import numpy as np

from fairlap.benchmarks.ngram.axes import MARGIN, Axes, Crowd
from fairlap.benchmarks.ngram.oracle import Hit
from fairlap.errors import Skipped

FILLER_IDS = range(10, 500)

_COMMON, _RARE, _OTHER = 7, 8, 9
_DECOY_SPACING = 4000

_VOCABULARY = 50_000
_PHRASES = 20_000
_PHRASE_TOKENS = 8
_PHRASE_SHARE = 0.3
_DOCUMENT_TOKENS = 2048


def planted_hit(axes: Axes, history_len: int) -> Hit | None:
    """Where `hit` plants the pattern. There is always room after it for all the drafts."""
    if axes.hit is None or not axes.hit.startswith(("high", "low")):
        return None
    n, in_prompt = axes.max_ngram_size, axes.hit.endswith("input")
    room = axes.seq_len if in_prompt else history_len - n
    start = MARGIN if axes.hit.startswith("high") else room - MARGIN - axes.drafts - n
    return Hit(n, "prompt" if in_prompt else "history", start)


def planted_rows(axes: Axes, hit: Hit | None, rng: np.random.Generator) -> np.ndarray:
    """Random filler tokens. The pattern's tokens occur only where they are planted."""
    shape = axes.batch, axes.seq_len + axes.generated
    rows = rng.integers(FILLER_IDS.start, FILLER_IDS.stop, shape, np.int16).astype(np.int64)
    n = axes.max_ngram_size
    rows[:, -n:] = pattern = FILLER_IDS.stop + np.arange(n)
    if hit:
        start = hit.start + (axes.seq_len if hit.region == "history" else 0)
        rows[:, start : start + n] = pattern
    return rows


def crowded_rows(axes: Axes) -> np.ndarray:
    """Worst cases for a search that extends each candidate, or (decoys) that filters them."""
    row, n = np.full(axes.seq_len + axes.generated, _COMMON), axes.max_ngram_size
    if axes.hit == "period_two":
        row[::2] = _RARE
    elif axes.hit == "near_miss":
        row[-n] = _RARE
    elif axes.hit == "decoys":
        # Every position matches the pattern except in its second token, and a decoy matches it
        # except in its first. So a filter on the pattern's two ends rejects no position.
        row[1 - n] = _RARE
        decoys = np.arange(1, len(row) - 2 * n, max(_DECOY_SPACING, 2 * n))
        row[decoys - 1], row[decoys] = _OTHER, _RARE
    return np.tile(row, (axes.batch, 1))


def generated_text(axes: Axes, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The rows, and a corpus with the same stock phrases. The rows do not depend on its size."""
    width = axes.seq_len + axes.generated
    text = _zipf_cells(axes.batch * width, rng)
    phrases = _zipf(_VOCABULARY, (_PHRASES, _PHRASE_TOKENS), rng)
    stream = _quoting(phrases, text, rng)[: axes.batch * width].reshape(axes.batch, width)
    # Rotate each row, so that rows end at every position within a phrase.
    rows = np.empty(stream.shape, np.int64)
    for row, shift in enumerate(rng.integers(_PHRASE_TOKENS, size=axes.batch)):
        rows[row] = np.roll(stream[row], shift)
    size = axes.corpus or 0
    return rows, _quoting(phrases, _zipf_cells(size, rng), rng)[:size]


def _zipf_cells(tokens: int, rng: np.random.Generator) -> np.ndarray:
    """Tokens with Zipf frequencies, in cells of a phrase's length."""
    return _zipf(_VOCABULARY, (-(-tokens // _PHRASE_TOKENS), _PHRASE_TOKENS), rng)


def _quoting(phrases: np.ndarray, cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The cells as one text, with some replaced by phrases that have Zipf frequencies too."""
    quoting = np.flatnonzero(rng.random(len(cells), np.float32) < _PHRASE_SHARE)
    cells[quoting] = phrases[_zipf(_PHRASES, quoting.shape, rng)]
    return cells.reshape(-1)


def planted_corpus(axes: Axes, rng: np.random.Generator) -> np.ndarray:
    """Filler, or for a worst case, what the rows repeat."""
    size = axes.corpus or 0
    if axes.hit not in get_args(Crowd):
        return rng.integers(FILLER_IDS.start, FILLER_IDS.stop, size)
    return np.resize([_RARE, _COMMON], size) if axes.hit == "period_two" else np.full(size, _COMMON)


def as_documents(corpus: np.ndarray) -> list[np.ndarray]:
    return [corpus[at : at + _DOCUMENT_TOKENS] for at in range(0, len(corpus), _DOCUMENT_TOKENS)]


def trace_text(
    axes: Axes, traces: list[np.ndarray], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rows are windows at random offsets. A short trace is never tiled: every pattern would match.

    For the same reason, with the `corpus` axis the rows come from the second half alone. The corpus
    is the first half, repeated as often as it takes, which adds no match.
    """
    if not traces:
        raise Skipped("no trace was given; pass --trace FILE", missing="trace")
    trace, width = np.concatenate(traces), axes.seq_len + axes.generated
    for_corpus, for_rows = np.split(trace, [0 if axes.corpus is None else len(trace) // 2])
    if (for_corpus < 0).any():
        raise Skipped("the trace has negative ids, which a corpus cannot hold", missing="trace")
    if len(for_rows) < width:
        part = "half of the trace" if len(for_corpus) else "the trace"
        reason = f"{part} has {len(for_rows):,} tokens, and a row needs {width:,}"
        raise Skipped(reason, missing="trace")
    windows = np.lib.stride_tricks.sliding_window_view(for_rows, width)
    rows = windows[rng.integers(len(windows), size=axes.batch)]
    return rows, np.resize(for_corpus, axes.corpus or 0)


def _zipf(count: int, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    quantiles = _zipf_quantiles(count)
    return quantiles[rng.integers(len(quantiles), size=shape, dtype=np.int32)]


@cache
def _zipf_quantiles(count: int) -> np.ndarray:
    """Ranks in proportion to 1 / rank, as a table that a uniform index samples quickly."""
    cumulative = np.cumsum(1 / np.arange(1, count + 1))
    levels = np.linspace(0, cumulative[-1], 1 << 20, endpoint=False)
    return np.searchsorted(cumulative, levels).astype(np.uint16)
