"""Validates the arguments of the top-k ops."""

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
import torch

from fairlap.common.arguments import (
    Tensor,
    as_int,
    as_pair,
    as_tensor,
    common_device,
    refuse_overlap,
)
from fairlap.errors import unknown
from fairlap.topk.padding import OutputPadding, as_pad

MAX_WIDTH = 2**21  # CUB's limit on a segment
MAX_LONE_WIDTH = 2**28  # of a batch of one row, which cub::DeviceTopK can take
INT32_MAX = 2**31 - 1
MAX_PAGE_SIZE = 2**30
# In the order of KeyType in kernels/topk/problem.h.
DTYPES = (
    torch.float32,
    torch.float16,
    torch.bfloat16,
    torch.int32,
    torch.int64,
    torch.int8,
    torch.int16,
    torch.float64,
)
FLOATS = DTYPES[:3]  # those of `native` and the transforms
ROW_K_NEEDS_OUT = "k must be an int, or a tensor with an out to give the output's width"

TieBreak = Literal["smaller_index", "larger_index"]


@dataclass(frozen=True, kw_only=True)
class Transform:
    """The extra arguments of a sparse-attention transform. Such a call outputs only values."""

    starts: torch.Tensor | None
    offsets: torch.Tensor | None
    value_rows: torch.Tensor | None  # each row's row in the page table, which is `Call.values`
    value_starts: torch.Tensor | None = None  # each window's first entry there. Default: `starts`
    page_size: int = 1
    indices_out: torch.Tensor | None = None


@dataclass(frozen=True, kw_only=True)
class Call:
    keys: torch.Tensor
    values: torch.Tensor | None  # None if the call outputs column indices, or only keys
    lengths: torch.Tensor | None
    k: int  # with `row_k`, the upper bound on each row's k
    row_k: torch.Tensor | None
    largest: bool
    sorted: bool
    tie_break: TieBreak | None
    outputs: tuple[torch.Tensor, ...]  # the keys, then any values
    pads: tuple[torch.Tensor, ...]  # one per output, or empty for no padding
    transform: Transform | None = None
    # The bit patterns of NaN that have the sign set, if they rank highest as in torch. Otherwise 0.
    negative_nans: int = 0
    deterministic: bool = False  # whether the slots are fixed too. If so, there is a tie-break
    static_bounds: bool = False  # CUB is compiled for this very width and k, as in its benchmarks

    def made_deterministic(self) -> "Call":
        return replace(self, deterministic=True, tie_break=self.tie_break or "smaller_index")

    @property
    def has_int64(self) -> bool:
        """Whether any per-row tensor is int64."""
        per_row = [self.lengths, self.row_k]
        if extra := self.transform:
            per_row += extra.starts, extra.offsets, extra.value_rows, extra.value_starts
        return any(one is not None and one.dtype == torch.int64 for one in per_row)


def describe(
    keys: Tensor,
    k: int | Tensor,
    lengths: Tensor | None,
    values: Tensor | None,
    largest: bool,
    sorted: bool,
    tie_break: TieBreak | None,
    padding: OutputPadding | None,
    out: tuple[Tensor, Tensor] | Tensor | None,
    *,
    keys_only: bool,
    deterministic: bool = False,
) -> Call:
    """The call of `batched_topk`, or with `keys_only` of `batched_topk_keys`."""
    keys = _keys("keys", keys, DTYPES, MAX_LONE_WIDTH)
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
    call = Call(
        keys=keys,
        values=values,
        lengths=inputs.get("lengths"),
        k=slots,
        row_k=inputs.get("k"),
        largest=as_flag("largest", largest),
        sorted=as_flag("sorted", sorted),
        tie_break=None,
        outputs=tuple(outputs),
        pads=pads,
    )
    return with_ties(call, tie_break, deterministic)


def with_ties(call: Call, tie_break: TieBreak | None, deterministic: bool) -> Call:
    if tie_break not in (None, *get_args(TieBreak)):
        raise ValueError(unknown("tie_break", tie_break, (None, *get_args(TieBreak))))
    call = replace(call, tie_break=tie_break)
    return call.made_deterministic() if as_flag("deterministic", deterministic) else call


def ragged_call(
    input: Tensor,
    offsets: Tensor,
    lengths: Tensor,
    k: int,
    row_starts: Tensor | None,
    out: Tensor | None,
) -> Call:
    keys = _keys("input", input, FLOATS)
    inputs = {"input": keys, "offsets": _column("offsets", offsets, len(keys))}
    return _transform_call(inputs, lengths, k, row_starts, out)


