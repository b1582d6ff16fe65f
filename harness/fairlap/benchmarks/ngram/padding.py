"""What batched generation leaves in a trace: pads, and one part copied into the other.

Both are trivial to draft, so they raise tokens per step far above what an engine would get.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

_SHORTEST_RIGHT_PADDING = 3
_SHORTEST_LEFT_PADDING = 16  # longer than the indentation that code can begin with
_SHORTEST_LOOSE_ECHO = 3
SUSPECT_SHARE = 0.01  # of the completions' tokens


class Request(NamedTuple):
    prompt: np.ndarray
    completion: np.ndarray

    @property
    def echoed(self) -> int:
        """How many of the completion's first tokens repeat the prompt.

        Either part may have left pads or a BOS token that the other lacks.
        """
        for skipped, start in product(_starts(self.prompt), _starts(self.completion)):
            text = self.prompt[skipped:]
            end, least = start + len(text), _SHORTEST_LOOSE_ECHO if skipped or start else 1
            if len(text) >= least and np.array_equal(self.completion[start:end], text):
                return end
        return 0

    @property
    def leaked(self) -> int:
        """The completion's length if the prompt ends with it, as in training data. Otherwise 0."""
        size = len(self.completion)
        return size * (
            len(self.prompt) > size and np.array_equal(self.prompt[-size:], self.completion)
        )


def _first_run(tokens: np.ndarray) -> int:
    """How many times the first token stands in a row."""
    return int((tokens == tokens[:1]).cumprod().sum())


def _starts(tokens: np.ndarray) -> tuple[int, int, int]:
    """Where the text may begin: at once, after pads or a BOS token, or after both."""
    pads = _first_run(tokens)
    return 0, pads, pads + 1


@dataclass(frozen=True)
class Suspicion:
    finding: str
    flag: str | None = None  # of `fairlap replay`, which mends it


def without_negative_pads(tokens: np.ndarray) -> np.ndarray:
    """No token is negative, so at either end such an id is a pad, such as the -100 of labels."""
    real = np.flatnonzero(tokens >= 0)
    return tokens[real[0] : real[-1] + 1] if len(real) else tokens[:0]


def cleaned(
    request: Request, eos: Collection[int], *, drop_prompt: bool, drop_completion: bool
) -> Request:
    # Only pads go from the prompt: an EOS within it ends an earlier turn.
    prompt, completion = (part[np.isin(part, list(eos)).cumprod().sum() :] for part in request)
    start = Request(prompt, completion).echoed
    ends = start + np.flatnonzero(np.isin(completion[start:], list(eos)))
    end = ends[0] if len(ends) else len(completion)
    if drop_completion:
        prompt = prompt[: len(prompt) - Request(prompt, completion).leaked]
    return Request(prompt, completion[start * drop_prompt : end])


def suspicions(requests: Sequence[Request]) -> Iterator[Suspicion]:
    echoes = [one.echoed for one in requests]
    completions = [one.completion[echo:] for one, echo in zip(requests, echoes, strict=True)]
    total, pads = sum(map(len, completions)), Counter[int]()
    for copied, finding, flag in [
        (echoes, "completions begin with their prompt", "--drop-prompt"),
        (
            [one.leaked for one in requests],
            "prompts end with their completion",
            "--drop-completion",
        ),
    ]:
        if sum(copied) > SUSPECT_SHARE * total:
            yield Suspicion(f"{np.count_nonzero(copied):,} of the {len(copied):,} {finding}", flag)
    for tokens in completions:
        if (left := _first_run(tokens)) >= _SHORTEST_LEFT_PADDING:
            pads[int(tokens[0])] += left
            tokens = tokens[left:]
        if (right := _first_run(tokens[::-1])) >= _SHORTEST_RIGHT_PADDING:
            pads[int(tokens[-1])] += right
    for token, number in pads.most_common(1):
        if number > SUSPECT_SHARE * total:
            yield Suspicion(
                f"completions begin or end with runs of id {token}, which look like padding and "
                f"are {number / total:.0%} of their tokens",
                f"--eos {token}",
            )
    if masked := sum(int((tokens < 0).sum()) for tokens in completions):
        yield Suspicion(f"{masked:,} ids inside completions are negative, as masked labels are")
