"""An op's arguments, validated."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import torch

from fairlap.common.arguments import as_int, as_tensor, common_device, refuse_overlap
from fairlap.errors import unknown
from fairlap.topk.padding import OutputPadding, as_pad

MAX_WIDTH = 2**21  # CUB's limit on a segment
INT32_MAX = 2**31 - 1
# In the order of KeyType in kernels/topk/problem.h.
DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.int64)
FLOATS = DTYPES[:3]

TieBreak = Literal["smaller_index", "larger_index"]


@dataclass(frozen=True, kw_only=True)
class Transform:
    """What makes a call one of the transforms, whose one output is its values."""

    starts: torch.Tensor | None
    offsets: torch.Tensor | None
    value_rows: torch.Tensor | None  # of the page table, which is the call's `values`


@dataclass(frozen=True, kw_only=True)
class Call:
    keys: torch.Tensor
    values: torch.Tensor | None  # None for column indices, and for keys alone
    lengths: torch.Tensor | None
    k: int  # with `row_k`, the most that it may ask for
    row_k: torch.Tensor | None
    largest: bool
    sorted: bool
    tie_break: TieBreak | None
    outputs: tuple[torch.Tensor, ...]  # the keys, and then any values
    pads: tuple[torch.Tensor, ...]  # one an output, or none
    transform: Transform | None = None


def describe(
    keys: Any,
    k: Any,
    lengths: Any,
    values: Any,
    largest: Any,
    sorted: Any,
    tie_break: Any,
    padding: Any,
    out: Any,
    *,
    keys_only: bool,
) -> Call:
    keys = _keys("keys", keys, DTYPES)
    rows = len(keys)
    inputs = {"keys": keys}
    if values is not None:
        values = inputs["values"] = _matrix("values", values, DTYPES)
        if values.shape != keys.shape:
            raise ValueError(f"values has shape {list(values.shape)}, but keys {list(keys.shape)}")
    if lengths is not None:
        inputs["lengths"] = _column("lengths", lengths, rows)
    if hasattr(k, "__dlpack__"):
        inputs["k"] = _column("k", k, rows)
    if tie_break not in (None, *get_args(TieBreak)):
        raise ValueError(unknown("tie_break", tie_break, (None, *get_args(TieBreak))))

    dtypes = [keys.dtype]
    if not keys_only:
        dtypes.append(torch.int32 if values is None else values.dtype)
    pads = _pads(padding, dtypes)
    given = _given_outputs(out, dtypes, rows)
    slots = _slots(None if "k" in inputs else k, given)
    device = common_device(inputs | given)
    refuse_overlap(inputs | given, tuple(given))
    outputs = list(given.values()) or [
        torch.empty((rows, slots), dtype=dtype, device=device) for dtype in dtypes
    ]
    return Call(
        keys=keys,
        values=values,
        lengths=inputs.get("lengths"),
        k=slots,
        row_k=inputs.get("k"),
        largest=_flag("largest", largest),
        sorted=_flag("sorted", sorted),
        tie_break=tie_break,
        outputs=tuple(outputs),
        pads=pads,
    )


def describe_transform(arguments: Mapping[str, Any]) -> Call:
    """`arguments` are those of either transform, by name."""
    keys = _keys("input", arguments["input"], FLOATS)
    rows, inputs = len(keys), {"input": keys}
    if "src_page_table" in arguments:
        table = _matrix("src_page_table", arguments["src_page_table"], (torch.int32,))
        inputs["src_page_table"] = table
        if arguments.get("row_to_batch") is None and len(table) < rows:
            raise ValueError(
                f"src_page_table has {len(table)} rows, but input has {rows}; pass row_to_batch"
            )
    else:
        inputs["offsets"] = _column("offsets", arguments["offsets"], rows)
    inputs["lengths"] = _column("lengths", arguments["lengths"], rows)
    for name in ("row_starts", "row_to_batch"):
        if arguments.get(name) is not None:
            inputs[name] = _column(name, arguments[name], rows)
    given = _given_outputs(arguments["out"], [torch.int32], rows)
    slots = _slots(as_int("k", arguments["k"], least=0), given)
    device = common_device(inputs | given)
    refuse_overlap(inputs | given, tuple(given))
    return Call(
        keys=keys,
        values=inputs.get("src_page_table"),
        lengths=inputs["lengths"],
        k=slots,
        row_k=None,
        largest=True,
        sorted=False,
        tie_break=None,
        outputs=(*given.values(),)
        or (torch.empty((rows, slots), dtype=torch.int32, device=device),),
        pads=(as_pad("pad", -1, torch.int32),),
        transform=Transform(
            starts=inputs.get("row_starts"),
            offsets=inputs.get("offsets"),
            value_rows=inputs.get("row_to_batch"),
        ),
    )


def _keys(name: str, value: Any, dtypes: tuple[torch.dtype, ...]) -> torch.Tensor:
    keys = _matrix(name, value, dtypes)
    rows, width = keys.shape
    if width > MAX_WIDTH:
        raise ValueError(f"{name} is {width:,} wide; the limit is {MAX_WIDTH:,} (2^21) keys a row")
    if rows > INT32_MAX:
        raise ValueError(f"{name} has {rows:,} rows; the limit is {INT32_MAX:,}")
    return keys


def _matrix(
    name: str, value: Any, dtypes: tuple[torch.dtype, ...], *, written: bool = False
) -> torch.Tensor:
    tensor = as_tensor(name, value, *dtypes, written=written)
    if tensor.dim() != 2:
        raise ValueError(f"{name} must have shape [rows, width], not {list(tensor.shape)}")
    if len(tensor) and tensor.shape[1] > 1 and tensor.stride(1) != 1:
        raise ValueError(f"{name} must have adjacent items in a row; only rows may be strided")
    return tensor


def _column(name: str, value: Any, rows: int) -> torch.Tensor:
    tensor = as_tensor(name, value, torch.int32)
    if tensor.shape != (rows,):
        raise ValueError(f"{name} must have shape [{rows}], one a row, not {list(tensor.shape)}")
    return tensor


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {type(value).__name__}")
    return bool(value)


def _pads(padding: Any, dtypes: list[torch.dtype]) -> tuple[torch.Tensor, ...]:
    if padding is None:
        return ()
    if not isinstance(padding, OutputPadding):
        raise TypeError(f"padding must be an OutputPadding, not {type(padding).__name__}")
    pads = {"padding.key": padding.key}
    if padding.value is not None:
        pads["padding.value"] = padding.value
    if len(pads) != len(dtypes):
        raise ValueError(
            "padding must be OutputPadding(key, value) for batched_topk, and OutputPadding(key) "
            "for batched_topk_keys"
        )
    return tuple(map(as_pad, pads, pads.values(), dtypes))


def _given_outputs(out: Any, dtypes: list[torch.dtype], rows: int) -> dict[str, torch.Tensor]:
    if out is None:
        return {}
    if len(dtypes) == 1:
        named = {"out": out}
    elif isinstance(out, tuple | list) and len(out) == 2:
        named = {"out[0]": out[0], "out[1]": out[1]}
    else:
        raise TypeError("out must be a pair: (keys_out, values_out)")
    for name, dtype in zip(named, dtypes, strict=True):
        named[name] = _matrix(name, named[name], (dtype,), written=True)
        if len(named[name]) != rows:
            raise ValueError(f"{name} has {len(named[name])} rows, but the input has {rows}")
    return named


def _slots(k: Any, given: dict[str, torch.Tensor]) -> int:
    """How many output slots a row may use. `k` is None where each row has its own."""
    widths = {name: tensor.shape[1] for name, tensor in given.items()}
    if k is not None:
        slots = max(as_int("k", k), 0)
    elif given:
        slots = max(widths.values())
    else:
        raise ValueError("k must be an int, or a tensor with an out to give the output's width")
    if slots > INT32_MAX:
        raise ValueError(f"k is {slots:,}; the limit is {INT32_MAX:,}")
    for name, width in widths.items():
        if width < slots:
            raise ValueError(
                f"{name} is too small: it has {width:,} slots a row, and needs {slots:,}"
            )
    return slots
