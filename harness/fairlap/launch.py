"""A launch is a prepared call: a function of no arguments that does the op's work."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any, Literal, TypeVar

import torch

from fairlap.common.torch_private import current_stream
from fairlap.errors import FairlapError, WrongResult

if torch.__version__ < "2.10.dev0":
    raise FairlapError(f"fairlap needs torch 2.10 or later, and this is {torch.__version__}.")

DeviceType = Literal["cpu", "cuda"]
Launch = Callable[[], object]
T = TypeVar("T")


@cache
def has_several_gpus() -> bool:
    """Otherwise there is no need to ask which is the current one."""
    return torch.cuda.device_count() > 1


def raise_for(error: bytes | None) -> None:
    """Raises the error message that a C entry point returned, if it returned one."""
    if error:
        raise RuntimeError(error.decode())


class NativeLaunch:
    """A C entry point bound to its arguments. The wall timer calls it directly from C++.

    `keep` keeps alive whatever `arguments` points to. `scratch` is private device memory. The
    launch records each stream that uses it, so that torch does not reuse it too early.
    """

    def __init__(
        self,
        entry: Any,
        arguments: "ctypes.Structure | ctypes.Array[Any] | None",
        device: torch.device,
        *,
        keep: object = None,
        scratch: torch.Tensor | None = None,
    ) -> None:
        self.entry = entry
        self.arguments = arguments
        self.address = None if arguments is None else ctypes.addressof(arguments)
        self.device_index = device.index if device.type == "cuda" else None
        self._may_switch = self.device_index is not None and has_several_gpus()
        self.result: Any = None  # what a call returns
        self._keep = keep
        self.scratch = scratch
        self._last_stream = None if scratch is None else current_stream(device.index)

    def __call__(self) -> Any:
        # Each Python function call would add 5% to the launch cost, so the usual path has none.
        index, stream = self.device_index, None
        if index is not None:
            if self._may_switch and index != torch.cuda.current_device():
                with torch.cuda.device(index):
                    return self()
            stream = current_stream(index)
            if stream != self._last_stream and self.scratch is not None:
                self.scratch.record_stream(torch.cuda.current_stream())
                self._last_stream = stream
        if error := self.entry(self.address, stream):
            raise_for(error)
        return self.result

    def parts(self) -> dict[str, float]:
        """The last call's time in microseconds by phase, if the entry point reports that."""
        return {}


def returning(result: T, launch: Launch) -> Callable[[], T]:
    """The launch, made to return `result`: the tensors that it writes."""
    if isinstance(launch, NativeLaunch):
        launch.result = result  # a wrapper would hide the entry point from the wall timer
        return launch

    def run() -> T:
        launch()
        return result

    return run


class Allocating:
    """A launch that returns new tensors, as `torch.topk` does, in place of writing its outputs.

    The harness copies what `call` returns to the outputs of those names, outside the timed span.
    """

    def __init__(self, call: Callable[[], Any], *outputs: str) -> None:
        self._call, self._outputs = call, outputs
        self.returned: tuple[torch.Tensor, ...] = ()  # by the last call

    def __call__(self) -> None:
        # It is unpacked here, where it is timed, since a generator would do its work only then.
        returned = self._call()
        self.returned = (returned,) if isinstance(returned, torch.Tensor) else tuple(returned)

    def results(self) -> dict[str, torch.Tensor]:
        """The last call's tensors, by output."""
        results = dict(zip(self._outputs, self.returned, strict=False))
        for name, one in results.items():
            if type(one) not in (torch.Tensor, torch.nn.Parameter):  # others may compute when read
                raise WrongResult(f"{name} is a {type(one).__name__}, and not a plain tensor")
        return results
