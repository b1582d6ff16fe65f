"""Takes in another library's tensor through DLPack, without a copy."""

import ctypes
from typing import Any

import torch
from torch.utils import dlpack

# These never change their arrays, and do not say so through DLPack.
_IMMUTABLE_LIBRARIES = ("jax", "jaxlib", "tensorflow")
_VERSIONED = b"dltensor_versioned"
_FLAGS_OFFSET = 24  # in DLManagedTensorVersioned
_READ_ONLY_OR_COPIED = 0b11
_NO_SYNCHRONISATION = -1

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_foreign(value: object) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, torch.Tensor)


def as_tensor(name: str, value: Any, *, written: bool = False) -> torch.Tensor:
    if not hasattr(value, "__dlpack__"):
        raise TypeError(f"{name} must be a tensor with DLPack support, not {type(value).__name__}")
    # torch aborts the process on a negative stride.
    strides = getattr(value, "strides", ())
    if isinstance(strides, tuple) and any(stride < 0 for stride in strides):
        raise ValueError(f"{name} has a negative stride; pass a copy")
    try:
        if written and _is_read_only(value):
            raise ValueError(f"{name} is written in place, but is read-only")
        return _from_dlpack(value)
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"{name} cannot be shared through DLPack: {error}") from None


def _from_dlpack(value: Any) -> torch.Tensor:
    # The exporter would make the capturing stream wait for its own, which ends the capture.
    if _is_on_gpu(value) and torch.cuda.is_current_stream_capturing():
        return dlpack.from_dlpack(value.__dlpack__(stream=_NO_SYNCHRONISATION))
    return dlpack.from_dlpack(value)


def _is_read_only(value: Any) -> bool:
    """torch ignores DLPack's flags, and would write to such an array."""
    if type(value).__module__.partition(".")[0] in _IMMUTABLE_LIBRARIES:
        return True
    stream = _NO_SYNCHRONISATION if _is_on_gpu(value) else None
    try:
        capsule = value.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # an exporter from before DLPack had flags
        return False
    if _name_of(capsule) != _VERSIONED:
        return False
    flags = ctypes.c_uint64.from_address(_pointer_of(capsule, _VERSIONED) + _FLAGS_OFFSET)
    return bool(flags.value & _READ_ONLY_OR_COPIED)


def _is_on_gpu(value: Any) -> bool:
    return bool(value.__dlpack_device__()[0] == dlpack.DLDeviceType.kDLCUDA)
