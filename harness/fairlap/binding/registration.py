"""Registers ops with torch.library, as `torch.ops.fairlap.*`.

`Library.define` and `impl` are used because `custom_op` would add about 15 us to every call from
compiled code.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from fairlap.binding.op import Op
from fairlap.binding.plans import Arguments, Keywords
from fairlap.binding.tracing import leaves
from fairlap.common.arguments import NoMemory, common_device

_LIBRARY = torch.library.Library("fairlap", "FRAGMENT")


def define(schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> None:
    # A row's items must stay adjacent, so Inductor may not choose other strides.
    name = _LIBRARY.define(schema, tags=(torch.Tag.needs_exact_strides,))
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"fairlap::{name}", fake, lib=_LIBRARY)


def register(
    op: Op[..., Any], schema: str, outputs: Callable[..., Any] | None = None
) -> Callable[[Callable[..., tuple[Arguments, Keywords]]], None]:
    """Decorates a function that turns the schema's arguments into the op's.

    `outputs` allocates the results for fake tensors. Without it, the op only writes in place.
    """

    names = [argument.name for argument in torch._C.parse_schema(schema).arguments]

    def decorate(as_call: Callable[..., tuple[Arguments, Keywords]]) -> None:
        def kernel(*values: Any) -> Any:
            result = op.run_dispatched(*as_call(*values))
            return result if outputs else None

        def fake(*values: Any) -> Any:
            named = zip(names, values, strict=True)
            common_device({name: one for name, one in named if isinstance(one, torch.Tensor)})
            # Comparing a symbolic size with a limit would constrain it. The real call checks it.
            if not any(map(_is_symbolic, values)):
                with _disable_current_modes(), suppress(NoMemory):
                    args, kwargs = as_call(*map(_on_meta, values))
                    op.validate(*args, **kwargs)
            return outputs(*values) if outputs else None

        define(schema, kernel, fake)

    return decorate


def _is_symbolic(value: Any) -> bool:
    numbers = (*value.shape, *value.stride()) if isinstance(value, torch.Tensor) else (value,)
    return any(isinstance(number, torch.SymInt | torch.SymFloat) for number in leaves(numbers))


def _on_meta(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
