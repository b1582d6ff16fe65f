"""A prepared launch, with its own copy of the outputs."""

from dataclasses import dataclass

from fairlap.errors import WrongResult
from fairlap.family import Tensors
from fairlap.launch import Allocating, Launch
from fairlap.measure.arena import Arena


@dataclass
class Instance:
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
