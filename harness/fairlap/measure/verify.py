"""Verifies an implementation's outputs: before a timer gets its launch, and in every sample."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.autograd.graph import increment_version

from fairlap.errors import Skipped, WrongResult
from fairlap.family import Edit, Implementation, Inputs, Workload
from fairlap.launch import Launch
from fairlap.measure.arena import Arena
from fairlap.measure.instance import Instance
from fairlap.results.records import TimerName

_HOST = torch.device("cpu")
_EDITS_AHEAD = 12  # as many as a burst takes, so that none is made between two of its samples
_DIGESTED_BYTES = 64 << 20  # of outputs at a time


class Originals:
    """Untouched copies of a workload's tensors, on the host and the GPU. No launch sees them."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.host = Arena.pack(workload.inputs), Arena.pack(workload.outputs)

    @cached_property
    def cuda(self) -> tuple[Arena, Arena]:
        inputs, outputs = self.host
        return inputs.copy_to(torch.device("cuda")), outputs.copy_to(torch.device("cuda"))

    def sha256(self) -> str:
        content = [arena.sha256() for arena in self.host], sorted(self.workload.params.items())
        return hashlib.sha256(repr(content).encode()).hexdigest()

    def changed(self) -> "Originals | None":
        return self.replaced_by(self.workload.changed()) if self.workload.changed else None

    def replaced_by(self, workload: Workload) -> "Originals | None":
        """None unless it has other inputs, which can overwrite these in place."""
        other = Originals(workload)
        fits = [arena.slots for arena in other.host] == [arena.slots for arena in self.host]
        same_params = repr(workload.params) == repr(self.workload.params)
        return other if fits and same_params and other.host[0].first_change(self.host[0]) else None


class _Write(NamedTuple):
    """One input's part of an Edit: tensors on a GPU, or else arrays, which disturb caches less."""

    tensor: Any
    places: tuple[Any, ...]
    new: Any
    old: Any


