"""The decorator that makes a public op from a binding and a Python signature."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar, cast

import numpy as np
import torch
from torch.compiler import is_dynamo_compiling

from fairlap.binding.backend import Call
from fairlap.binding.binding import Binding
from fairlap.binding.registration import check_shapes, define
from fairlap.binding.schema import Arguments
from fairlap.binding.tracing import is_tracing, may_need_gradient, must_torch_see, needs_gradient
from fairlap.common.dlpack import is_foreign

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
Tensor = Any  # a torch tensor, or anything with DLPack
Run = Callable[..., R]  # takes the arguments of a binding's schema, and returns its results
SET_BY_OP: Any = None


class Op(Protocol[P, R]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def prepare(self, *args: P.args, **kwargs: P.kwargs) -> Callable[[], R]:
        """Checks the call once. The launch reads whatever its tensors then hold."""

    def describe(self, *args: P.args, **kwargs: P.kwargs) -> Call[Any]:
        """The checked call, for any backend to bind."""


def op(
    binding: Binding[Any],
    new_results: Run[Sequence[torch.Tensor]] = lambda *args: (),
    with_gradient: Run[Any] | None = None,
) -> Callable[[Callable[P, R]], Op[P, R]]:
    """Decorates a function that passes its arguments to its last, `_run`, in the schema's order.

    The other two take those arguments without the results. `new_results` allocates them where a
    tracer sees it, and `with_gradient` is the whole op for a call that needs one.
    """
    routes = _Routes(binding, new_results, with_gradient)

    # It sets the function's default, because a wrapper would add a tenth to the cost of a call.
    def decorate(function: Callable[..., Any]) -> Op[P, R]:
        signature = inspect.signature(function)
        function.__kwdefaults__ = {**(function.__kwdefaults__ or {}), "_run": routes.run}
        vars(function).update(
            __signature__=signature.replace(parameters=[*signature.parameters.values()][:-1]),
            prepare=functools.partial(function, _run=routes.prepare),
            describe=functools.partial(function, _run=routes.describe),
        )
        return cast(Op[P, R], function)

    return decorate


class _Routes:
    """A call goes straight to the binding, unless torch must see it on the way there."""

    def __init__(
        self,
        binding: Binding[Any],
        new_results: Run[Sequence[torch.Tensor]],
        with_gradient: Run[Any] | None,
    ) -> None:
        self._binding, self._new_results, self._with_gradient = binding, new_results, with_gradient
        self._registered = define(
            f"{binding.name}_out({binding.schema}) -> ()",
            self._run_dispatched,
            lambda *args: check_shapes(binding, args),
            binding.has_gradient,
        )

    def run(self, *args: Any) -> Any:
        if not is_dynamo_compiling():
            results = self._binding.functions.run(*args)
            return self._convert_and_run(*args) if results is NotImplemented else results
        if _is_beyond_dynamo(args):
            return torch.compiler.disable(self._convert_and_run)(*args)
        return self.trace(*args)

    def _convert_and_run(self, *given: Any) -> Any:
        args = self._binding.convert(given)
        if not (must_torch_see(args) or (self._with_gradient and needs_gradient(args))):
            return self._binding.run(*args)
        try:
            return self.trace(*args)
        except (IndexError, OverflowError, RuntimeError):
            check_shapes(self._binding, args)  # which names the argument, as torch may not
            raise

    def trace(self, *given: Any) -> Any:
        pairs = zip(self._binding.parameters, given, strict=False)
        args: Arguments = tuple(parameter.for_torch(value) for parameter, value in pairs)
        if len(args) == len(self._binding.parameters):
            self._refuse_gradient(args)
        elif self._with_gradient and may_need_gradient(args):
            return self._with_gradient(*args)
        else:
            args = *args, *self._new_results(*args)
        if not self._with_gradient and args[0].is_floating_point():  # its results are integers
            args = args[0].detach(), *args[1:]
        self._registered(*args)
        return self._binding.results(args)

    def describe(self, *args: Any) -> Call[Any]:
        if is_tracing():
            raise ValueError("torch cannot trace a prepared launch; call the op itself")
        return self._binding.describe(self._binding.convert(args))[0]

    def prepare(self, *args: Any) -> Callable[[], Any]:
        return self._binding.prepare(self.describe(*args))

    def _run_dispatched(self, *args: Any) -> None:
        self._refuse_gradient(args)  # as a program that was exported without one may find
        self._binding.run(*args)

    def _refuse_gradient(self, args: Arguments) -> None:
        if self._with_gradient and needs_gradient(args):
            raise RuntimeError(
                f"{self._binding.name} with `out` has no gradient, and an argument requires one. "
                "Remove `out`, or detach the argument."
            )


def _is_beyond_dynamo(value: object) -> bool:
    """It turns a NumPy scalar into a tensor, and cannot follow DLPack."""
    # Tuples, because Dynamo cannot trace `|` between types.
    if isinstance(value, (tuple, list)):
        return any(_is_beyond_dynamo(item) for item in value)
    if value is None or isinstance(value, (torch.Tensor, int, float, str)):
        return False
    return isinstance(value, (np.ndarray, np.generic)) or is_foreign(value)
