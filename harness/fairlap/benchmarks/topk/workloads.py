"""Generates the op's arguments from axes and a seed, with the oracle's check."""

import dataclasses
import math
from collections.abc import Iterator
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace

from fairlap.benchmarks.topk.axes import EVERY_FILE, Axes
from fairlap.benchmarks.topk.oracle import Oracle, Output, bits
from fairlap.benchmarks.topk.rows import make_rows, other_rows
from fairlap.benchmarks.topk.samples import digest_of, digest_of_keys, exchange_keys
from fairlap.benchmarks.topk.transforms import POISON, transform_workload
from fairlap.errors import Skipped
from fairlap.family import Case, Data, Inputs, Tensors, Workload
from fairlap.topk.limits import FLOATS, MAX_WIDTH
from fairlap.topk.padding import OutputPadding

_SET_BY_FILE = "pattern=normal", "dtype=float32", f"scores={EVERY_FILE}"
_INDEX_BYTES = 4
_OUTPUT_COPIES = 6  # one per timer, one that a public call allocates, and the last verified
FULL_ROWS = "full_rows"  # in Workload.known: a caller would pass no lengths, and need no padding
STATIC_BOUNDS = "static_bounds"  # there too: a caller would compile for this very width and k
FEATURES = ("keys_only", "long_row", "int8", "int16", "float64")
_LATER_DTYPES = torch.int8, torch.int16, torch.float64
# The references that leave the tails alone.
UNPADDED = ("cub_unpadded", "cub_tuned", "cub_no_property")


def cases_for_files(case: Case, data: Data) -> Iterator[Case]:
    """A case for each file that `scores` names, with that file's shape."""
    axes: Axes = case.axes
    files = data.get("scores", {})
    names = [name for name in files if axes.scores and Path(axes.scores).name in (name, EVERY_FILE)]
    if not names:
        yield case
    for name in names:
        keys = files[name].tensor
        (rows, width), dtype = keys.shape, str(keys.dtype).removeprefix("torch.")
        shaped = replace(axes, scores=name, rows=rows, width=width, dtype=dtype, pattern=None)
        # Drop the axes that the file sets from the name, where they appear with their defaults.
        kept = [part for part in case.name.split(" ") if part not in _SET_BY_FILE]
        yield Case(" ".join([f"scores={name}"] * (axes.scores == EVERY_FILE) + kept), shaped)


def generate(axes: Axes, seed: int, data: Data) -> Workload:
    rows = _keys_and_lengths(axes, np.random.default_rng(seed), data)
    workload = workload_of(axes, *rows, is_timed=True)
    static = [STATIC_BOUNDS] * (axes.bounds == "static")
    return dataclasses.replace(workload, known=workload.known.union(static))


