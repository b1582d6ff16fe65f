"""An op's parameters, and the Python types that each one takes. Every message names one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch

from fairlap.common.dlpack import as_tensor
from fairlap.errors import unknown

MAX_LIST_ITEMS = 16
INT64 = range(-(2**63), 2**63)
SYMBOLIC = (torch.SymInt, torch.SymFloat)
_INTS = (int, np.integer, torch.SymInt)
Arguments = tuple[Any, ...]


@dataclass(frozen=True)
class Parameter:
    name: str  # in torch's schema
    label: str  # as the caller knows it, and as op.cpp asks for it
    kind: str  # such as "SymInt"
    is_optional: bool
    is_written: bool
    indices: dict[str, int]  # of a string's choices

    def convert(self, value: Any) -> Any:
        """The value, in a type that both torch and kernels/common/values.h take."""
        if (value is None and self.is_optional) or isinstance(value, SYMBOLIC):
            return value
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        match self.kind:
            case "Tensor":
                return self._as_tensor(value)
            case "SymInt":
                return as_int(self.label, value)
            case "Scalar" if is_number and isinstance(value, Integral):
                return int(value)
            case "Scalar" | "float" if is_number:
                return float(value)
            case "bool" if isinstance(value, bool | np.bool_):
                return bool(value)
            case "str" if isinstance(value, str) and value in self.indices:
                return str(value)
            case "str":
                raise ValueError(unknown(self.label, value, self.indices))
            # A tensor is refused, because reading it would synchronise.
            case "SymInt[]" if isinstance(value, list | tuple | set | frozenset | range):
                return self._as_list(value)
        wanted = {"bool": "True or False", "SymInt[]": "a list of ints"}.get(self.kind, "a number")
        raise TypeError(f"{self.label} must be {wanted}, not {type(value).__name__}")

    def for_torch(self, value: Any) -> Any:
        """The part of `convert` that torch's dispatcher lacks, in code that Dynamo can trace."""
        if self.kind == "bool" and not isinstance(value, bool):
            return self.convert(value)
        if self.kind == "Scalar" and isinstance(value, int) and not -(2**63) <= value < 2**63:
            return float(value)
        return list(value) if isinstance(value, (set, frozenset, range)) else value

    def _as_tensor(self, value: Any) -> torch.Tensor:
        if not isinstance(value, torch.Tensor):
            return as_tensor(self.label, value, written=self.is_written)
        if value.layout != torch.strided:
            raise ValueError(f"{self.label} must be a dense tensor, not {value.layout}")
        if value.is_neg():
            raise ValueError(f"{self.label} is a negated view; pass its resolve_neg()")
        return value

    def _as_list(self, given: Collection[Any]) -> list[Any]:
        if len(given) > MAX_LIST_ITEMS:
            raise ValueError(f"{self.label} has {len(given):,} ids; the limit is {MAX_LIST_ITEMS}")
        items = [as_int(f"each of {self.label}", one) for one in given]
        if any(type(one) is int and one not in INT64 for one in items):
            raise ValueError(f"{self.label} has an id that int64 cannot hold")
        return items


def parse(
    schema: str, labels: Mapping[str, str], choices: Mapping[str, Collection[str]]
) -> list[Parameter]:
    """`schema` is torch's list of parameters, such as "Tensor(a!) out, SymInt? k"."""
    parameters = []
    for declared, name in map(str.split, schema.split(",")):
        kind = declared.rstrip("?").partition("(")[0]
        indices = {choice: index for index, choice in enumerate(choices.get(name, ()))}
        traits = declared.endswith("?"), "!" in declared, indices
        parameters.append(Parameter(name, labels.get(name, name), kind, *traits))
    return parameters


def as_int(name: str, value: Any) -> Any:
    if isinstance(value, bool | np.timedelta64) or not isinstance(value, Integral | torch.SymInt):
        raise TypeError(f"{name} must be an int, not {type(value).__name__}")
    return value if isinstance(value, torch.SymInt) else int(value)


def int_or_tensor(name: str, value: Any) -> tuple[Any, Any]:
    """An argument that may be either, as the two parameters that a schema needs for it."""
    if isinstance(value, _INTS):  # first, because Dynamo cannot ask a symbolic int for an attribute
        return value, None
    if not hasattr(value, "__dlpack__"):
        raise TypeError(f"{name} must be an int or a tensor, not {type(value).__name__}")
    # To Dynamo, a NumPy int is an array of no dimensions.
    return (value, None) if isinstance(value, np.ndarray) and not value.ndim else (None, value)


def as_pair(out: Any, names: str) -> Arguments:
    """An op's `out`, as its last arguments. Without those, it allocates them."""
    if out is None:
        return ()
    if not isinstance(out, (tuple, list)) or len(out) != 2:
        raise TypeError(f"out must be a pair: ({names})")
    return tuple(out)
