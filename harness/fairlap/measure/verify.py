"""Verifies an implementation's outputs. A timer can only get a launch that has been verified."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import torch

from fairlap.errors import Skipped, WrongResult
from fairlap.family import Implementation, Inputs, Tensors, Workload
from fairlap.launch import Allocating, Launch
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

    def changed(self) -> "Originals | None":
        """Other inputs that can overwrite these in place, or None if the workload has none."""
        if not self.workload.changed:
            return None
        other = Originals(self.workload.changed())
        fits = [arena.slots for arena in other.host] == [arena.slots for arena in self.host]
        same_params = repr(other.workload.params) == repr(self.workload.params)
        return other if fits and same_params and other.host[0].first_change(self.host[0]) else None


@dataclass
class Instance:
    """A prepared launch, with its own copy of the outputs."""

    launch: Launch
    outputs: Arena
    on_entry: Arena

    def reset(self) -> None:
        """Restores the outputs to their values on entry. Overwritten guard bytes stay so."""
        for name, tensor in self.outputs.tensors.items():
            tensor.copy_(self.on_entry.tensors[name])
        # The next call may be given the same memory, which must not still hold the answer.
        for name, tensor in self._allocated().items():
            tensor.copy_(self.on_entry.tensors[name])

    def collect(self) -> Arena:
        """The last call's outputs."""
        for name, tensor in self._allocated().items():
            output = self.outputs.tensors[name]
            if tensor.shape != output.shape:
                raise WrongResult(f"{name} is {list(tensor.shape)}, not {list(output.shape)}")
            output.copy_(tensor)
        return self.outputs

    def _allocated(self) -> Tensors:
        return self.launch.results() if isinstance(self.launch, Allocating) else {}


class Subject:
    """One implementation on one workload, with a private copy of the inputs."""

    def __init__(self, implementation: Implementation, originals: Originals) -> None:
        lacking = originals.workload.features.difference(implementation.features)
        if lacking and not implementation.reference:
            raise Skipped(f"its features do not include {', '.join(sorted(lacking))}")
        self._implementation = implementation
        self._use(originals)
        self.idempotent = originals.workload.idempotent
        self.device = self._on_entry.memory.device
        self._inputs = self._original_inputs.copy_to(self.device)
        self._instances: list[Instance] = []

    def new_instance(self, *, blind: bool = False, unprepared: bool = False) -> Instance:
        """Prepares a launch, runs it once, and checks the outputs. That also warms it up.

        If `blind`, the inputs hold zeros during prepare(), which exposes work done there untimed.
        If `unprepared`, the launch is the implementation's public `call`.
        """
        outputs = self._on_entry.copy_to(self.device)
        workload, impl = self._workload, self._implementation
        values = {**self._inputs.tensors, **outputs.tensors, **workload.params}
        inputs = Inputs(values, self.device, workload.valid_bytes, workload.known)
        if blind:
            for tensor in self._inputs.tensors.values():
                tensor.zero_()
        launch = (impl.call if unprepared and impl.call else impl.prepare)(inputs)
        if blind:
            self._inputs.memory.copy_(self._original_inputs.memory)
        if not callable(launch):
            name = "call" if unprepared else "prepare"
            raise TypeError(f"{name}() must return the function to be timed")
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
        self.verify_inputs()

    def verify_inputs(self) -> None:
        if change := self._inputs.first_change(self._original_inputs):
            raise WrongResult(f"wrote {change}")

    def verify_on(self, changed: Originals, launches: Iterable[Launch]) -> None:
        """Overwrites the inputs in place, and verifies again. `launches` rerun every instance."""
        if not self._check:  # a floor, which has no answer to save
            return
        self._use(changed)
        self._inputs.memory.copy_(self._original_inputs.memory)
        for instance in self._instances:
            instance.on_entry = self._on_entry
            instance.reset()
        for launch in launches:
            launch()
        try:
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
        # Outputs with these very bytes are right, so the oracle need not see them again.
        self._verified = None if self._check else self._on_entry

    def _verify_outputs(self, instance: Instance) -> None:
        written = instance.collect()
        if self._verified and written.equals(self._verified):
            return
        outputs = written.copy_to(_HOST)
        if change := outputs.broken_guard():
            raise WrongResult(f"wrote {change}")
        if self._check:
            fault = self._check(outputs.tensors)
            if not isinstance(fault, str | None):
                raise TypeError("a workload's check must return None, or what is wrong as text")
            if fault:
                error = WrongResult(fault)
                error.outputs, error.workload = outputs.tensors, self._workload
                raise error
            self._verified = outputs if self.device == _HOST else written.copy_to(self.device)
        elif change := instance.outputs.first_change(self._on_entry):
            raise WrongResult(f"a reference wrote {change}")
