"""Validation that the public ops share. Every message names the argument."""

from collections.abc import Mapping
from numbers import Integral
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch._subclasses import FakeTensor

from fairlap.common.dlpack import from_dlpack, is_read_only

Tensor = Any  # a torch tensor, or anything with DLPack


class NoMemory(ValueError):
    """A launch was asked for where tensors have only shapes. It is raised after validation."""


def as_tensor(name: str, value: Any, *dtypes: torch.dtype, written: bool = False) -> torch.Tensor:
    """A torch view of any DLPack tensor, never a copy."""
    if not isinstance(value, torch.Tensor):
        value = _from_dlpack(name, value, written)
    if isinstance(value, FakeTensor):
        raise NoMemory(f"{name} is a fake tensor, so no launch can be prepared; call the op itself")
    # Detach, so that we keep the memory alive even if the caller rebinds `value.data`.
    tensor: torch.Tensor = value.detach()
    if tensor.dtype not in dtypes:
        raise TypeError(f"{name} must be {' or '.join(map(str, dtypes))}, not {tensor.dtype}")
    if tensor.device.type not in ("cpu", "cuda", "meta") or tensor.layout != torch.strided:
        raise ValueError(f"{name} must be a dense tensor on the CPU or a CUDA device")
    if tensor.data_ptr() % tensor.itemsize:
        raise ValueError(f"{name} must start at a multiple of {tensor.itemsize} bytes")
    return tensor


def _from_dlpack(name: str, value: Any, written: bool) -> torch.Tensor:
    if not hasattr(value, "__dlpack__"):
        raise TypeError(f"{name} must be a tensor with DLPack support, not {type(value).__name__}")
    # torch aborts the process on a negative stride.
    strides = getattr(value, "strides", ())
    if isinstance(strides, tuple) and any(stride < 0 for stride in strides):
        raise ValueError(f"{name} has a negative stride; pass a copy")
    try:
        if written and is_read_only(value):
            raise ValueError(f"{name} is written in place, but is read-only")
        return from_dlpack(value)
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"{name} cannot be shared through DLPack: {error}") from None


def as_pair(out: Any, names: str) -> tuple[Any, Any]:
    if not isinstance(out, (tuple, list)) or len(out) != 2:
        raise TypeError(f"out must be a pair: ({names})")
    return out[0], out[1]


def refuse_meta(device: torch.device) -> None:
    if device.type == "meta":
        raise NoMemory("to prepare a launch, the tensors must be on the CPU or a CUDA device")


def as_int(name: str, value: Any, *, least: int | None = None) -> int:
    # A scalar tensor is refused, because reading it would synchronise.
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an int, not {type(value).__name__}")
    number = int(value)
    if least is not None and number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return number


def common_device(tensors: Mapping[str, torch.Tensor]) -> torch.device:
    (first_name, first), *others = tensors.items()
    for name, tensor in others:
        if tensor.device != first.device:
            raise ValueError(f"{name} is on {tensor.device}, but {first_name} is on {first.device}")
    return first.device


def refuse_overlap(tensors: Mapping[str, torch.Tensor], written: tuple[str, ...]) -> None:
    """Refuses a written tensor that shares an element with any tensor, itself included."""
    spans = {
        name: (tensor.data_ptr(), tensor.data_ptr() + span_bytes(tensor))
        for name, tensor in tensors.items()
        if tensor.numel() and not tensor.is_meta
    }
    for name in written:
        if name not in spans:
            continue
        output, (start, stop) = tensors[name], spans[name]
        if len(output) > 1 and output.stride(0) < output.numel() // len(output):
            raise ValueError(f"{name} is written in place, but its rows overlap")
        for other, (other_start, other_stop) in spans.items():
            near = other != name and other_start < stop and start < other_stop
            if near and np.shares_memory(_addresses(output), _addresses(tensors[other])):
                raise ValueError(f"{name} is written in place, but overlaps {other}")


def span_bytes(tensor: torch.Tensor) -> int:
    """The bytes from a tensor's first element to its last, including gaps between rows."""
    if tensor.is_contiguous():
        return tensor.nbytes
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.itemsize


def _addresses(tensor: torch.Tensor) -> np.ndarray:
    """A NumPy array over the tensor's addresses, for np.shares_memory. It must never be read."""
    layout = {
        "data": (tensor.data_ptr(), True),
        "shape": tuple(tensor.shape),
        "strides": tuple(step * tensor.itemsize for step in tensor.stride()),
        "typestr": f"|V{tensor.itemsize}",
        "version": 3,
    }
    return np.asarray(SimpleNamespace(__array_interface__=layout))
