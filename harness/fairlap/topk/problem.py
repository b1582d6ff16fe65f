"""A validated call, laid out as kernels/topk/problem.h declares it."""

import ctypes
from typing import get_args

import torch

from fairlap.topk.call import DTYPES, Call, TieBreak


class Rows(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("stride", ctypes.c_int64),
        ("item_bytes", ctypes.c_int32),
    )


class Counts(ctypes.Structure):
    _fields_ = (("per_row", ctypes.c_void_p), ("stride", ctypes.c_int64), ("limit", ctypes.c_int32))


class Problem(ctypes.Structure):
    _fields_ = (
        *((name, Rows) for name in ("keys", "keys_out", "values", "values_out")),
        ("lengths", Counts),
        ("k", Counts),
        ("key_pad", ctypes.c_uint64),
        ("value_pad", ctypes.c_uint64),
        ("scratch", ctypes.c_void_p),
        ("scratch_bytes", ctypes.c_size_t),
        ("rows", ctypes.c_int32),
        ("key_type", ctypes.c_int32),
        ("tie_break", ctypes.c_int32),
        *((name, ctypes.c_bool) for name in ("largest", "sorted", "padded")),
    )


def lay_out(call: Call) -> Problem:
    rows, width = call.keys.shape
    return Problem(
        keys=_rows(call.keys),
        values=_rows(call.values),
        **dict(zip(("keys_out", "values_out"), map(_rows, call.outputs), strict=False)),
        **dict(zip(("key_pad", "value_pad"), map(_bits, call.pads), strict=False)),
        lengths=_counts(call.lengths, width),
        k=_counts(call.row_k, call.k),
        rows=rows,
        key_type=DTYPES.index(call.keys.dtype),
        tie_break=(None, *get_args(TieBreak)).index(call.tie_break),
        largest=call.largest,
        sorted=call.sorted,
        padded=bool(call.pads),
    )


def _rows(tensor: torch.Tensor | None) -> Rows:
    return Rows() if tensor is None else Rows(tensor.data_ptr(), tensor.stride(0), tensor.itemsize)


def _counts(per_row: torch.Tensor | None, limit: int) -> Counts:
    if per_row is None:
        return Counts(limit=limit)
    return Counts(per_row.data_ptr(), per_row.stride(0), limit)


def _bits(pad: torch.Tensor) -> int:
    return int.from_bytes(pad.reshape(1).view(torch.uint8).numpy().tobytes(), "little")
