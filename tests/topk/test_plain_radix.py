"""The radix select that the docs start from."""

import math

import pytest
import torch

from fairlap.topk.limits import FLOATS
from fairlap.topk.plain_radix import PLAIN_RADIX
from fairlap.topk.variant import Variant
from topk_calls import around, check, random_keys

PLAIN = {"device": "cuda", "impl": "plain_radix"}


@pytest.mark.gpu
@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("largest", [True, False])
def test_it_is_exact(dtype, largest):
    keys = random_keys(10, 7000, dtype)
    keys[6], keys[7, ::2], keys[8, 1::3] = keys[6].round(), -math.inf, math.nan
    check(keys, 5000, around(5000, 7000), largest=largest, **PLAIN)
    check(keys, around(40, 900), largest=largest, values=None, padded=False, skew=1, **PLAIN)


@pytest.mark.gpu
@pytest.mark.parametrize(("rows", "width"), [(0, 9), (4, 0), (70_001, 19)])
def test_extreme_shapes(rows, width):
    check(random_keys(rows, width), 8, **PLAIN)


@pytest.mark.parametrize(
    "lacking",
    [
        {"key": torch.int32},
        {"indices": False},
        {"transform": True},
        {"sorted": True},
        {"tie_break": "larger_index"},
        {"deterministic": True},
    ],
    ids=lambda lacking: next(iter(lacking)),
)
def test_it_refuses_what_it_lacks(lacking):
    assert PLAIN_RADIX.why_not(Variant(key=torch.float32)) is None
    assert "plain_radix" in PLAIN_RADIX.why_not(Variant(**{"key": torch.float32} | lacking))
