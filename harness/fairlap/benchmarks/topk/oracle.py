"""Judges a top-k result by sorting, in NumPy. It shares no code with any implementation.

An unsorted result has many right answers, and so do ties. Keys are handled as their bits.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch

_BLOCK_ITEMS = 1 << 18  # rows are judged in blocks that stay in cache
_PIECE_ITEMS = 1 << 22  # a longer row is first cut down to the best of each piece
_POOLED_COLUMNS, _MIN_POOL = 4096, 16  # enough that the edits of a case do not repeat
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

T = TypeVar("T")


def as_integers(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(_BITS[tensor.itemsize])


def bits(tensor: torch.Tensor) -> np.ndarray:
    return as_integers(tensor).numpy()


def _spread(marked: np.ndarray, count: int) -> np.ndarray:
    """For each row, so many of its marked columns, evenly spaced among them."""
    totals = np.count_nonzero(marked, axis=1)[:, None]
    before = totals.cumsum()[:, None] - totals
    places = np.flatnonzero(marked)[before + np.arange(count) * totals // count]
    return np.asarray(places % marked.shape[1])


@dataclass(frozen=True)
class Output:
    """An output's bits, and what they must be wherever nothing is selected."""

    found: np.ndarray
    on_entry: np.ndarray
    pad: np.ndarray | None


