"""The workload of a transform. Its output is turned back into indices for the oracle."""

import numpy as np
import torch

from fairlap.benchmarks.topk.axes import Axes
from fairlap.benchmarks.topk.oracle import Oracle, Output, bits
from fairlap.benchmarks.topk.rows import other_rows
from fairlap.family import Tensors, Workload

POISON = -7777  # no index, no pad, and no likely key
_PAD = -1
# A page is its place in the table times an odd number, so that pages are scattered and distinct.
_SCATTER, _PAGES = 0x9E3779B1 % 2**31, 2**31


def transform_workload(
    axes: Axes, keys: torch.Tensor, lengths: np.ndarray, starts: np.ndarray | None = None
) -> Workload:
    rows, width = keys.shape
    arrays = {"lengths": lengths} | ({} if starts is None else {"row_starts": starts})
    windows, firsts = keys, np.zeros(rows, np.int64) if starts is None else starts
    if starts is not None:
        windows = torch.stack(
            [row.roll(-int(start)) for row, start in zip(keys, starts, strict=True)]
        )
    sizes = lengths.clip(0, width - firsts)
    if axes.transform == "ragged":
        origins = arrays["offsets"] = np.arange(1, rows + 1) * width % (_PAGES - width)
    else:
        # The rows of a causal batch are one request's queries, and share its table.
        batches = arrays["row_to_batch"] = np.arange(rows)[::-1] * (axes.lengths != "causal")
        places = np.arange((batches.max() + 1) * width, dtype=np.uint32)
        arrays["src_page_table"] = (places * np.uint32(_SCATTER) % _PAGES).reshape(-1, width)
        origins = batches * width + firsts
    oracle = Oracle(windows, sizes, axes.k)

    def check(outputs: Tensors) -> str | None:
        found = places = outputs["values_out"].numpy().astype(np.int64)
        if axes.transform == "page_table":
            places = found * pow(_SCATTER, -1, _PAGES) % _PAGES
        indices = places - origins[:, None]
        indices[(found < 0) | (indices < 0) | (indices >= width)] = width
        indices[found == _PAD] = _PAD
        is_selected = np.arange(axes.k) < sizes[:, None]
        outside = is_selected & ((indices == _PAD) | (indices >= sizes[:, None]))
        if outside.any():
            return "row {}: slot {} is not from the row's window".format(*np.argwhere(outside)[0])
        top = np.take_along_axis(bits(windows), indices % width, axis=1) * is_selected
        return oracle.fault(
            Output(top, np.array(POISON), np.array(0)),
            Output(indices, np.array(POISON), np.array(_PAD)),
        )

    def expected() -> Tensors:
        indices = oracle.answer(axes.k)
        places = indices + origins[:, None]
        if axes.transform == "page_table":
            places = places * _SCATTER % _PAGES
        return {"values_out": torch.from_numpy(np.where(indices < 0, _PAD, places)).int()}

    def changed() -> Workload:
        return transform_workload(axes, *other_rows(keys, width - firsts), starts)

    valid_bytes = int(sizes.sum()) * keys.itemsize + lengths.nbytes
    return Workload(
        inputs={"keys": keys}
        | {name: torch.from_numpy(v.astype(np.int32)) for name, v in arrays.items()},
        outputs={"values_out": torch.tensor(POISON, dtype=torch.int32).expand(rows, axes.k)},
        params={"k": axes.k, "transform": axes.transform},
        check=check,
        valid_bytes=valid_bytes,
        # A window of at most k scores is selected whole, so its scores need not be read.
        needed_bytes=int(sizes[sizes > axes.k].sum()) * keys.itemsize + lengths.nbytes,
        changed=changed,
        expected=expected,
    )
