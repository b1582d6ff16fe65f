"""The inputs on which `fairlap check` tries a top-k implementation."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any, get_args

import numpy as np
import torch
from msgspec.structs import replace

from fairlap.benchmarks.shrink import cuts
from fairlap.benchmarks.topk.axes import Axes, Pattern, TransformName
from fairlap.benchmarks.topk.rows import make_rows
from fairlap.benchmarks.topk.transforms import transform_workload
from fairlap.benchmarks.topk.workloads import workload_of
from fairlap.family import Trial

# Each width bucket and each option needs its own build of CUB, so the trials use only these.
_NARROW, _WIDE = 1000, 20_001
_WIDTHS = ((1, 256), (257, 1024), (2049, 4096), (16_385, 70_000))
_TRANSFORMS = get_args(TransformName)
_OPTIONS: dict[str, dict[str, Any]] = {
    **{dtype: {"dtype": dtype} for dtype in ("float16", "bfloat16", "int32", "int64")},
    "smallest": {"largest": False},
    "sorted": {"sorted": True},
}
_PAGING: dict[str, dict[str, Any]] = {
    "pages-of-64": {"transform": "page_table", "page_size": 64},
    "raw-indices": {"transform": "page_table", "page_size": 4, "raw_indices": True},
    "ragged-ties": {"transform": "ragged", "pattern": "relu", "tie_break": "larger_index"},
    **{f"{one}-int64": {"transform": one, "lengths_dtype": "int64"} for one in _TRANSFORMS},
    "row-ends": {"transform": "ragged", "row_ends": True},
    "next-n": {"transform": "page_table", "next_n": 4, "compress_ratio": 4},
}


def _trial(
    axes: Axes, keys: torch.Tensor, lengths: np.ndarray, starts: np.ndarray | None = None
) -> Trial:
    """`starts` are for a transform."""
    axes = replace(axes, rows=len(keys), width=keys.shape[1], start=None if starts is None else 0)
    lengths = lengths.astype(np.int32)
    workload = partial(transform_workload, starts=starts) if axes.transform else workload_of
    return Trial(
        partial(workload, axes, keys, lengths), partial(_smaller, axes, keys, lengths, starts), axes
    )


def _smaller(
    axes: Axes, keys: torch.Tensor, lengths: np.ndarray, starts: np.ndarray | None
) -> Iterator[Trial]:
    for cut in cuts(len(keys)):
        kept = np.delete(np.arange(len(keys)), cut)
        if len(kept) % (axes.next_n or 1) == 0:
            yield _trial(axes, keys[kept], lengths[kept], None if starts is None else starts[kept])
    for k in sorted({1, axes.k // 2, axes.k * 7 // 8} - {0, axes.k}):
        yield _trial(replace(axes, k=k), keys, lengths, starts)
    for cut in cuts(keys.shape[1]):
        kept = np.delete(np.arange(keys.shape[1]), cut)
        given = np.zeros_like(lengths) if starts is None else starts
        firsts, ends = np.searchsorted(kept, [given, given + lengths])
        shorter = np.where(lengths < 0, lengths, ends - firsts) + (lengths > keys.shape[1])
        yield _trial(axes, keys[:, kept], shorter, None if starts is None else firsts)


def _windowed(axes: Axes, rng: np.random.Generator) -> Trial:
    keys, lengths = make_rows(axes, rng)
    return _trial(axes, keys, lengths, rng.integers(keys.shape[1] - lengths + 1))


def edge_cases() -> dict[str, Trial]:
    rng = np.random.default_rng(0)

    def drawn(**values: Any) -> Trial:
        axes = Axes(**values)
        return _trial(axes, *make_rows(axes, rng))

    def given(keys: torch.Tensor, k: int, lengths: list[int] | None = None) -> Trial:
        full = [keys.shape[1]] * len(keys)
        return _trial(Axes(rows=1, width=1, k=k), keys, np.array(lengths or full))

    def normal(rows: int, width: int) -> torch.Tensor:
        return torch.from_numpy(rng.standard_normal((rows, width), np.float32))

    trials = {"one-key": given(normal(1, 1), 1), "k-over-width": given(normal(2, 5), 8)}
    for width, k in ((_NARROW, 8), (_WIDE, 2048)):
        around = [0, 1, k - 1, k, k + 1, width - 1, width]
        specials = torch.tensor([math.inf, -math.inf, 0.0, -0.0, 1e-45, -1e-45])
        # The best keys come last, and differ from the rest only in their lowest bit.
        crowd = torch.ones(2, width)
        crowd[:, -k // 2 :] += torch.finfo(torch.float32).eps
        nans = normal(3, width).masked_fill(normal(3, width) > -2, math.nan)
        shaped = {
            "lengths-around-k": given(normal(len(around), width), k, around),
            "lengths-out-of-range": given(normal(2, width), k, [-5, width + 7]),
            "all-equal": drawn(rows=2, width=width, k=k, pattern="equal"),
            "all-minus-infinity": given(torch.full((2, width), -math.inf), k, [k - 1, width]),
            "infinities-and-zeros": given(specials[rng.integers(6, size=(3, width))], k),
            "best-after-a-crowd": given(crowd, k),
            "mostly-nan": given(torch.cat([nans, -nans]), k),
            "ascending": drawn(rows=2, width=width, k=k, pattern="ascending"),
            "descending": given(normal(2, width).sort(descending=True).values, k),
            "periodic": given(normal(3, 32).repeat(1, width // 32), k),
        }
        trials |= {f"{name}-{width}": trial for name, trial in shaped.items()}
    trials["one-bin"] = drawn(rows=33, width=16_385, k=2048, pattern="narrow")
    trials["many-rows"] = drawn(rows=3000, width=100, k=8, lengths="ragged")
    trials["short-and-long"] = drawn(rows=150, width=_WIDE, k=512, lengths="mostly_short")
    for name, options in _OPTIONS.items():
        trials[name] = drawn(rows=9, width=_NARROW, k=50, lengths="ragged", **options)
    for dtype in ("int8", "int16", "float64"):
        trials[dtype] = drawn(rows=9, width=_NARROW, k=50, lengths="ragged", dtype=dtype)
    trials["keys-only"] = drawn(rows=9, width=_NARROW, k=50, lengths="ragged", keys_only=True)
    trials["one-full-row"] = drawn(rows=1, width=_WIDE, k=2048, pattern="relu")
    for tie_break in ("smaller_index", "larger_index"):
        trials[tie_break] = drawn(rows=2, width=_WIDE, k=99, pattern="equal", tie_break=tie_break)
    for transform, width in product(_TRANSFORMS, (_NARROW, _WIDE)):
        shape: dict[str, Any] = {"rows": 20, "width": width, "k": 256, "transform": transform}
        trials[f"{transform}-{width}"] = drawn(**shape, pattern="narrow")
        trials[f"{transform}-windows-{width}"] = _windowed(Axes(**shape, lengths="ragged"), rng)
    for width, (name, options) in product((_NARROW, _WIDE), _PAGING.items()):
        shape = {"rows": 20, "width": width, "k": 256, "lengths": "ragged", **options}
        trials[f"{name}-{width}"] = _windowed(Axes(**shape), rng)
    trials["next-n-decode"] = drawn(
        rows=30, width=_NARROW, k=8, lengths="ragged", transform="page_table", decode=True, next_n=3
    )
    return trials


def random_case(rng: np.random.Generator) -> Trial:
    options: dict[str, Any] = {}
    least, most = _WIDTHS[rng.integers(len(_WIDTHS))]
    k = int(2 ** rng.uniform(0, 11.01))
    if least <= _NARROW <= most and rng.random() < 0.5:
        options = list(_OPTIONS.values())[rng.integers(len(_OPTIONS))]
        k = int(rng.integers(33, 65))
    elif least <= _WIDE <= most and rng.random() < 0.5:
        options = {"transform": _TRANSFORMS[rng.integers(2)]}
    axes = Axes(
        rows=int(rng.integers(1, 20)),
        width=int(rng.integers(least, most + 1)),
        k=k,
        pattern=get_args(Pattern)[rng.integers(len(get_args(Pattern)))],
        lengths="ragged" if rng.random() < 0.5 else None,
        **options,
    )
    return _windowed(axes, rng) if axes.transform else _trial(axes, *make_rows(axes, rng))
