"""A validated call, laid out as kernels/topk/problem.h declares it."""

import ctypes
from typing import get_args

import torch

from fairlap.topk.call import DTYPES, INT32_MAX, Call, TieBreak


class Rows(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("stride", ctypes.c_int64),
        ("item_bytes", ctypes.c_int32),
    )


class PerRow(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("stride", ctypes.c_int64), ("is_int64", ctypes.c_bool))


class Counts(ctypes.Structure):
    _fields_ = (("per_row", PerRow), ("limit", ctypes.c_int32))


class Transform(ctypes.Structure):
    _fields_ = (
        *((name, PerRow) for name in ("starts", "offsets", "value_rows", "value_starts")),
        ("indices_out", Rows),
        *((name, ctypes.c_int32) for name in ("value_row_count", "value_width", "page_bits")),
    )


class Problem(ctypes.Structure):
    _fields_ = (
        *((name, Rows) for name in ("keys", "keys_out", "values", "values_out")),
        ("lengths", Counts),
        ("k", Counts),
        ("transform", Transform),
        ("key_pad", ctypes.c_uint64),
        ("value_pad", ctypes.c_uint64),
        ("scratch", ctypes.c_void_p),
        ("scratch_bytes", ctypes.c_size_t),
        ("fallbacks", ctypes.c_void_p),
        ("rows", ctypes.c_int32),
        ("key_type", ctypes.c_int32),
        ("tie_break", ctypes.c_int32),
        *((name, ctypes.c_bool) for name in ("largest", "sorted", "padded")),
        ("negative_nans", ctypes.c_uint32),
    )


def lay_out(call: Call) -> Problem:
    rows, width = call.keys.shape
    written = slice(1 if call.transform else 0, None)
    value_shape = (call.keys if call.values is None else call.values).shape
    transform = Transform(
        value_row_count=min(value_shape[0], INT32_MAX), value_width=min(value_shape[1], INT32_MAX)
    )
    if given := call.transform:
        transform.starts, transform.offsets = _per_row(given.starts), _per_row(given.offsets)
        transform.value_rows = _per_row(given.value_rows)
        transform.value_starts = _per_row(
            given.starts if given.value_starts is None else given.value_starts
        )
        transform.indices_out = _rows(given.indices_out)
        transform.page_bits = given.page_size.bit_length() - 1
    return Problem(
        keys=_rows(call.keys),
        values=_rows(call.values),
        **dict(zip(("keys_out", "values_out")[written], map(_rows, call.outputs), strict=False)),
        **dict(zip(("key_pad", "value_pad")[written], map(_bits, call.pads), strict=False)),
        lengths=Counts(_per_row(call.lengths), width),
        k=Counts(_per_row(call.row_k), call.k),
        transform=transform,
        rows=rows,
        key_type=DTYPES.index(call.keys.dtype),
        tie_break=(None, *get_args(TieBreak)).index(call.tie_break),
        largest=call.largest,
        sorted=call.sorted,
        padded=bool(call.pads),
        negative_nans=call.negative_nans,
    )


def _rows(tensor: torch.Tensor | None) -> Rows:
    return Rows() if tensor is None else Rows(tensor.data_ptr(), tensor.stride(0), tensor.itemsize)


def _per_row(tensor: torch.Tensor | None) -> PerRow:
    if tensor is None or not tensor.numel():
        return PerRow()
    words = tensor.itemsize // 4
    return PerRow(tensor.data_ptr(), tensor.stride(0) * words, words > 1)


def _bits(pad: torch.Tensor) -> int:
    return int.from_bytes(pad.reshape(1).view(torch.uint8).numpy().tobytes(), "little")
