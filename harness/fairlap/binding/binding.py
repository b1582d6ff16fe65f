"""Python's side of kernels/common/op.h: it runs one op on real tensors."""

import ctypes
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, Generic, NamedTuple

import numpy as np
import torch
from torch.autograd.graph import increment_version

from fairlap.binding.backend import Binder, Call, Kernel, VariantT
from fairlap.binding.schema import Arguments, parse
from fairlap.binding.tracing import USUAL_KEYS
from fairlap.common import torch_private
from fairlap.jit import Library
from fairlap.launch import NativeLaunch, has_several_gpus, returning

# What kernels/common/torch.h asks for.
_TORCH = SimpleNamespace(
    torch=torch,
    included_keys=torch_private.included_keys,
    may_have_tangents=torch_private.may_have_tangents,
    may_be_recomputed=torch_private.may_be_recomputed,
    empty_on_cpu=torch_private.empty_on_cpu,
    empty_on_gpu=torch_private.empty_on_gpu,
    increment_version=increment_version,
    numpy_integer=np.integer,
    has_several_gpus=has_several_gpus,
    usual_keys=USUAL_KEYS,
)


class Functions(NamedTuple):
    """The first three take the schema's arguments.

    A run returns the results, or NotImplemented if an argument needs converting, the GPU is not
    the current one, or the variant is a new one.
    """

    run: Callable[..., Any]  # also declines a call that torch must see
    run_unseen: Callable[..., Any]
    # The problem, the arguments with the results, the variant's fields, and its key in `entries`.
    describe: Callable[..., tuple[bytes, Arguments, dict[str, Any], bytes]]
    # Takes a CPU kernel and its problem, and then each storage's `data_ptr` and what it gave. It
    # returns NotImplemented, and launches nothing, if one has moved.
    relaunch: Callable[..., Any]


class Binding(Generic[VariantT]):
    """The op `name` of `library`, which takes the parameters of `schema`.

    Those after `impl` are its results, which it allocates if a call leaves them out. `labels` and
    `choices` go by parameter name. `variant` takes the fields that the op sets, and a `device`.
    """

    def __init__(
        self,
        library: Library,
        name: str,
        schema: str,
        *,
        variant: Callable[..., VariantT],
        binder: Callable[[VariantT, str | None], Binder],
        choices: Mapping[str, Collection[str]],
        labels: Mapping[str, str] = {},
        has_gradient: bool = False,
    ) -> None:
        self.library, self.name, self.schema = library, name, schema
        self.parameters = parse(schema, labels, choices)
        self.has_gradient, self.torch_parts = has_gradient, _TORCH
        self.entries: dict[bytes, int | None] = {}  # each variant's C entry point
        self._names = [parameter.name for parameter in self.parameters]
        self.result_count = len(self._names) - self._names.index("impl") - 1
        self._variant, self._binder = variant, binder

    @cached_property
    def functions(self) -> Functions:
        address = getattr(self.library.load(), f"fairlap_{self.name}")
        make = ctypes.cast(address, ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object))
        return Functions(*make(self))

    def convert(self, args: Arguments) -> Arguments:
        return tuple(one.convert(value) for one, value in zip(self.parameters, args, strict=False))

    def results(self, args: Arguments) -> Any:
        return args[-2:] if self.result_count == 2 else args[-1] if self.result_count else None

    def run(self, *args: Any) -> Any:
        """Unseen by torch."""
        if (results := self.functions.run_unseen(*args)) is not NotImplemented:
            return results
        args = self.convert(args)
        with _on_device_of(args[0]):
            if (results := self.functions.run_unseen(*args)) is not NotImplemented:
                return results
        call, key = self.describe(args)
        binder = self._binder(call.variant, call.arguments["impl"])
        binder(call)()
        if isinstance(binder, Kernel):
            self.entries[key] = _address_of(binder.entry)
        pairs = zip(self.parameters, args, strict=False)
        increment_version([value for one, value in pairs if one.is_written and value is not None])
        return self.results((*args, *tuple(call.arguments.values())[len(args) :]))

    def describe(self, args: Arguments) -> tuple[Call[VariantT], bytes]:
        with _on_device_of(args[0]):
            problem, whole, fields, key = self.functions.describe(*args)
        # Detach, so that the memory stays alive even if the caller rebinds a tensor's `data`.
        kept = (one.detach() if isinstance(one, torch.Tensor) else one for one in args)
        arguments = dict(zip(self._names, (*kept, *whole[len(args) :]), strict=True))
        device = args[0].device
        return Call(problem, arguments, self._variant(**fields, device=device), device), key

    def prepare(self, call: Call[VariantT]) -> Callable[[], Any]:
        launch = self._binder(call.variant, call.arguments["impl"])(call)
        args = tuple(call.arguments.values())
        if isinstance(launch, NativeLaunch) and call.device.type == "cpu":
            launch = _HostLaunch(launch, self, args)
        return returning(self.results(args), launch)


class _HostLaunch(NativeLaunch):
    """torch moves a CPU tensor's memory when it is sent to another process."""

    def __init__(self, launch: NativeLaunch, binding: Binding[Any], args: Arguments) -> None:
        vars(self).update(vars(launch))
        storages = {one.untyped_storage() for one in args if isinstance(one, torch.Tensor)}
        pairs = [each for one in storages for each in (one.data_ptr, one.data_ptr())]
        entry = _address_of(launch.entry)
        self._relaunch = partial(binding.functions.relaunch, entry, launch.address, *pairs)
        self._run = partial(binding.run, *args)

    def __call__(self) -> Any:
        return self._run() if self._relaunch() is NotImplemented else self.result


def _address_of(entry: Any) -> int | None:
    return ctypes.cast(entry, ctypes.c_void_p).value


def _on_device_of(tensor: torch.Tensor) -> AbstractContextManager[Any]:
    return torch.cuda.device(tensor.device) if tensor.is_cuda else nullcontext()
