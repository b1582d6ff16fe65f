"""Token rows for each `source`: a prompt, and then the generated tokens."""

from functools import cache

import numpy as np

from fairlap.benchmarks.ngram.axes import MARGIN, Axes
from fairlap.benchmarks.ngram.oracle import Hit
from fairlap.errors import Skipped

FILLER_IDS = range(10, 500)

_COMMON, _RARE, _OTHER = 7, 8, 9
_DECOY_SPACING = 4000

_VOCABULARY = 50_000
_PHRASES = 20_000
_PHRASE_TOKENS = 8
_PHRASE_SHARE = 0.3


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


def generated_rows(axes: Axes, rng: np.random.Generator) -> np.ndarray:
    """Tokens with Zipf frequencies, among stock phrases that recur with Zipf frequencies too."""
    width = axes.seq_len + axes.generated
    cells = -(-axes.batch * width // _PHRASE_TOKENS)
    text = _zipf(_VOCABULARY, (cells, _PHRASE_TOKENS), rng)
    phrases = _zipf(_VOCABULARY, (_PHRASES, _PHRASE_TOKENS), rng)
    quoting = np.flatnonzero(rng.random(cells, np.float32) < _PHRASE_SHARE)
    text[quoting] = phrases[_zipf(_PHRASES, quoting.shape, rng)]
    # Rotate each row, so that rows end at every position within a phrase.
    stream = text.reshape(-1)[: axes.batch * width].reshape(axes.batch, width)
    rows = np.empty(stream.shape, np.int64)
    for row, shift in enumerate(rng.integers(_PHRASE_TOKENS, size=axes.batch)):
        rows[row] = np.roll(stream[row], shift)
    return rows


def trace_rows(axes: Axes, traces: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Windows at random offsets. A short trace is never tiled: every pattern would match."""
    if not traces:
        raise Skipped("no trace was given; pass --trace FILE", missing="trace")
    trace, width = np.concatenate(traces), axes.seq_len + axes.generated
    if len(trace) < width:
        reason = f"the trace has {len(trace):,} tokens, and a row needs {width:,}"
        raise Skipped(reason, missing="trace")
    windows = np.lib.stride_tricks.sliding_window_view(trace, width)
    return windows[rng.integers(len(windows), size=axes.batch)]


def _zipf(count: int, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    quantiles = _zipf_quantiles(count)
    return quantiles[rng.integers(len(quantiles), size=shape, dtype=np.int32)]


@cache
def _zipf_quantiles(count: int) -> np.ndarray:
    """Ranks in proportion to 1 / rank, as a table that a uniform index samples quickly."""
    cumulative = np.cumsum(1 / np.arange(1, count + 1))
    levels = np.linspace(0, cumulative[-1], 1 << 20, endpoint=False)
    return np.searchsorted(cumulative, levels).astype(np.uint16)
