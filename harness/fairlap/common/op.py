"""The decorator that turns a function which prepares a launch into a public op."""

import functools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
Tensor = Any  # a torch tensor, or anything with DLPack


class Op(Generic[P, R]):
    """`op(...)` validates and runs. `op.prepare(...)` validates once, and returns the launch.

    A launch takes no arguments, reads whatever its tensors hold, and returns what the op does.
    """

    def __init__(self, prepare: Callable[P, Callable[[], R]]) -> None:
        self.prepare = prepare
        functools.update_wrapper(self, prepare)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.prepare(*args, **kwargs)()
