"""Finds what a trace holds that no model wrote: pads, and one part copied into the other.

Both are trivial to draft, so they raise tokens per step far above what an engine would get.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_SHORTEST_RUN = 3  # of an id that the text lacks
_SHORTEST_LOOP, _LONGEST_PERIOD = 12, 4  # a pad that was text may be several tokens
_SHORTEST_LEFT_PADDING = 16  # longer than the indentation that code can begin with
# A copy's ends may differ by a BOS, an EOS, or a word that was tokenized across the joint.
_SLACK = 3
_TEMPLATE_TOKENS = 8  # at a prompt's end, which its echo may lack
_SHORTEST_COPY = 3  # a completion of two tokens gains nothing from a draft
_SHORTEST_UNANCHORED = 12  # less text may turn up anywhere by chance
SUSPECT_SHARE = 0.01  # of the completions' tokens
_SHARE_OF_UNCHANGED_EDITS = 0.1
_NO_EVIDENCE = math.inf  # it is cut on request, but may well be honest


class Request(NamedTuple):
    prompt: np.ndarray
    completion: np.ndarray


class _Copy(NamedTuple):
    """The completion's first `completion_end` tokens are in the prompt, from `prompt_start`."""

    prompt_start: int
    completion_end: int
    # Such copies spoil a trace if they are over this share of its completions' tokens.
    harmless_share: float = _SHARE_OF_UNCHANGED_EDITS


@dataclass(frozen=True)
class Cuts:
    """The flags of `fairlap replay` that mend a trace."""

    eos: tuple[int, ...] = ()
    drop_padding: bool = False
    drop_prompt: bool = False
    drop_completion: bool = False

    def __str__(self) -> str:
        flags = [f"--{name.replace('_', '-')}" for name, on in vars(self).items() if on is True]
        return " ".join([f"--eos {','.join(map(str, self.eos))}"] * bool(self.eos) + flags)

    def apply(self, request: Request) -> Request:
        if self == Cuts():
            return request
        # Only pads go from the prompt: an EOS within it ends an earlier turn.
        prompt, completion = (part[np.isin(part, self.eos).cumprod().sum() :] for part in request)
        echo = _echo(Request(prompt, completion))
        if self.drop_prompt and not self.drop_completion:
            echo = echo or _overlap(Request(prompt, completion))
        start = echo.completion_end if echo else 0
        echoed, answer = completion[: start * (not self.drop_prompt)], completion[start:]
        answer = answer[: np.isin(answer, self.eos, invert=True).cumprod().sum()]
        completion = np.concatenate([echoed, _unpadded(answer) if self.drop_padding else answer])
        request = Request(prompt, completion)
        if self.drop_completion and (leak := _leak(request) or _overlap(request)):
            return Request(prompt[: leak.prompt_start], completion)
        return request


def without_negative_pads(tokens: np.ndarray) -> np.ndarray:
    """No token is negative, so at either end such an id is a pad, such as the -100 of labels."""
    real = np.flatnonzero(tokens >= 0)
    return tokens[real[0] : real[-1] + 1] if len(real) else tokens[:0]


def artefacts(requests: Sequence[Request], *, may_leak: bool = True) -> tuple[list[str], Cuts]:
    """What would inflate a figure, and the cuts that remove it.

    Without `may_leak`, the prompts are known to end where the completions begin.
    """
    echoes = list(map(_echo, requests))
    answers = [
        one.completion[echo.completion_end if echo else 0 :]
        for one, echo in zip(requests, echoes, strict=True)
    ]
    texts = list(map(_unpadded, answers))
    total, findings = sum(map(len, texts)), []

    eos: list[int] = []
    pads = sum(map(len, answers)) - total
    if is_padded := pads > SUSPECT_SHARE * total:
        findings.append(f"{pads:,} tokens at the ends of completions only repeat, as pads do")
        with_pads = np.concatenate(answers)
        only_in_pads = np.setdiff1d(with_pads, np.concatenate(texts))
        if np.isin(with_pads, only_in_pads).sum() == pads:
            eos = only_in_pads.tolist()

    leaks = [_leak(one) if may_leak else None for one in requests]
    is_leaked = _are_many(leaks, total)
    # A copy that was cut short is of the kind that the whole ones are.
    if is_leaked:
        leaks = _with_overlaps(leaks, requests)
    else:
        echoes = _with_overlaps(echoes, requests)
    is_echoed = _are_many(echoes, total)
    for is_found, copies, what in [
        (is_echoed, echoes, "completions begin with their prompt"),
        (is_leaked, leaks, "prompts hold their completion"),
    ]:
        if is_found:
            findings.append(f"{sum(map(bool, copies)):,} of the {len(requests):,} {what}")
    if masked := sum(int((tokens < 0).sum()) for tokens in answers):
        findings.append(f"{masked:,} ids inside completions are negative, as masked labels are")
    return findings, Cuts(tuple(eos), is_padded and not eos, is_echoed, is_leaked)


