"""Registers ops with torch.library, as `torch.ops.fairlap.*`.

`Library.define` and `impl` are used because `custom_op` would add about 15 us to every call from
compiled code.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from fairlap.binding.binding import Binding
from fairlap.binding.schema import SYMBOLIC, Arguments
from fairlap.binding.tracing import has_tangent
from fairlap.common.torch_private import empty_on_cpu

_LIBRARY = torch.library.Library("fairlap", "FRAGMENT")


def define(
    schema: str, kernel: Callable[..., Any], fake: Callable[..., Any], has_gradient: bool = True
) -> Any:
    # A row's items must stay adjacent, so Inductor may not choose other strides.
    name = _LIBRARY.define(schema, tags=(torch.Tag.needs_exact_strides,))

    def without_tangents(*args: Any) -> Any:
        if has_gradient and has_tangent(args):
            raise RuntimeError(f"{name} carries no forward-mode tangent once compiled or exported")
        return kernel(*args)

    _LIBRARY.impl(name, without_tangents, "CompositeExplicitAutograd")
    torch.library.register_fake(f"fairlap::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.fairlap, name).default


def new_matrix(rows_of: torch.Tensor, columns: int, dtype: torch.dtype) -> torch.Tensor:
    columns = max(columns, 0) if type(columns) is int else torch.sym_max(columns, 0)
    return rows_of.new_empty((rows_of.shape[0], columns), dtype=dtype)


def check_shapes(binding: Binding[Any], args: Arguments) -> None:
    """Raises what the call would, without its tensors' memory."""
    for parameter, value in zip(binding.parameters, args, strict=False):
        if isinstance(value, torch.Tensor) and value.device != args[0].device:
            first = f"{binding.parameters[0].label} is on {args[0].device}"
            raise ValueError(f"{parameter.label} is on {value.device}, but {first}")
    # Comparing a symbolic size with a limit would constrain it. The real call checks it.
    if any(map(_is_symbolic, args)):
        return
    for given in (args, args[: len(binding.parameters) - binding.result_count]):
        # A wrong k can make the results larger than the host will even promise.
        with suppress(RuntimeError):
            binding.functions.describe(*binding.convert(tuple(map(_stand_in, given))))
            return


def _is_symbolic(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        value = *value.shape, *value.stride()
    numbers = value if isinstance(value, tuple | list) else [value]
    return any(isinstance(number, SYMBOLIC) for number in numbers)


def _stand_in(value: Any) -> Any:
    """A real tensor, even under a fake mode. Its memory is never touched, so it costs nothing."""
    if not isinstance(value, torch.Tensor):
        return value
    return empty_on_cpu(tuple(value.shape), value.stride(), value.dtype)
