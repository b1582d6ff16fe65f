"""Tensors laid out in one buffer, with guard bytes before, between and after them."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from fairlap.family import Tensors

GUARD_BYTES = 4096
_GUARD_VALUE = 0xA5
_ALIGNMENT = 512  # that of torch's CUDA allocator


@dataclass(frozen=True)
class _Slot:
    start: int
    stop: int
    dtype: torch.dtype
    shape: torch.Size


@dataclass(frozen=True, eq=False)
class Arena:
    memory: torch.Tensor  # bytes. With two dimensions, it is a stack of arenas
    slots: dict[str, _Slot]

    @classmethod
    def pack(cls, tensors: Tensors) -> "Arena":
        slots, size = {}, GUARD_BYTES
        for name, tensor in tensors.items():
            slots[name] = _Slot(size, size + tensor.nbytes, tensor.dtype, tensor.shape)
            size += -(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT + GUARD_BYTES
        arena = cls(_allocate_host(size).fill_(_GUARD_VALUE), slots)
        for name, tensor in tensors.items():
            arena.tensors[name].copy_(tensor)
        return arena

    @cached_property
    def tensors(self) -> dict[str, torch.Tensor]:
        stack = self.memory.shape[:-1]
        return {
            name: self.memory[..., slot.start : slot.stop].view(slot.dtype).view(stack + slot.shape)
            for name, slot in self.slots.items()
        }

    @property
    def span(self) -> torch.Tensor:
        """The bytes from the start of the first tensor to the end of the last."""
        return self.memory[GUARD_BYTES : max(slot.stop for slot in self.slots.values())]

    @property
    def guards(self) -> list[torch.Tensor]:
        return [self.memory[..., start:stop] for start, stop in self._gaps()]

    def pinned(self) -> "Arena":
        return Arena(self.memory.pin_memory(), self.slots)

    def copy_to(self, device: torch.device) -> "Arena":
        if device.type == "cpu":
            return Arena(_allocate_host(len(self.memory)).copy_(self.memory), self.slots)
        return Arena(self.memory.to(device, copy=True), self.slots)

    def sha256(self) -> str:
        return hashlib.sha256(self.memory.numpy().data).hexdigest()

    def broken_guard(self) -> str | None:
        """Where an out-of-bounds write landed, or None."""
        for start, stop in self._gaps():
            broken = (self.memory[start:stop] != _GUARD_VALUE).nonzero()
            if len(broken):
                return self._place(start + int(broken[0]))
        return None

    def equals(self, other: "Arena") -> bool:
        return torch.equal(self.memory.view(torch.int64), other.memory.view(torch.int64))

    def first_change(self, original: "Arena") -> str | None:
        """Where this arena first differs from the one that it was copied from, or None."""
        if self.equals(original):
            return None
        return self._place(int((self.memory != original.memory).view(torch.uint8).argmax()))

    def _gaps(self) -> list[tuple[int, int]]:
        edges = [0, *(edge for slot in self.slots.values() for edge in (slot.start, slot.stop))]
        return list(zip(edges[::2], [*edges[1::2], self.memory.shape[-1]], strict=True))

    def _place(self, offset: int) -> str:
        name, slot = min(
            self.slots.items(), key=lambda item: max(item[1].start - offset, offset - item[1].stop)
        )
        if offset < slot.start:
            return f"out of bounds, {slot.start - offset} bytes before {name}"
        if offset >= slot.stop:
            return f"out of bounds, {offset - slot.stop} bytes past the end of {name}"
        return f"to {name}, at byte {offset - slot.start}"


def _allocate_host(size: int) -> torch.Tensor:
    # NumPy asks for huge pages and torch does not. They make the CPU baselines faster.
    memory = torch.from_numpy(np.empty(size + _ALIGNMENT, np.uint8))
    skip = -memory.data_ptr() % _ALIGNMENT
    return memory[skip : skip + size]
