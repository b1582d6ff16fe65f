"""A prepared call: everything is bound, and calling it does the work."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch

Launch = Callable[[], object]


def current_stream(device_index: int) -> int:
    # The public torch.cuda.current_stream() builds an object, which costs microseconds.
    return torch._C._cuda_getCurrentRawStream(device_index)


def raise_for(error: bytes | None) -> None:
    """Raises what a C entry point returned."""
    if error:
        raise RuntimeError(error.decode())


class NativeLaunch:
    """A C entry point bound to its arguments. The wall timer calls it with no Python between.

    `keep` holds whatever `arguments` points to. `scratch` is device memory that the caller never
    sees, and so cannot guard against reuse while another stream is working in it.
    """

    def __init__(
        self,
        entry: Any,
        arguments: ctypes.Structure | None,
        device: torch.device,
        *,
        keep: object = None,
        scratch: torch.Tensor | None = None,
    ) -> None:
        self.entry = entry
        self.arguments = arguments
        self.address = None if arguments is None else ctypes.addressof(arguments)
        self._device_index = device.index if device.type == "cuda" else None
        self._keep = keep
        self._scratch = scratch
        self._last_stream = None if scratch is None else current_stream(device.index)

    def __call__(self) -> None:
        index = self._device_index
        if index is None:
            raise_for(self.entry(self.address, None))
        elif index != torch.cuda.current_device():
            with torch.cuda.device(index):
                self()
        else:
            stream = current_stream(index)
            if stream != self._last_stream and self._scratch is not None:
                self._scratch.record_stream(torch.cuda.current_stream())
                self._last_stream = stream
            raise_for(self.entry(self.address, stream))

    def parts(self) -> dict[str, float]:
        """How the last call's time divides, in microseconds, where the entry point reports it."""
        return {}