def _with_overlaps(copies: list[_Copy | None], requests: Sequence[Request]) -> list[_Copy | None]:
    return [copy or _overlap(one) for one, copy in zip(requests, copies, strict=True)]


def _are_many(copies: Sequence[_Copy | None], total: int) -> bool:
    return sum(one.completion_end / one.harmless_share for one in copies if one) > total


def _echo(request: Request) -> _Copy | None:
    """The whole prompt within its completion, as `generate` returns it."""
    prompt, completion = request
    text = _unpadded(prompt[pads if (pads := _first_run(prompt)) > 1 else 0 :])
    for start in _places_of(text, completion):
        # A chat template may come before it, which the prompt lacks.
        if start <= _first_run(completion) + _SLACK or len(text) >= _SHORTEST_UNANCHORED:
            end = start + len(text)
            is_exact = np.array_equal(completion[max(start, 0) : end], text)
            end += _common_start(prompt[len(prompt) - _padding_at_end(prompt) :], completion[end:])
            if len(completion) - end > _SLACK:
                return _Copy(0, end, SUSPECT_SHARE) if is_exact else _Copy(0, end)
            # With no answer after it, it may be an edit.
            return _Copy(0, end) if is_exact else _Copy(0, end, _NO_EVIDENCE)
    return None


def _leak(request: Request) -> _Copy | None:
    """The whole completion within its prompt, as in training data."""
    text = _unpadded(request.completion)
    start = max(_places_of(text, request.prompt), default=0)
    if start <= 0:
        return None
    is_at_the_end = len(_unpadded(request.prompt)) - start - len(text) <= _SLACK
    if is_at_the_end or len(text) >= _SHORTEST_UNANCHORED:
        return _Copy(start, len(text))
    return _Copy(start, len(text), _NO_EVIDENCE)


def _overlap(request: Request) -> _Copy | None:
    """A completion that begins with a part of its prompt, up to where either was cut short."""
    prompt, completion = request
    end, head = len(prompt) - _padding_at_end(prompt), completion[:_SHORTEST_UNANCHORED]
    for start in _places_of(head, prompt) if len(head) == _SHORTEST_UNANCHORED else ():
        size = _SLACK + _common_start(prompt[start + _SLACK : end], completion[_SLACK:])
        prompt_rest, completion_rest = end - start - size, len(completion) - size
        if prompt_rest <= _TEMPLATE_TOKENS < completion_rest or (start, completion_rest) == (0, 0):
            return _Copy(max(start, 0), size)
    return None


def _places_of(text: np.ndarray, within: np.ndarray) -> Iterator[int]:
    """Each start of all of `text`, give or take a few tokens at its ends."""
    slack = min((len(text) - _SHORTEST_COPY) // 3, _SLACK)
    core, tokens, at = text[slack : len(text) - slack].tobytes(), within.tobytes(), -1
    while slack >= 0 and (at := tokens.find(core, at + 1)) >= 0:
        if at % text.itemsize == 0:
            yield at // text.itemsize - slack


def _unpadded(tokens: np.ndarray) -> np.ndarray:
    tokens = tokens[run if (run := _first_run(tokens)) >= _SHORTEST_LEFT_PADDING else 0 :]
    return tokens[: len(tokens) - _padding_at_end(tokens)]


def _padding_at_end(tokens: np.ndarray) -> int:
    """How many of the last tokens only repeat. An EOS may follow them."""
    backwards = tokens[::-1]
    for last in (0, 1):
        for period in range(1, _LONGEST_PERIOD + 1):
            run = period + _common_start(backwards[last:], backwards[last + period :])
            if run >= _SHORTEST_LOOP:
                return last + run
    run = _first_run(backwards)
    return run if run >= _SHORTEST_RUN and backwards[0] not in backwards[run:] else 0


def _first_run(tokens: np.ndarray) -> int:
    """How many times the first token stands in a row."""
    return _common_start(tokens, tokens[1:]) + bool(len(tokens))


def _common_start(first: np.ndarray, second: np.ndarray) -> int:
    size = min(len(first), len(second))
    return int(np.append(first[:size] != second[:size], True).argmax())
