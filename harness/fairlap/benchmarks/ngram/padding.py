"""What batched generation leaves in a trace: pads, and a copy of the prompt.

Both are trivial to draft, so they raise tokens per step far above what an engine would get.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_SHORTEST_PADDING = 3
_SUSPECT_SHARE = 0.01  # of the completions' tokens


class Request(NamedTuple):
    prompt: np.ndarray
    completion: np.ndarray

    @property
    def echoed(self) -> int:
        """The prompt's length if the completion begins with it, and otherwise 0."""
        return len(self.prompt) * np.array_equal(self.completion[: len(self.prompt)], self.prompt)


@dataclass(frozen=True)
class Suspicion:
    finding: str
    flag: str | None = None  # of `fairlap replay`, which mends it


def without_negative_pads(tokens: np.ndarray) -> np.ndarray:
    """No token is negative, so at either end such an id is a pad, such as the -100 of labels."""
    real = np.flatnonzero(tokens >= 0)
    return tokens[real[0] : real[-1] + 1] if len(real) else tokens[:0]


def cleaned(request: Request, eos: Collection[int], drop_prompt: bool) -> Request:
    prompt, completion = request
    # An EOS within the prompt ends an earlier turn, or pads it on the left.
    start = request.echoed
    ends = start + np.flatnonzero(np.isin(completion[start:], list(eos)))
    completion = completion[start * drop_prompt : ends[0] if len(ends) else None]
    left_pads = np.isin(prompt, list(eos)).cumprod().sum()
    return Request(prompt[left_pads:], completion[0 if drop_prompt or not start else left_pads :])


def suspicions(requests: Sequence[Request]) -> Iterator[Suspicion]:
    if (echoes := sum(bool(one.echoed) for one in requests)) > len(requests) / 2:
        yield Suspicion(
            f"{echoes:,} of the {len(requests):,} completions begin with their whole prompt",
            "--drop-prompt",
        )
    completions = [one.completion[one.echoed :] for one in requests]
    total, pads = sum(map(len, completions)), Counter[int]()
    for tokens in filter(len, completions):
        if (run := int((tokens[::-1] == tokens[-1]).cumprod().sum())) >= _SHORTEST_PADDING:
            pads[int(tokens[-1])] += run
    for token, number in pads.most_common(1):
        if number > _SUSPECT_SHARE * total:
            yield Suspicion(
                f"completions end in runs of id {token}, which look like padding and are "
                f"{number / total:.0%} of their tokens",
                f"--eos {token}",
            )
    if masked := sum(int((tokens < 0).sum()) for tokens in completions):
        yield Suspicion(f"{masked:,} ids inside completions are negative, as masked labels are")
