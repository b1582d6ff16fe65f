"""Whether torch must see a call: to trace it, to fake it, or to differentiate it."""

import torch
from torch import DispatchKey, DispatchKeySet
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling, is_exporting

from fairlap.binding.schema import Arguments
from fairlap.common.torch_private import included_keys, may_have_tangents

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
USUAL_KEYS = (
    DispatchKeySet(DispatchKey.BackendSelect) | DispatchKeySet(DispatchKey.ADInplaceOrView)
).raw_repr()


def is_intercepted() -> bool:
    return bool(included_keys().raw_repr() & ~USUAL_KEYS)


def must_torch_see(args: Arguments) -> bool:
    tensors = [one for one in args if isinstance(one, torch.Tensor)]
    return is_intercepted() or any(type(one) not in PLAIN_TYPES or one.is_meta for one in tensors)


def is_in_torch_func() -> bool:
    return bool(included_keys().has(DispatchKey.FuncTorchDynamicLayerFrontMode))


def is_tracing() -> bool:
    """Whether a graph is being recorded, from which a launch would be missing."""
    if not is_intercepted():
        return False
    from torch.fx.experimental.proxy_tensor import get_proxy_mode  # which takes a second

    is_in_jit = hasattr(torch.jit, "is_tracing") and torch.jit.is_tracing()
    return bool(is_in_jit or get_proxy_mode())


def has_tangent(args: Arguments) -> bool:
    return may_have_tangents() and any(
        isinstance(one, torch.Tensor) and forward_ad.unpack_dual(one).tangent is not None
        for one in args
    )


def needs_gradient(args: Arguments) -> bool:
    """Of either mode."""
    is_required = any(isinstance(one, torch.Tensor) and one.requires_grad for one in args)
    return (is_required and torch.is_grad_enabled()) or has_tangent(args)


def may_need_gradient(args: Arguments) -> bool:
    """A trace or an export may be run later on tensors that need one. Dynamo would trace again."""
    is_for_later = is_exporting() or (not is_dynamo_compiling() and is_tracing())
    return is_for_later or is_in_torch_func() or needs_gradient(args)
