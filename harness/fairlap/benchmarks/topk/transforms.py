"""The workload of a transform. Its output is turned back into indices for the oracle."""

from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import torch

from fairlap.benchmarks.topk.axes import Axes
from fairlap.benchmarks.topk.oracle import Oracle, Output, bits
from fairlap.benchmarks.topk.rows import other_rows
from fairlap.benchmarks.topk.samples import Translation, digest_of, exchange_keys
from fairlap.family import Tensors, Workload

POISON = -7777  # no index, no pad, and no likely key
_PAD = -1
# A page is its place in the table times an odd number, so that pages are scattered and distinct.
_SCATTER, _PLACES = 0x9E3779B1 % 2**31, 2**31
FEATURES = (
    *("page_size", "out_raw_indices", "int64_lengths", "transform_tie_break"),
    *("row_ends", "next_n", "compress_ratio"),
)
DECODE = "decode"  # in Workload.known: see Axes.decode


def transform_workload(
    axes: Axes,
    keys: torch.Tensor,
    lengths: np.ndarray,
    starts: np.ndarray | None = None,
    *,
    is_timed: bool = False,
) -> Workload:
    rows, width = keys.shape
    windows, firsts = keys, np.zeros(rows, np.int64) if starts is None else starts
    if starts is not None:
        windows = torch.stack(
            [row.roll(-int(start)) for row, start in zip(keys, starts, strict=True)]
        )
    next_n, ratio = axes.next_n or 1, axes.compress_ratio or 1
    # A request takes its last row's length, in tokens, with some that do not fill a score.
    tokens = lengths[next_n - 1 :: next_n] * ratio + np.arange(rows // next_n) % ratio
    seen = tokens[:, None] - np.arange(next_n)[::-1]
    sizes = (seen.ravel() // ratio).clip(0, width - firsts)
    arrays = {"row_ends": firsts + lengths} if axes.row_ends else {"lengths": tokens}
    arrays |= {} if starts is None else {"row_starts": starts}
    page_size = axes.page_size or 1
    pages = _PLACES // page_size
    if axes.transform == "ragged":
        origins = np.arange(1, rows + 1) * width % (_PLACES - width) * (not axes.decode)
        arrays["offsets"] = origins
    else:
        entries, first_entries = width, firsts
        if page_size > 1:
            entries, first_entries = width // page_size + 3, firsts // page_size
            if starts is not None:  # unlike anything that follows from row_starts
                first_entries = arrays["page_table_row_starts"] = first_entries + 1
        # The rows of a causal batch are one request's queries, and share its table.
        batches = np.arange(rows) // next_n
        if not axes.decode:
            batches = arrays["row_to_batch"] = batches[::-1] * (axes.lengths != "causal")
        places = np.arange((batches.max() + 1) * entries, dtype=np.uint32)
        arrays["src_page_table"] = (places * np.uint32(_SCATTER) & (pages - 1)).reshape(-1, entries)
        origins = (batches * entries + first_entries) * page_size
    oracle = Oracle(windows, sizes, axes.k, tie_break=axes.tie_break)

    page_bits, is_paged = page_size.bit_length() - 1, axes.transform == "page_table"

    def scattered(places: Any, factor: int) -> Any:
        if not is_paged:
            return places
        page = ((places >> page_bits) * factor) & (pages - 1)
        return (page << page_bits) | (places & (page_size - 1))

    def check(outputs: Tensors) -> str | None:
        written, scores = {name: one.numpy() for name, one in outputs.items()}, bits(windows)
        top, indices = np.empty((rows, axes.k), scores.dtype), np.empty((rows, axes.k), np.int32)

        def translate_back(block: slice) -> str | None:
            found, size = written["values_out"][block].astype(np.int64), sizes[block, None]
            index = scattered(found, pow(_SCATTER, -1, pages)) - origins[block, None]
            is_outside = (found < 0) | (index < 0) | (index >= size)
            is_selected = np.arange(axes.k) < size
            top[block] = np.take_along_axis(scores[block], index * ~is_outside, 1) * is_selected
            indices[block] = np.where(found == _PAD, _PAD, np.where(is_outside, width, index))
            faults = {"is not from the row's window": is_selected & is_outside}
            if axes.raw_indices:
                faults["has the wrong raw index"] = (
                    written["out_raw_indices"][block] != indices[block]
                )
            for fault, is_wrong in faults.items():
                if is_wrong.any():
                    row, slot = np.argwhere(is_wrong)[0]
                    return f"row {block.start + row}: slot {slot} {fault}"
            return None

        return oracle.first_fault(translate_back, axes.k) or oracle.fault(
            Output(top, np.array(POISON), np.array(0)),
            Output(indices, np.array(POISON), np.array(_PAD)),
        )

    def expected() -> Tensors:
        indices = oracle.answer(axes.k)
        places = np.where(indices < 0, _PAD, scattered(indices + origins[:, None], _SCATTER))
        right = {"values_out": places, "out_raw_indices": indices}
        return {name: torch.from_numpy(right[name]).int() for name in outputs}

    def digest(inputs: Tensors, outputs: Tensors) -> list[torch.Tensor]:
        written = outputs["values_out"]
        first = torch.from_numpy(origins).to(written.device)[:, None]
        indices = scattered(written.long(), pow(_SCATTER, -1, pages)) - first
        cut, has_tie_break = np.stack([firsts, sizes]).astype(np.int64), bool(axes.tie_break)
        parts = digest_of(inputs["keys"], cut, written, indices, has_tie_break=has_tie_break)
        if axes.raw_indices:
            parts.append(outputs["out_raw_indices"] - indices * (written >= 0))
        return parts

    translations: dict[str, Translation] = {
        "values_out": lambda rows, columns: scattered(columns + origins[rows], _SCATTER),
        **({"out_raw_indices": lambda rows, columns: columns} if axes.raw_indices else {}),
    }
    edit = partial(exchange_keys, oracle, keys, firsts, translations)

    def changed() -> Workload:
        other_keys, other_lengths = other_rows(keys, width - firsts)
        return transform_workload(
            axes, other_keys, lengths if axes.decode else other_lengths, starts
        )

    def tensor(array: np.ndarray) -> torch.Tensor:
        is_wide = array.ndim == 1 and axes.lengths_dtype == "int64"
        return torch.from_numpy(array.astype(np.int64 if is_wide else np.int32))

    outputs = ["values_out", "out_raw_indices"][: 2 if axes.raw_indices else 1]
    used = (
        *(page_size > 1, axes.raw_indices, axes.lengths_dtype == "int64", axes.tie_break),
        *(axes.row_ends, next_n > 1, ratio > 1),
    )
    counts = {"page_size": page_size, "next_n": next_n, "compress_ratio": ratio}
    valid_bytes = int(sizes.sum()) * keys.itemsize + lengths.nbytes
    return Workload(
        inputs={"keys": keys} | {name: tensor(array) for name, array in arrays.items()},
        outputs=dict.fromkeys(
            outputs, torch.tensor(POISON, dtype=torch.int32).expand(rows, axes.k)
        ),
        params={"k": axes.k, "transform": axes.transform}
        | {name: count for name, count in counts.items() if count > 1}
        | ({"tie_break": axes.tie_break} if axes.tie_break else {}),
        known=frozenset([DECODE] if axes.decode else []),
        features=frozenset(compress(FEATURES, used)),
        check=check,
        valid_bytes=valid_bytes,
        # A window of at most k scores is selected whole, so its scores need not be read.
        needed_bytes=int(sizes[sizes > axes.k].sum()) * keys.itemsize + lengths.nbytes,
        changed=changed,
        edit=edit if is_timed and oracle.has_a_choice else None,
        digest=digest if keys.numel() else None,
        expected=expected,
    )
