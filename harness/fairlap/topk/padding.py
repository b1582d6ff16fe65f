"""The pads, and whether a dtype can hold them."""

import math
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import torch


@dataclass(frozen=True)
class OutputPadding:
    """The key and value that fill a short row's remaining slots. Omit `value` for keys only."""

    key: float
    value: float | None = None

    @property
    def plan_key(self) -> tuple[float, float | None]:
        """What a plan depends on (binding/plans.py)."""
        return self.key, self.value


def as_number(name: str, pad: object) -> float:
    if isinstance(pad, np.generic):
        pad = pad.item()
    if isinstance(pad, bool) or not isinstance(pad, (int, float)):
        raise TypeError(f"{name} must be a number, not {type(pad).__name__}")
    return pad


def as_pad(name: str, pad: object, dtype: torch.dtype) -> torch.Tensor:
    """Converts a pad to a host scalar. A float may be rounded, but not to zero or infinity."""
    pad = as_number(name, pad)
    if not dtype.is_floating_point:
        whole = torch.iinfo(dtype)
        if whole.min <= pad <= whole.max and pad == int(pad):
            return torch.tensor(int(pad), dtype=dtype, device="cpu")
        holds = f"whole numbers from {whole.min} to {whole.max}"
    else:
        # Go through Decimal, which turns a huge int into infinity where float() would raise.
        scalar = torch.tensor(float(Decimal(pad)), dtype=torch.float64, device="cpu").to(dtype)
        held = scalar.item()
        if math.isinf(held) == (abs(pad) == math.inf) and (held == 0) == (pad == 0):
            return scalar
        real = torch.finfo(dtype)
        holds = f"magnitudes from {real.tiny * real.eps:.3g} to {real.max:.6g}, zero and infinity"
    raise ValueError(f"{name} is {pad}, but {dtype} holds only {holds}")
