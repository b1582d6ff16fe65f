"""What the ops' arguments have in common, laid out as kernels/ngram/match.h declares it."""

import ctypes
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch

from fairlap.common.arguments import as_int

MAX_ROW_TOKENS = 2**26 - 1
INT32_MAX = 2**31 - 1
TOKEN_DTYPES = torch.int32, torch.int64


class Column(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("stride", ctypes.c_int64))

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Self:
        return cls(tensor.data_ptr(), tensor.stride(0) * tensor.itemsize)


class Matrix(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("stride", ctypes.c_int64), ("width", ctypes.c_int32))

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Self:
        return cls(tensor.data_ptr(), tensor.stride(0) * tensor.itemsize, tensor.shape[1])


@dataclass(frozen=True)
class Call:
    """An op's validated arguments."""

    problem: ctypes.Structure
    tensors: Mapping[str, torch.Tensor]  # what `problem` points into
    device: torch.device
    entry_prefix: str = "fairlap_ngram"  # of the C entry points that take `problem`


def pattern_sizes(**given: Any) -> tuple[int, int]:
    """Validates the smallest and largest n, passed in that order under the op's own names."""
    shortest, longest = (as_int(name, value, least=1) for name, value in given.items())
    if shortest > longest:
        least, most = given
        raise ValueError(f"{least} ({shortest}) is above {most} ({longest})")
    return min(shortest, INT32_MAX), min(longest, INT32_MAX)


def check_shapes(tensors: Mapping[str, torch.Tensor], matrices: Container[str]) -> int:
    """Returns the batch size, which is the first tensor's."""
    first = next(iter(tensors))
    for name, tensor in tensors.items():
        shape = list(tensor.shape)
        if name not in matrices:
            if not shape or shape[1:] not in ([], [1]):
                raise ValueError(f"{name} must have shape [batch] or [batch, 1], not {shape}")
        elif len(shape) != 2:
            raise ValueError(f"{name} must have shape [batch, tokens], not {shape}")
        elif shape[1] > MAX_ROW_TOKENS:
            raise ValueError(f"{name} is {shape[1]:,} tokens wide; the limit is {MAX_ROW_TOKENS:,}")
        elif shape[0] and shape[1] > 1 and tensor.stride(1) != 1:
            raise ValueError(f"{name} must have adjacent tokens in a row; only rows may be strided")
        batch = tensors[first].shape[0]
        if shape[0] != batch:
            raise ValueError(f"{name} has {shape[0]} rows, but {first} has {batch}")
    if batch > INT32_MAX:
        raise ValueError(f"{first} has {batch:,} rows; the limit is {INT32_MAX:,}")
    return batch
