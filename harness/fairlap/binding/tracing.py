"""Whether torch must see a call: to trace it, to fake it, or to differentiate it."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet, _TorchDispatchModeKey

# Every tracer, dispatch mode and functorch transform adds a key to this set while it is active.
included_keys = torch._C._dispatch_tls_local_include_set
_ALWAYS_THERE = DispatchKeySet(DispatchKey.BackendSelect) | DispatchKeySet(
    DispatchKey.ADInplaceOrView
)
_PLAIN = (torch.Tensor, torch.nn.Parameter)


def leaves(values: Iterable[Any]) -> Iterator[Any]:
    """The values, with the items of a pair such as `out` in its place."""
    for value in values:
        yield from value if isinstance(value, tuple | list) else (value,)


def needs_dispatcher(tensors: Iterable[torch.Tensor]) -> bool:
    is_intercepted = bool((included_keys() - _ALWAYS_THERE).raw_repr())
    return is_intercepted or any(type(one) not in _PLAIN or one.is_meta for one in tensors)


def needs_gradient(*tensors: torch.Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def is_tracing() -> bool:
    """Whether a launch would be missing from a trace, or would be handed fake memory."""
    modes = _TorchDispatchModeKey.PROXY, _TorchDispatchModeKey.FAKE
    is_in_jit = torch._C._is_tracing()
    is_pre_dispatch = included_keys().has(DispatchKey.PreDispatch)
    return is_in_jit or is_pre_dispatch or any(map(torch._C._get_dispatch_mode, modes))