def page_table_call(
    input: Tensor,
    src_page_table: Tensor,
    lengths: Tensor,
    k: int,
    row_to_batch: Tensor | None,
    row_starts: Tensor | None,
    out: Tensor | None,
    *,
    page_size: int = 1,
    page_table_row_starts: Tensor | None = None,
    out_raw_indices: Tensor | None = None,
) -> Call:
    keys = _keys("input", input, FLOATS)
    table = _matrix("src_page_table", src_page_table, (torch.int32,))
    inputs = {"input": keys, "src_page_table": table}
    if row_to_batch is not None:
        inputs["row_to_batch"] = _column("row_to_batch", row_to_batch, len(keys))
    elif len(table) < len(keys):
        raise ValueError(
            f"src_page_table has {len(table)} rows, but input has {len(keys)}; pass row_to_batch"
        )
    page_size = as_int("page_size", page_size, least=1)
    if page_size.bit_count() != 1 or page_size > MAX_PAGE_SIZE:
        raise ValueError(f"page_size must be a power of two up to 2^30, not {page_size:,}")
    if page_table_row_starts is not None:
        name = "page_table_row_starts"
        inputs[name] = _column(name, page_table_row_starts, len(keys))
    elif page_size > 1 and row_starts is not None:
        raise ValueError(
            "with page_size over 1, row_starts needs page_table_row_starts: the first counts "
            "scores, and the second pages"
        )
    return _transform_call(inputs, lengths, k, row_starts, out, page_size, out_raw_indices)


def _transform_call(
    inputs: dict[str, torch.Tensor],
    lengths: Tensor,
    k: int,
    row_starts: Tensor | None,
    out: Tensor | None,
    page_size: int = 1,
    out_raw_indices: Tensor | None = None,
) -> Call:
    """`inputs` are the tensors that are validated so far, by argument name."""
    keys = inputs["input"]
    rows = len(keys)
    inputs["lengths"] = _column("lengths", lengths, rows)
    if row_starts is not None:
        inputs["row_starts"] = _column("row_starts", row_starts, rows)
    given = _given_outputs(out, [torch.int32], rows)
    if out_raw_indices is not None:
        given["out_raw_indices"] = _output("out_raw_indices", out_raw_indices, torch.int32, rows)
    slots = _slots(as_int("k", k, least=0), given)
    device = common_device(inputs | given)
    refuse_overlap(inputs | given, tuple(given))
    if out is None:
        given["out"] = torch.empty((rows, slots), dtype=torch.int32, device=device)
    return Call(
        keys=keys,
        values=inputs.get("src_page_table"),
        lengths=inputs["lengths"],
        k=slots,
        row_k=None,
        largest=True,
        sorted=False,
        tie_break=None,
        outputs=(given["out"],),
        pads=(as_pad("pad", -1, torch.int32),),
        transform=Transform(
            starts=inputs.get("row_starts"),
            offsets=inputs.get("offsets"),
            value_rows=inputs.get("row_to_batch"),
            value_starts=inputs.get("page_table_row_starts"),
            page_size=page_size,
            indices_out=given.get("out_raw_indices"),
        ),
    )


def _keys(
    name: str, value: Any, dtypes: tuple[torch.dtype, ...], lone_width: int = MAX_WIDTH
) -> torch.Tensor:
    keys = _matrix(name, value, dtypes)
    rows, width = keys.shape
    if width > (lone_width if rows == 1 else MAX_WIDTH):
        alone = f", or {lone_width:,} (2^28) in a batch of one" * (lone_width > MAX_WIDTH)
        raise ValueError(
            f"{name} is {width:,} wide; the limit is {MAX_WIDTH:,} (2^21) keys a row{alone}"
        )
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
    tensor = as_tensor(name, value, torch.int32, torch.int64)
    if tensor.shape != (rows,):
        raise ValueError(f"{name} must have shape [{rows}], one a row, not {list(tensor.shape)}")
    return tensor


def as_flag(name: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_)):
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
    named = {"out": out}
    if len(dtypes) == 2:
        named = dict(zip(("out[0]", "out[1]"), as_pair(out, "keys_out, values_out"), strict=True))
    return {
        name: _output(name, value, dtype, rows)
        for (name, value), dtype in zip(named.items(), dtypes, strict=True)
    }


def _output(name: str, value: Any, dtype: torch.dtype, rows: int) -> torch.Tensor:
    tensor = _matrix(name, value, (dtype,), written=True)
    if len(tensor) != rows:
        raise ValueError(f"{name} has {len(tensor)} rows, but the input has {rows}")
    return tensor


def _slots(k: Any, given: dict[str, torch.Tensor]) -> int:
    """How many output slots a row may use. `k` is None if each row has its own."""
    widths = {name: tensor.shape[1] for name, tensor in given.items()}
    if k is not None:
        slots = max(as_int("k", k), 0)
    elif given:
        slots = max(widths.values())
    else:
        raise ValueError(ROW_K_NEEDS_OUT)
    if slots > INT32_MAX:
        raise ValueError(f"k is {slots:,}; the limit is {INT32_MAX:,}")
    for name, width in widths.items():
        if width < slots:
            raise ValueError(
                f"{name} is too small: it has {width:,} slots a row, and needs {slots:,}"
            )
    return slots
