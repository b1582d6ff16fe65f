"""Whether torch must see a call: to trace it, to fake it, or to differentiate it."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet, _TorchDispatchModeKey
from torch.compiler import is_dynamo_compiling, is_exporting

# Every tracer, dispatch mode and functorch transform adds a key to this set while it is active.
included_keys = torch._C._dispatch_tls_local_include_set
_ALWAYS_THERE = (
    DispatchKeySet(DispatchKey.BackendSelect) | DispatchKeySet(DispatchKey.ADInplaceOrView)
).raw_repr()
is_deterministic = torch._C._get_deterministic_algorithms  # without a Python call around it
is_in_torch_func = torch._C._are_functorch_transforms_active
PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def leaves(values: Iterable[Any]) -> Iterator[Any]:
    """The values, with the items of a pair such as `out` in its place."""
    for value in values:
        yield from value if isinstance(value, tuple | list) else (value,)


def is_intercepted() -> bool:
    return bool(included_keys().raw_repr() & ~_ALWAYS_THERE)


def needs_dispatcher(tensors: Iterable[torch.Tensor]) -> bool:
    return is_intercepted() or any(type(one) not in PLAIN_TYPES or one.is_meta for one in tensors)


def needs_gradient(*tensors: torch.Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def is_tracing() -> bool:
    """Whether a launch would be missing from a trace, or would be handed fake memory."""
    modes = _TorchDispatchModeKey.PROXY, _TorchDispatchModeKey.FAKE
    is_in_jit = torch._C._is_tracing()
    is_pre_dispatch = included_keys().has(DispatchKey.PreDispatch)
    return is_in_jit or is_pre_dispatch or any(map(torch._C._get_dispatch_mode, modes))


def may_need_gradient(*tensors: torch.Tensor | None) -> bool:
    """A trace or an export may be run later on tensors that need one. Dynamo would trace again."""
    is_for_later = is_exporting() or (not is_dynamo_compiling() and is_tracing())
    return is_for_later or is_in_torch_func() or needs_gradient(*tensors)
