"""Verifies an implementation's outputs. A timer can only get a launch that has been verified."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import torch

from fairlap.errors import WrongResult
from fairlap.family import Implementation, Inputs, Workload
from fairlap.launch import Launch
from fairlap.measure.arena import Arena

_HOST = torch.device("cpu")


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


@dataclass(frozen=True)
class Instance:
    """A prepared launch, with its own copy of the outputs."""

    launch: Launch
    outputs: Arena
    on_entry: Arena

    def reset(self) -> None:
        """Restores the outputs to their values on entry. Overwritten guard bytes stay so."""
        for name, tensor in self.outputs.tensors.items():
            tensor.copy_(self.on_entry.tensors[name])


class Subject:
    """One implementation on one workload, with a private copy of the inputs."""

    def __init__(self, implementation: Implementation, originals: Originals) -> None:
        self._implementation = implementation
        self._workload = originals.workload
        self._check = (
            self._workload.reference_checks.get(implementation.name)
            if implementation.reference
            else self._workload.peer_checks.get(implementation.name, self._workload.check)
        )
        self.idempotent = originals.workload.idempotent
        on_gpu = implementation.device == "cuda"
        self._original_inputs, self._on_entry = originals.cuda if on_gpu else originals.host
        self.device = self._on_entry.memory.device
        self._inputs = self._original_inputs.copy_to(self.device)
        self._instances: list[Instance] = []

    def new_instance(self, *, blind: bool = False) -> Instance:
        """Prepares a launch, runs it once, and checks the outputs. That also warms it up.

        If `blind`, the inputs hold zeros during prepare(), which exposes work done there untimed.
        """
        outputs = self._on_entry.copy_to(self.device)
        values = {**self._inputs.tensors, **outputs.tensors, **self._workload.params}
        inputs = Inputs(values, self.device, self._workload.valid_bytes)
        if blind:
            for tensor in self._inputs.tensors.values():
                tensor.zero_()
        launch = self._implementation.prepare(inputs)
        if blind:
            self._inputs.memory.copy_(self._original_inputs.memory)
        if not callable(launch):
            raise TypeError("prepare() must return the function to be timed")
        instance = Instance(launch, outputs, self._on_entry)
        instance.reset()  # what prepare() wrote does not count
        instance.launch()
        self._verify_outputs(instance)
        self._instances.append(instance)
        return instance

    def verify(self) -> None:
        """Checks the outputs of each instance's last call, and that the inputs are unchanged."""
        for instance in self._instances:
            self._verify_outputs(instance)
        if change := self._inputs.first_change(self._original_inputs):
            raise WrongResult(f"wrote {change}")

    def _verify_outputs(self, instance: Instance) -> None:
        outputs = instance.outputs.copy_to(_HOST)
        if change := outputs.broken_guard():
            raise WrongResult(f"wrote {change}")
        if self._check:
            fault = self._check(outputs.tensors)
            if not isinstance(fault, str | None):
                raise TypeError("a workload's check must return None, or what is wrong as text")
            if fault:
                error = WrongResult(fault)
                error.outputs = outputs.tensors
                raise error
        elif change := instance.outputs.first_change(self._on_entry):
            raise WrongResult(f"a reference wrote {change}")