class Subject:
    """One implementation on one workload, with a private copy of the inputs.

    For each sample a timer calls `edit_inputs`, resets the outputs, and calls a `keeper` as soon as
    the clock stops. The kept outputs are verified later, since doing so would disturb the caches.
    """

    def __init__(self, implementation: Implementation, originals: Originals) -> None:
        workload = originals.workload
        lacking = workload.features.difference(implementation.features)
        if lacking and not implementation.reference:
            raise Skipped(f"its features do not include {', '.join(sorted(lacking))}")
        self._implementation = implementation
        self._instances: list[Instance] = []
        self._use(originals)
        self.idempotent = workload.idempotent
        self.device = self._on_entry.memory.device
        self._inputs = self._original_inputs.copy_to(self.device)
        # An edit says what it does to the usual outputs, and not to those of a peer's own form.
        is_editable = self._check and implementation.name not in workload.peer_checks
        self._make_edit = workload.edit if is_editable else None
        self._random = np.random.default_rng()  # unseeded, so that no launch can know what is next
        self._edits: deque[tuple[Edit, list[_Write]]] = deque()
        self._edit: tuple[Edit, list[_Write]] | None = None  # the one that the inputs now have
        self._kept: list[tuple[Arena, Edit | None]] = []

    def new_instance(
        self, timer: TimerName | None = None, *, blind: bool = False, pinned: bool = False
    ) -> Instance:
        """Prepares a launch, runs it once, and checks the outputs. That also warms it up.

        For the `call` timer, the launch is the implementation's public call.
        If `blind`, the inputs hold zeros during prepare(), which exposes work done there untimed.
        If `pinned`, the outputs are in host memory that the GPU can copy from.
        """
        self._undo_edit()
        outputs = self._on_entry.pinned() if pinned else self._on_entry.copy_to(self.device)
        workload, impl = self._workload, self._implementation
        values = {**self._inputs.tensors, **outputs.tensors, **workload.params}
        inputs = Inputs(values, self.device, workload.valid_bytes, workload.known, timer)
        if blind:
            for tensor in self._inputs.tensors.values():
                tensor.zero_()
        launch = (impl.call if timer == "call" and impl.call else impl.prepare)(inputs)
        if blind:
            self._inputs.memory.copy_(self._original_inputs.memory)
        if not callable(launch):
            name = "call" if timer == "call" else "prepare"
            raise TypeError(f"{name}() must return the function to be timed")
        instance = Instance(launch, outputs, self._on_entry)
        self.call(instance)  # its reset discards what prepare() wrote
        self.verify_kept()
        self._instances.append(instance)
        return instance

    def call(self, instance: Instance) -> None:
        """An untimed call, whose outputs are kept."""
        keep = self.keeper(instance.collect)
        instance.reset()
        instance.launch()
        keep()

    def edit_inputs(self) -> None:
        """Gives the next call another right answer than the calls before it had."""
        self._undo_edit()
        increment_version(list(self._inputs.tensors.values()))
        if self._make_edit:
            self._edit = self._edits.popleft() if self._edits else self._new_edit()
            for write in self._edit[1]:
                write.tensor[write.places] = write.new

    def keeper(self, outputs: Callable[[], Arena], device: torch.device | None = None) -> Launch:
        """A function that copies `outputs()`, to be verified. On a GPU it does not wait."""
        memory = torch.empty_like(self._on_entry.memory, device=device)
        kept = Arena(memory, self._on_entry.slots), self._edit[0] if self._edit else None

        def keep() -> None:
            memory.copy_(outputs().memory)
            self._kept.append(kept)

        return keep

    def verify_kept(self) -> None:
        kept, self._kept = self._kept, []
        outputs = [Arena(one.memory.to(self.device), one.slots) for one, _ in kept]
        for arena, (_, edit) in zip(outputs, kept, strict=True):
            if edit:
                edit.restore(arena.tensors)
        step = _DIGESTED_BYTES // len(self._on_entry.memory) + 1
        for start in range(0, len(outputs), step):
            if not self._are_like_the_verified(some := outputs[start : start + step]):
                for arena in some:
                    self._ask_the_oracle(arena)
        while self._edit and len(self._edits) < _EDITS_AHEAD:
            self._edits.append(self._new_edit())

    def verify(self) -> None:
        """Checks the kept outputs, and that no call has changed the inputs."""
        self._undo_edit()
        self.verify_kept()
        if change := self._inputs.first_change(self._original_inputs):
            raise WrongResult(f"wrote {change}")

    def overwrite_inputs(self, other: Originals) -> None:
        """No edits follow."""
        self.verify()
        if other.workload is not self._workload:
            self._use(other)
        self._make_edit = None
        self._inputs.memory.copy_(self._original_inputs.memory)

    def verify_on(self, changed: Originals, calls: Iterable[Launch]) -> None:
        """Verifies again on other inputs. Each of `calls` must keep its outputs."""
        if not self._check:  # a floor, which has no answer to save
            return
        self.overwrite_inputs(changed)
        try:
            for call in calls:
                call()
            self.verify()
        except WrongResult as error:
            error.args = (f"it is stale or wrong once its inputs change in place: {error}",)
            raise

    def _use(self, originals: Originals) -> None:
        impl, workload = self._implementation, originals.workload
        self._workload = workload
        self._check = (
            workload.reference_checks.get(impl.name)
            if impl.reference
            else workload.peer_checks.get(impl.name, workload.check)
        )
        on_gpu = impl.device == "cuda"
        self._original_inputs, self._on_entry = originals.cuda if on_gpu else originals.host
        for instance in self._instances:
            instance.on_entry = self._on_entry
        # The outputs that the oracle accepted last, and their digest.
        self._verified = None if self._check else self._on_entry
        self._verified_digest: Sequence[torch.Tensor] = ()

    def _new_edit(self) -> tuple[Edit, list[_Write]]:
        assert self._make_edit
        edit, writes = self._make_edit(self._random), []
        for name, (places, values) in edit.writes.items():
            places = tuple(axis.to(self.device) for axis in places)
            old = self._original_inputs.tensors[name][places]
            parts = self._inputs.tensors[name], *places, values.to(old), old
            tensor, *index, new, old = map(_array_of, parts) if self.device == _HOST else parts
            writes.append(_Write(tensor, tuple(index), new, old))
        return edit, writes

    def _undo_edit(self) -> None:
        for write in self._edit[1] if self._edit else ():
            write.tensor[write.places] = write.old
        self._edit = None

    def _are_like_the_verified(self, outputs: Sequence[Arena]) -> bool:
        if not self._verified or self.device == _HOST:  # where the oracle is the quicker
            return False
        self._verified_digest = self._verified_digest or self._digest([self._verified])
        pairs = zip(self._digest(outputs), self._verified_digest, strict=True)
        return bool(torch.stack([(found == right).all() for found, right in pairs]).all())

    def _digest(self, outputs: Sequence[Arena]) -> Sequence[torch.Tensor]:
        stack = Arena(torch.stack([one.memory for one in outputs]), self._on_entry.slots)
        if not (self._check and self._workload.digest):
            return [stack.memory.view(torch.int64)]
        return [*self._workload.digest(self._original_inputs.tensors, stack.tensors), *stack.guards]

    def _ask_the_oracle(self, written: Arena) -> None:
        if self._verified and written.equals(self._verified):
            return
        outputs = written.copy_to(_HOST)
        if change := outputs.broken_guard():
            raise WrongResult(f"wrote {change}")
        if not self._check:
            raise WrongResult(f"a reference wrote {written.first_change(self._on_entry)}")
        fault = self._check(outputs.tensors)
        if not isinstance(fault, str | None):
            raise TypeError("a workload's check must return None, or what is wrong as text")
        if fault:
            error = WrongResult(fault)
            error.outputs, error.workload = outputs.tensors, self._workload
            raise error
        self._verified, self._verified_digest = written, ()


def _array_of(tensor: torch.Tensor) -> Any:
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()