def workload_of(
    axes: Axes, keys: torch.Tensor, lengths: np.ndarray, *, is_timed: bool = False
) -> Workload:
    """Only one that `is_timed` gets its edits, which take a pass over the keys to find."""
    if axes.transform:
        if keys.dtype not in FLOATS:
            raise Skipped("the transforms take floats", missing="scores")
        if axes.start is None:
            return transform_workload(axes, keys, lengths, is_timed=is_timed)
        starts = np.full_like(lengths, min(axes.start, keys.shape[1]))
        lengths = np.minimum(lengths, keys.shape[1] - starts)
        return transform_workload(axes, keys, lengths, starts, is_timed=is_timed)
    padding = OutputPadding(_worst_key(keys.dtype, axes.largest), -1)
    poison = {
        "keys_out": torch.tensor(POISON).to(keys.dtype),
        "values_out": torch.tensor(POISON, dtype=torch.int32),
    }
    pads = {
        "keys_out": torch.tensor(padding.key, dtype=keys.dtype),
        "values_out": torch.tensor(padding.value, dtype=torch.int32),
    }
    if axes.keys_only:
        padding = OutputPadding(padding.key)
        del poison["values_out"], pads["values_out"]
    options = {"largest": axes.largest, "sorted": axes.sorted, "tie_break": axes.tie_break}
    oracle = Oracle(
        keys, lengths, axes.k, largest=axes.largest, sorted=axes.sorted, tie_break=axes.tie_break
    )

    def check(outputs: Tensors, *, padded: bool) -> str | None:
        return oracle.fault(
            *(
                Output(bits(outputs[name]), bits(poison[name]), bits(pad) if padded else None)
                for name, pad in pads.items()
            )
        )

    def expected() -> Tensors:
        indices = torch.from_numpy(oracle.answer(axes.k))
        top = keys.gather(1, indices.clamp(0)).where(indices >= 0, pads["keys_out"])
        return dict(zip(pads, (top, indices.int()), strict=False))

    windows = np.stack([np.zeros(len(keys), int), lengths.clip(0, keys.shape[1])])

    def digest(inputs: Tensors, outputs: Tensors) -> list[torch.Tensor]:
        top, indices = outputs["keys_out"], outputs.get("values_out")
        if indices is None:
            return digest_of_keys(top, windows[1], is_sorted=axes.sorted)
        order = {"is_sorted": axes.sorted, "has_tie_break": bool(axes.tie_break)}
        return digest_of(inputs["keys"], windows, indices, indices, top, **order)

    edit = partial(
        exchange_keys, oracle, keys, windows[0], {"values_out": lambda _, column: column}
    )
    is_full = bool((lengths == keys.shape[1]).all()) and axes.k <= keys.shape[1]

    def changed() -> Workload:
        other_keys, other_lengths = other_rows(keys, keys.shape[1])
        return workload_of(axes, other_keys, lengths if is_full else other_lengths)

    used = axes.keys_only, keys.shape[1] > MAX_WIDTH, *(keys.dtype == one for one in _LATER_DTYPES)
    valid_bytes = int(lengths.clip(0, keys.shape[1]).sum()) * keys.itemsize + lengths.nbytes
    return Workload(
        inputs={"keys": keys, "lengths": torch.from_numpy(lengths)},
        outputs={name: value.expand(len(keys), axes.k) for name, value in poison.items()},
        params={"k": axes.k, "padding": padding, **options},
        check=partial(check, padded=True),
        reference_checks=dict.fromkeys(UNPADDED, partial(check, padded=False)),
        valid_bytes=valid_bytes,
        needed_bytes=valid_bytes,
        changed=changed,
        edit=edit if is_timed and not axes.keys_only and oracle.has_a_choice else None,
        digest=digest if keys.numel() else None,
        expected=expected,
        known=frozenset([FULL_ROWS] * is_full),
        features=frozenset(compress(FEATURES, used)),
    )


def output_names(inputs: Inputs) -> list[str]:
    return [name for name in ("keys_out", "values_out") if name in inputs]


def footprint(axes: Axes) -> int:
    key_bytes: int = getattr(torch, axes.dtype).itemsize
    key_bytes += _INDEX_BYTES * (axes.transform == "page_table") // (axes.page_size or 1)
    outputs = _OUTPUT_COPIES * axes.k * (key_bytes + _INDEX_BYTES)
    return (axes.rows or 0) * ((axes.width or 0) * key_bytes + _INDEX_BYTES + outputs)


def _keys_and_lengths(
    axes: Axes, rng: np.random.Generator, data: Data
) -> tuple[torch.Tensor, np.ndarray]:
    if axes.scores is None and axes.rows and axes.width:
        return make_rows(axes, rng)
    if scores := data.get("scores", {}).get(str(axes.scores)):
        return scores.tensor, scores.lengths
    wanted = "FILE.npz" if axes.scores == EVERY_FILE else axes.scores
    raise Skipped(f"it needs --scores {wanted}", missing="scores")


def _worst_key(dtype: torch.dtype, largest: bool) -> float:
    if dtype.is_floating_point:
        return -math.inf if largest else math.inf
    return torch.iinfo(dtype).min if largest else torch.iinfo(dtype).max
