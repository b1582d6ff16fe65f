"""Remembers validated calls, so that the next call like one of them goes straight to its launch.

Validating in Python costs ten times what `torch.topk` does. A C++ op in torch's dispatcher would
cost about the same as `torch.topk` with two arguments and more with ten, and would need a second
copy of every rule. So the rules stay in Python, and run only twice for each combination of shapes,
strides, dtypes, devices and options. kernels/binding/plain_call.cpp repeats the result.

A plan holds no tensor and no stream, so any thread, stream or graph capture may use it.
"""

import ctypes
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch

from fairlap.common.dlpack import capsule_pointer
from fairlap.common.paths import KERNELS
from fairlap.jit import Library
from fairlap.jit.toolkit import CannotBuild
from fairlap.launch import Launch, NativeLaunch

PLAIN_CALL_LIBRARY = Library(KERNELS / "binding/plain_call.cpp", portable=True)
MAX_PLANS = 1024  # per op, of under 2 kB each. The oldest makes room
MAX_STRUCT_BYTES = 512

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


class _Plan(NamedTuple):
    """Tensors are numbered: first the call's own, in order, and then those that it allocates."""

    entry: int
    device: int | None  # None for the CPU
    struct: bytes
    addresses: tuple[int, ...]  # an offset in the struct, the tensor whose address goes there, ...
    allocators: tuple[Callable[[], torch.Tensor], ...]
    written: tuple[int, ...]  # of the call's own
    returned: tuple[int, ...] | int | None


class Plans:
    """One op's plans. `environment` names the variables that its validation reads."""

    def __init__(self, environment: tuple[str, ...] = ()) -> None:
        self._environment = environment
        self._plans: dict[bytes, _Plan] = {}
        self._seen: set[bytes] = set()
        self._lock = threading.Lock()
        # Takes (state, args, kwargs), and returns the result, or NotImplemented without a plan.
        self.run: Callable[[object, Arguments, Keywords], Any] = lambda *call: NotImplemented
        self._describe: Callable[..., tuple[bytes, tuple[torch.Tensor, ...]] | None] | None = None

    def __len__(self) -> int:
        return len(self._plans)

    def has_seen(self, state: object, args: Arguments, kwargs: Keywords) -> bool:
        """Whether it was asked about such a call before.

        Making a plan costs as much as validating. That would be wasted on a shape that never comes
        again, such as a row that grows with every step.
        """
        if not self._describe and (bind := _plain_call()):
            self.run, self._describe = bind(_context(self._plans, self._environment))
        described = self._describe and self._describe(state, args, kwargs)
        if not described or described[0] in self._seen:
            return bool(described)
        if len(self._seen) >= MAX_PLANS:
            self._seen.clear()
        self._seen.add(described[0])
        return False

    def remember(
        self,
        state: object,
        args: Arguments,
        kwargs: Keywords,
        launch: Launch,
        written: Sequence[torch.Tensor],
        has_out: bool,
    ) -> None:
        """`launch` is the call, prepared. `state` is whatever else it depends on.

        With `has_out`, the call returns the first of `written`. Otherwise its results are new.
        """
        if not isinstance(launch, NativeLaunch) or not self.has_seen(state, args, kwargs):
            return
        assert self._describe
        described = self._describe(state, args, kwargs)
        if described and (plan := _plan_of(launch, described[1], written, has_out)):
            with self._lock:
                if len(self._plans) >= MAX_PLANS:
                    del self._plans[next(iter(self._plans))]
                self._plans[described[0]] = plan


@cache
def _plain_call() -> Any:
    """None where every call must be validated: before torch 2.10, or if it cannot be built."""
    if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        return None
    try:
        address = ctypes.cast(PLAIN_CALL_LIBRARY.load().fairlap_plain_call, ctypes.c_void_p).value
    except CannotBuild:
        return None
    return ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(address or 0)


def _context(plans: dict[bytes, _Plan], environment: tuple[str, ...]) -> tuple[object, ...]:
    """In the order of `context::Item`."""
    return (
        plans,
        environment,
        capsule_pointer(torch.Tensor.__dlpack_c_exchange_api__),
        torch.Tensor,
        torch.nn.Parameter,
        np.integer,
        torch.is_grad_enabled,
        torch._C._increment_version,
        torch.cuda._exchange_device,
        torch.cuda._maybe_exchange_device,
    )


def _plan_of(
    launch: NativeLaunch,
    given: Sequence[torch.Tensor],
    written: Sequence[torch.Tensor],
    has_out: bool,
) -> _Plan | None:
    """None if the launch points at anything but the call's tensors, its results and its scratch."""
    result = launch.result
    results = list(result) if isinstance(result, tuple) else [result] * (result is not None)
    new = [] if has_out else results
    allocated = new + [launch.scratch] * (launch.scratch is not None)
    numbers = {one.data_ptr(): n for n, one in reversed(list(enumerate([*given, *allocated])))}

    struct = launch.arguments
    assert struct is not None and ctypes.sizeof(struct) <= MAX_STRUCT_BYTES
    words = memoryview(bytes(struct)).cast("P")
    pointers = {at: address for at in _pointer_offsets(type(struct)) if (address := words[at // 8])}
    if not numbers.keys() >= set(pointers.values()):
        return None
    written_numbers = tuple(next(n for n, t in enumerate(given) if t is one) for one in written)
    returned = tuple(range(len(given), len(given) + len(new))) or written_numbers[: len(results)]
    return _Plan(
        entry=ctypes.cast(launch.entry, ctypes.c_void_p).value or 0,
        device=launch.device_index,
        struct=bytes(struct),
        addresses=tuple(n for at, address in pointers.items() for n in (at, numbers[address])),
        allocators=tuple(map(_allocator, allocated)),
        written=written_numbers,
        returned=returned if isinstance(result, tuple) else returned[0] if results else None,
    )


def _allocator(like: torch.Tensor) -> Callable[[], torch.Tensor]:
    """Inductor's, which takes a third of `torch.empty`'s time. It uses the current GPU."""
    allocate = getattr(torch._C._dynamo.guards, f"_empty_strided_{like.device.type}")
    return partial(allocate, tuple(like.shape), like.stride(), like.dtype)


@cache
def _pointer_offsets(struct: type[ctypes.Structure]) -> list[int]:
    offsets = []
    for name, kind, *_ in struct._fields_:
        inner = _pointer_offsets(kind) if issubclass(kind, ctypes.Structure) else []
        offsets += [
            getattr(struct, name).offset + at for at in inner + [0] * (kind is ctypes.c_void_p)
        ]
    return offsets
