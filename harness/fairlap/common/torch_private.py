"""The private names of torch that fairlap uses, each with its reason."""

import torch
from torch.autograd import forward_ad

# Every tracer, dispatch mode and torch.func transform adds a key to this set while it is active.
# No public call says whether any of them is, and the dispatcher costs as much as torch.topk.
included_keys = torch._C._dispatch_tls_local_include_set

# Inductor's allocators, which take a third of `torch.empty`'s time. They take a shape, strides and
# a dtype, and use the current GPU.
empty_on_cpu = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]
empty_on_gpu = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]

# The public torch.cuda.current_stream() builds an object, which costs microseconds. A build of
# torch for the CPU lacks this.
current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", lambda device_index: 0)


def may_have_tangents() -> bool:
    """The public way to ask, `unpack_dual`, costs a microsecond for each tensor."""
    return forward_ad._current_level >= 0


def may_be_recomputed() -> bool:
    """True in both passes of a checkpoint, which has no public flag, and in a few other places."""
    in_function = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
    in_backward = torch._C._current_graph_task_id() != -1
    # A reentrant checkpoint is an autograd.Function, and the other kind sets these hooks.
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return in_function or in_backward or hooks is not None
