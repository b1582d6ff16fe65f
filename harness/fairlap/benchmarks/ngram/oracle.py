"""The ops in NumPy, written from docs/ngram.md. It shares no code with the kernels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True)
class Hit:
    n: int
    region: Literal["prompt", "history"]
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
    return Answer(drafts, lengths, hits, needed)


@dataclass(frozen=True)
class Drafts:
    drafts: np.ndarray
    counts: np.ndarray
    hits: dict[int, Hit | None]
    needed_tokens: int


def look_up(
    tokens: np.ndarray,
    lengths: np.ndarray,
    *,
    min_n: int,
    max_n: int,
    k: int,
    match: str = "first",
    pad: int = -1,
) -> Drafts:
    drafts, counts = np.full((len(tokens), k), pad, tokens.dtype), np.zeros(len(tokens), np.int32)
    hits: dict[int, Hit | None] = dict.fromkeys(range(len(tokens)))
    needed = 0
    for row, length in enumerate(np.ravel(lengths)):
        history = tokens[row, : max(length, 0)]
        sizes, read = range(min(max_n, len(history) - 1), min_n - 1, -1), len(history)
        for n in sizes:
            if len(starts := _occurrences(history, history[-n:])):
                start = int(starts[0 if match == "first" else -1])
                following = history[start + n :][:k]
                drafts[row, : len(following)], counts[row] = following, len(following)
                hits[row] = Hit(n, "prompt", start)
                if n == sizes[0]:
                    read = start + n if match == "first" else len(history) - start
                break
        needed += read if sizes and k else 0
    return Drafts(drafts, counts, hits, needed)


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
