"""The ops in NumPy, written from docs/ngram.md. It shares no code with the kernels."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True)
class Hit:
    n: int
    region: Literal["prompt", "history", "corpus"]
    start: int


@dataclass(frozen=True)
class Answer:
    draft_tokens: np.ndarray
    seq_lens_this_time: np.ndarray
    hits: dict[int, Hit | None]  # for each row that had budget to search
    needed_tokens: int  # the fewest that any search must read to be sure of its answer


def solve(op: str, arguments: Mapping[str, Any], threshold: int) -> Answer:
    """`arguments` are the op's, as arrays and ints. They are not changed."""
    hybrid = op == "hybrid_mtp_ngram"
    drafts = np.array(arguments["draft_tokens"])
    lengths = np.array(arguments["seq_lens_this_time"])
    batch, width = drafts.shape
    if arguments.get("pad_to_max"):
        width = arguments["max_draft_tokens"] + 1

    def column(name: str) -> list[int]:
        return list(map(int, np.ravel(arguments[name]))) if name in arguments else [0] * batch

    owns, steps = column("seq_lens_this_time"), column("step_idx")
    encoders, decoders = column("seq_lens_encoder"), column("seq_lens_decoder")
    prompt_lens, input_lens = column("prompt_lens"), column("input_ids_len")
    max_dec_lens, draft_nums = column("max_dec_len"), column("draft_token_num")

    budget_left = threshold - sum(e > 0 or d > 0 for e, d in zip(encoders, decoders, strict=True))
    hits: dict[int, Hit | None] = {}
    needed = 0
    for row, own in enumerate(owns):
        if hybrid:
            generated = arguments["pre_ids"][row]
        else:
            prompt, generated = np.split(
                arguments["token_ids_all"][row], [max(prompt_lens[row], 0)]
            )
        if op != "ngram_match":
            prompt = arguments["input_ids"][row][: max(input_lens[row], 0)]
        lag = 0 if op == "ngram_match" else 1
        step = max(min(steps[row], len(generated) - lag), 0)

        if hybrid:
            budget_left -= max(own, 0)
            first, requested = own, arguments["max_draft_tokens"] - own + 1
            if own <= 0:
                continue
        elif encoders[row] > 0:
            budget_left -= max(own, 0)
            continue
        elif decoders[row] == 0:
            lengths[row] = 0
            continue
        else:
            first, requested = 1, draft_nums[row]
            lengths[row] = 1
        cap = min(requested, max_dec_lens[row] - step - 1, width - first)
        if cap <= 0:
            continue
        budget_left += hybrid
        if budget_left <= 1:
            continue

        regions = {"prompt": prompt, "history": generated[:step]}
        longest = min(arguments["max_ngram_size"], step)
        sizes = range(longest, arguments.get("min_ngram_size", 1) - 1, -1)
        hit = hits[row] = _search(prompt, generated[:step], generated[: step + lag], sizes)
        if hit and hit.n == longest:
            needed += hit.start + hit.n + (len(prompt) if hit.region == "history" else 0)
        elif sizes:
            needed += len(prompt) + step
        if hit:
            granted = regions[hit.region][hit.start + hit.n :][: min(cap, budget_left)]
            drafts[row, first : first + len(granted)] = granted
            lengths[row] = first + len(granted)
            budget_left -= len(granted)
    if arguments.get("pad_to_max"):
        for row, length in enumerate(lengths.ravel().tolist()):
            is_decoding = decoders[row] > 0 if hybrid else encoders[row] <= 0 and decoders[row] != 0
            if is_decoding and 0 < length < width:
                drafts[row, length:width], lengths[row] = drafts[row, length - 1], width
    return Answer(drafts, lengths, hits, needed)


@dataclass(frozen=True)
class Drafts:
    drafts: np.ndarray
    counts: np.ndarray
    hits: dict[int, Hit | None]
    needed_tokens: int  # of the rows
    needed_corpus_tokens: int

    @property
    def match_lengths(self) -> np.ndarray:
        return np.array([hit.n if hit else 0 for hit in self.hits.values()], np.int32)