class Oracle:
    def __init__(
        self,
        keys: torch.Tensor,
        lengths: np.ndarray,
        k: np.ndarray | int,
        *,
        largest: bool = True,
        sorted: bool = False,
        tie_break: str | None = None,
    ) -> None:
        self._keys, self._is_float = bits(keys), keys.is_floating_point()
        self._largest, self._sorted, self._tie_break = largest, sorted, tie_break
        self._lengths = lengths.clip(0, keys.shape[1])[:, None]
        self._requested = np.broadcast_to(k, lengths.shape).clip(0)[:, None]
        self._valid = np.minimum(self._lengths, self._requested)
        self._most = int(self._valid.max(initial=0))
        blocks = self._in_blocks(self._best_ranks, keys.shape[1])
        self._best = np.concatenate([np.empty((0, self._most), self._keys.dtype), *blocks])

    def fault(self, keys: Output, indices: Output | None = None) -> str | None:
        """What is wrong with a result, if anything is."""
        # Only a tie-break looks at whole rows. Blocks with few items would be all Python.
        width = max(keys.found.shape[1], self._keys.shape[1] if self._tie_break else 0)
        return self.first_fault(lambda rows: self._fault_in(rows, keys, indices), width)

    def first_fault(self, judge: Callable[[slice], str | None], row_items: int) -> str | None:
        """Runs `judge` on every block of rows. It looks at `row_items` items in each row."""
        return next(filter(None, self._in_blocks(judge, row_items)), None)

    def answer(self, slots: int) -> np.ndarray:
        """One right result: each row's indices, best first, with -1 in the tail."""
        indices = np.full((len(self._keys), slots), -1)
        order = self._best_columns(slice(None), zeros_tie=False)
        indices[:, : self._most] = np.where(np.arange(self._most) < self._valid, order, -1)
        return indices

    @property
    def has_a_choice(self) -> bool:
        """Whether some row has a key that must be selected, and one that must not."""
        return len(self._choices[0]) > 0

    def selected_and_not(self, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """The rows that have a choice, and in each a random column of either kind."""
        rows, *pools = self._choices
        return rows, *(
            pool[np.arange(len(rows)), rng.integers(pool.shape[1], size=len(rows))]
            for pool in pools
        )

    @cached_property
    def _choices(self) -> list[np.ndarray]:
        """Those rows, and for each a pool of columns that are better than the k-th, and worse."""
        size = max(_POOLED_COLUMNS // max(len(self._keys), 1), _MIN_POOL)

        def pools(rows: slice) -> list[np.ndarray]:
            ranks, valid = self._ranks(self._keys[rows], self._lengths[rows]), self._valid[rows]
            kth = np.take_along_axis(self._best[rows], (valid - 1).clip(0), 1)
            kinds = ranks < kth, (ranks > kth) & (np.arange(ranks.shape[1]) < self._lengths[rows])
            usable = np.flatnonzero(kinds[0].any(1) & kinds[1].any(1))
            return [rows.start + usable, *(_spread(kind[usable], size) for kind in kinds)]

        blocks = self._in_blocks(pools, self._keys.shape[1]) if self._most else []
        return [np.concatenate(part) for part in zip(*blocks, strict=True)] or [np.zeros(0)]

    def _in_blocks(self, job: Callable[[slice], T], row_items: int) -> list[T]:
        step = _BLOCK_ITEMS // max(row_items, 1) + 1
        starts = range(0, len(self._keys), step)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return list(pool.map(lambda start: job(slice(start, start + step)), starts))

    def _ranks(self, keys: np.ndarray, count: np.ndarray, *, zeros_tie: bool = True) -> np.ndarray:
        """Maps keys to integers, the best key to the smallest. Slots past `count` get the max."""
        ranks, last = keys, np.iinfo(keys.dtype).max
        if self._is_float:
            # From sign and magnitude. CUB's backends disagree on whether -0.0 ties with +0.0.
            magnitude = keys & last
            ranks = np.where(keys < 0, -magnitude if zeros_tie else ~magnitude, magnitude)
        return np.where(np.arange(keys.shape[1]) < count, ~ranks if self._largest else ranks, last)

    def _best_ranks(self, rows: slice) -> np.ndarray:
        keys, lengths = self._keys[rows], self._lengths[rows]
        step = max(_PIECE_ITEMS, 2 * self._most)

        def best_of_piece(start: int) -> np.ndarray:
            return self._smallest(self._ranks(keys[:, start : start + step], lengths - start))

        if keys.shape[1] <= step:
            ranks = best_of_piece(0)
        else:
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                pieces = list(pool.map(best_of_piece, range(0, keys.shape[1], step)))
                while len(pieces) > 1:
                    pairs = (np.hstack(pieces[i : i + 2]) for i in range(0, len(pieces), 2))
                    pieces = list(pool.map(self._smallest, pairs))
            (ranks,) = pieces
        return np.where(np.arange(self._most) < self._valid[rows], ranks, np.iinfo(ranks.dtype).max)

    def _smallest(self, ranks: np.ndarray) -> np.ndarray:
        # Of NumPy's sorts, only the stable one is fast on bytes.
        ordered = np.sort(ranks, kind="stable" if ranks.itemsize == 1 else None)
        return ordered[:, : self._most].copy()

    def _fault_in(self, rows: slice, keys: Output, indices: Output | None) -> str | None:
        for wrong, fault in self._findings(rows, keys, indices):
            if wrong.any():
                row, slot = np.argwhere(wrong)[0]
                return f"row {rows.start + row}: {fault.format(slot=slot)}"
        return None

    def _findings(
        self, rows: slice, keys: Output, indices: Output | None
    ) -> Iterator[tuple[np.ndarray, str]]:
        """For each rule, a mask of where it is broken and a message. Order matters."""
        valid = self._valid[rows]
        for name, output in (("keys_out", keys), ("values_out", indices)):
            if output:
                found, slots = output.found[rows], np.arange(output.found.shape[1])
                untouched = slots >= (valid if output.pad is None else self._requested[rows])
                changed = found != np.broadcast_to(output.on_entry, output.found.shape)[rows]
                yield untouched & changed, f"{name} slot {{slot}} must be untouched"
                if output.pad is not None:
                    is_tail = (slots >= valid) & ~untouched
                    yield is_tail & (found != output.pad), f"{name} slot {{slot}} is not the pad"

        top = keys.found[rows, : self._most]
        ranks, best = self._ranks(top, valid), self._best[rows]
        yield np.sort(ranks) != best, "the selected keys differ from the best at rank {slot}"
        if self._sorted:
            yield ranks != best, "slot {slot} is out of order"
        if not indices:
            return

        index, slots = indices.found[rows, : self._most], np.arange(self._most)
        selected = slots < valid
        outside = (index < 0) | (index >= self._lengths[rows])
        yield selected & outside, "the index in slot {slot} is outside the row"
        owners = np.take_along_axis(self._keys[rows], np.where(selected, index, 0), axis=1)
        yield selected & (owners != top), "the index in slot {slot} is another key's"
        ordered = np.sort(np.where(selected, index, ~slots.astype(index.dtype)))
        yield ordered[:, 1:] == ordered[:, :-1], "an index is repeated"
        if self._tie_break:
            either = [self._tie_winners(rows, zeros_tie) for zeros_tie in (True, False)]
            differs = np.all([(ordered != winners).any(axis=1) for winners in either], axis=0)
            yield differs[:, None], f"a tie did not go to the {self._tie_break}"

    def _tie_winners(self, rows: slice, zeros_tie: bool) -> np.ndarray:
        """The one right set of indices, in the form of `ordered`."""
        order, slots = self._best_columns(rows, zeros_tie), np.arange(self._most)
        return np.sort(np.where(slots < self._valid[rows], order, ~slots))

    def _best_columns(self, rows: slice, zeros_tie: bool) -> np.ndarray:
        ranks = self._ranks(self._keys[rows], self._lengths[rows], zeros_tie=zeros_tie)
        columns = np.broadcast_to(np.arange(ranks.shape[1]), ranks.shape)
        preference = -columns if self._tie_break == "larger_index" else columns
        return np.lexsort((preference, ranks, columns >= self._lengths[rows]))[:, : self._most]
