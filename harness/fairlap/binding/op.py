"""The decorator that turns a function which prepares a launch into a public op."""

import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, ParamSpec, TypeVar, cast

import numpy as np
import torch
from torch._compile import _disable_dynamo
from torch.compiler import is_dynamo_compiling
from torch.utils._pytree import tree_map

from fairlap.binding.plans import Arguments, Keywords, Plans
from fairlap.binding.tracing import (
    included_keys,
    is_deterministic,
    is_tracing,
    leaves,
    needs_dispatcher,
    needs_gradient,
)
from fairlap.common.arguments import NoMemory
from fairlap.common.arguments import Tensor as Tensor
from fairlap.common.dlpack import from_dlpack, is_foreign
from fairlap.common.paths import CCCL_VARIABLE

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

# The arguments that an op writes, if it has them.
_WRITTEN = ("out", "out_raw_indices", "out_match_lengths", "draft_tokens", "seq_lens_this_time")


class Op(Generic[P, R]):
    """`op(...)` validates and runs. `op.prepare(...)` validates once, and returns the launch.

    A launch takes no arguments, reads whatever its tensors hold, and returns what the op does.
    A call takes the first of three paths that applies:

    1. A plan of an earlier call like it (plans.py).
    2. The op that is registered with torch, if torch must see the call (tracing.py).
    3. Validation, which leaves a plan behind if such a call has come before.
    """

    def __init__(
        self, prepare: Callable[P, Callable[[], R]], *, environment: tuple[str, ...] = ()
    ) -> None:
        """`environment` names the variables that `prepare` reads."""
        self.validate = prepare
        self.plans = Plans((CCCL_VARIABLE, *environment))
        self.parameter_names = list(inspect.signature(prepare).parameters)
        self._through_torch: Callable[..., R] | None = None
        self._is_differentiable = False

        @functools.wraps(prepare)
        def untraced(*args: P.args, **kwargs: P.kwargs) -> Callable[[], R]:
            if is_tracing():
                raise NoMemory("torch cannot trace a prepared launch; call the op itself")
            return prepare(*args, **kwargs)

        self.prepare = untraced
        functools.update_wrapper(self, prepare)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if is_dynamo_compiling() and self._through_torch:
            if any(map(_is_beyond_dynamo, leaves((*args, *kwargs.values())))):
                return self._outside_the_graph(*args, **kwargs)
            return self._through_torch(*args, **kwargs)
        # What a plan depends on, besides the arguments. One int is quicker to read than a tuple.
        state = included_keys().raw_repr() ^ -is_deterministic()
        result: R = self.plans.run(state, args, kwargs)
        if result is not NotImplemented:
            return result
        given = list(leaves((*args, *kwargs.values())))
        tensors = [value for value in given if isinstance(value, torch.Tensor)]
        if self._through_torch and (
            needs_dispatcher(tensors) or (self._is_differentiable and needs_gradient(*tensors))
        ):
            return self._dispatch(self._through_torch, args, kwargs, any(map(is_foreign, given)))
        return self.validate_and_run(state, args, kwargs)

    def __reduce__(self) -> str:
        """Pickles and copies it by name, as a function is."""
        return self.validate.__qualname__

    def through_torch(self, *, differentiable: bool = False) -> Callable[[F], F]:
        """Decorates a function with the op's signature, which calls its registered form."""

        def decorate(function: F) -> F:
            self._through_torch, self._is_differentiable = function, differentiable
            return function

        return decorate

    def run_dispatched(self, args: Arguments, kwargs: Keywords) -> R:
        """The body of the registered op."""
        state = is_deterministic()  # torch has seen the call, so its keys no longer matter
        result: R = self.plans.run(state, args, kwargs)
        if result is not NotImplemented:
            return result
        return self.validate_and_run(state, args, kwargs)

    def validate_and_run(self, state: object, args: Arguments, kwargs: Keywords) -> R:
        launch = self.validate(*args, **kwargs)
        named = dict(zip(self.parameter_names, args, strict=False)) | kwargs
        outputs = leaves(named.get(name) for name in _WRITTEN)
        written = [output for output in outputs if isinstance(output, torch.Tensor)]
        out = named.get("out")
        self.plans.remember(state, args, kwargs, launch, written, out is not None)
        result = launch()
        torch.autograd.graph.increment_version(written)
        if out is None or any(map(is_foreign, leaves([out]))):
            return result
        return cast(R, out if isinstance(out, torch.Tensor) else tuple(out))  # as a plan does

    @_disable_dynamo  # torch.compiler.disable would import Dynamo, which takes a second
    def _outside_the_graph(self, *args: Any, **kwargs: Any) -> R:
        return self(*args, **kwargs)

    def _dispatch(
        self, through_torch: Callable[..., R], args: Arguments, kwargs: Keywords, foreign: bool
    ) -> R:
        if foreign:
            self._raise_own_error(args, kwargs)
            args, kwargs = tree_map(
                lambda value: from_dlpack(value) if is_foreign(value) else value, (args, kwargs)
            )
        try:
            return through_torch(*args, **kwargs)
        except (AttributeError, IndexError, OverflowError, RuntimeError, TypeError):
            self._raise_own_error(args, kwargs)  # which names the argument, as torch's may not
            raise

    def _raise_own_error(self, args: Arguments, kwargs: Keywords) -> None:
        with suppress(NoMemory, RuntimeError):  # of tensors that only torch can look into
            self.prepare(*args, **kwargs)


def _is_beyond_dynamo(value: object) -> bool:
    """It turns a NumPy scalar into a tensor, and cannot follow DLPack."""
    # Tuples, because Dynamo cannot trace `|` between types.
    if value is None or isinstance(value, (torch.Tensor, int, float, str)):
        return False
    return isinstance(value, (np.ndarray, np.generic)) or is_foreign(value)