def look_up(
    tokens: np.ndarray,
    lengths: np.ndarray,
    *,
    min_n: int,
    max_n: int,
    k: int,
    match: str = "first",
    pad: int | np.ndarray = -1,
    rows: np.ndarray | None = None,
    max_counts: np.ndarray | None = None,
    stop_tokens: Collection[int] = (),
    vocab_size: int | None = None,
    corpus: Sequence[np.ndarray] = (),
    match_factor: float | None = None,
    draft_dtype: str | None = None,
) -> Drafts:
    """`corpus` is the documents that a Corpus still holds, oldest first."""
    held = np.iinfo(draft_dtype or tokens.dtype)

    def may_be_drafted(token: int) -> bool:
        is_known = vocab_size is None or 0 <= token < vocab_size
        return is_known and token not in stop_tokens and held.min <= token <= held.max

    items = np.arange(len(tokens)) if rows is None else np.ravel(rows)
    lengths = np.ravel(lengths)
    rooms = np.full(len(items), k) if max_counts is None else np.ravel(max_counts).clip(0, k)
    pads = np.reshape(pad, (-1, 1)).astype(np.int64).clip(held.min, held.max)
    drafts, counts = np.full((len(items), k), pads, held.dtype), np.zeros(len(items), np.int32)
    hits: dict[int, Hit | None] = {}
    documents, needed, needs_corpus = _Documents(corpus, match), 0, False
    for item, row in enumerate(items):
        is_in_pool = 0 <= row < len(tokens)
        history = tokens[row, : max(lengths[row], 0)] if is_in_pool else np.zeros(0, int)
        most = int(rooms[item])
        hit, read = _look_back(history, min_n, max_n, match)
        following = history[hit.start + hit.n :] if hit else history[:0]
        needed += read if most else 0

        to_win = hit.n + 1 if hit else min_n
        if len(corpus) and to_win <= min(max_n, len(history)):
            other = documents.longest_match(tuple(history[-max_n:].tolist()))
            needs_corpus |= most > 0 and not (other and other.n == min(max_n, len(history)))
            if other and other.n >= to_win:
                hit, following = other, documents.after(other)
        if hit and match_factor is not None:
            most = math.floor(min(most, match_factor * hit.n))
        draft = list(takewhile(may_be_drafted, following[:most].tolist()))
        drafts[item, : len(draft)], counts[item], hits[item] = draft, len(draft), hit
    return Drafts(drafts, counts, hits, needed, needs_corpus * sum(map(len, corpus)))


def false_draft(
    arguments: Mapping[str, Any], ours: Drafts, drafts: np.ndarray, counts: np.ndarray
) -> str | None:
    """For a drafter with a rule of its own: what is wrong, unless each draft continues a match.

    It must be as long as the best match in the row's own history. `ours` is `look_up`'s answer.
    """
    breaks = [np.append(document, -1) for document in arguments.get("corpus", ())]
    corpus = np.concatenate([np.zeros(0, np.int32), *breaks], dtype=np.int32)
    for item, row in enumerate(arguments["rows"]):
        history, count = arguments["tokens"][row, : arguments["lengths"][row]], counts[item]
        own, _ = _look_back(history, 1, arguments["max_n"], "last")
        if not bool(own) <= count <= arguments["k"] * bool(ours.hits[item]):
            return f"item {item} has a count of {count}"
        if (drafts[item, count:] != arguments["pad"][item]).any():
            return f"item {item} is not padded with its newest token"
        text = np.concatenate([history[-(own.n if own else 1) :], drafts[item, :count]])
        places = np.append(history, -1), corpus
        if count and (text.min() < 0 or not any(len(_occurrences(one, text)) for one in places)):
            return f"the draft of item {item} continues no match in its history or the corpus"
    return None


def _look_back(history: np.ndarray, min_n: int, max_n: int, match: str) -> tuple[Hit | None, int]:
    """Also returns how many tokens any search must read."""
    sizes = range(min(max_n, len(history) - 1), min_n - 1, -1)
    for n in sizes:
        if len(starts := _occurrences(history, history[-n:])):
            start = int(starts[0 if match == "first" else -1])
            until_found = start + n if match == "first" else len(history) - start
            return Hit(n, "prompt", start), until_found if n == sizes[0] else len(history)
    return None, len(history) if sizes else 0


class _Documents:
    """A corpus, laid end to end."""

    def __init__(self, documents: Sequence[np.ndarray], match: str) -> None:
        self._text = np.concatenate([np.zeros(0, np.int32), *documents])
        self._bounds = np.cumsum([0, *map(len, documents)])
        self._begins_document = np.zeros(len(self._text) + 1, bool)
        self._begins_document[self._bounds] = True
        self._preferred = 0 if match == "first" else -1
        # Rows often share their newest token, or their whole pattern.
        self._ends_of = cache(self._find_ends)
        self.longest_match = cache(self._find_longest_match)

    def after(self, hit: Hit) -> np.ndarray:
        end = self._bounds[np.searchsorted(self._bounds, hit.start, "right")]
        return self._text[hit.start + hit.n : end]

    def _find_ends(self, token: int) -> np.ndarray:
        """Where it stands with another token of its document after it."""
        found = np.flatnonzero(self._text == token)
        return found[~self._begins_document[found + 1]]

    def _find_longest_match(self, pattern: tuple[int, ...]) -> Hit | None:
        hit, starts = None, self._ends_of(pattern[-1])
        for n in range(1, len(pattern) + 1):
            if n > 1:
                starts = starts[~self._begins_document[starts]] - 1
                starts = starts[self._text[starts] == pattern[-n]]
            if not len(starts):
                break
            hit = Hit(n, "corpus", int(starts[self._preferred]))
        return hit


def _search(prompt: np.ndarray, history: np.ndarray, known: np.ndarray, sizes: range) -> Hit | None:
    for n in sizes:
        if len(starts := _occurrences(prompt, known[-n:])):
            return Hit(n, "prompt", int(starts[0]))
        if len(starts := _occurrences(history, known[-n:])):
            return Hit(n, "history", int(starts[0]))
    return None


def _occurrences(region: np.ndarray, pattern: np.ndarray) -> np.ndarray:
    """The start of each occurrence of `pattern` that has a token after it."""
    starts = np.flatnonzero(region[: max(len(region) - len(pattern), 0)] == pattern[0])
    for offset in range(1, len(pattern)):
        if not len(starts):
            break
        starts = starts[region[starts + offset] == pattern[offset]]
    return starts
