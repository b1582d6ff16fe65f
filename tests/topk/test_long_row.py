"""One row that is too long for a batch, and cub::DeviceTopK, which selects from it."""

import math
from dataclasses import replace

import pytest
import torch

from fairlap.topk import batched_topk, batched_topk_keys
from fairlap.topk.backends import binder_for
from fairlap.topk.limits import MAX_WIDTH
from topk_calls import CPU, check, on, random_keys

LONG = MAX_WIDTH + 1001
DEVICE_TOPK = on("cuda", "cub_device_topk")
defaults = pytest.mark.parametrize("impl", [CPU, on("cuda", None)])


@defaults
@pytest.mark.parametrize("k", [1, 5000, LONG, LONG + 3])
def test_a_long_row(impl, k):
    check(random_keys(1, LONG), k, skew=1, **impl)


@defaults
@pytest.mark.parametrize(
    "options",
    [{"lengths": [LONG - 9]}, {"lengths": [5]}, {"sorted": True}, {"tie_break": "larger_index"}],
    ids=str,
)
def test_what_device_topk_lacks(impl, options):
    check(random_keys(1, LONG).round(decimals=1) + 9, 99, **options, **impl)


@pytest.mark.parametrize("impl", [DEVICE_TOPK])
@pytest.mark.sanitize
@pytest.mark.parametrize("padded", [True, False])
@pytest.mark.parametrize(("width", "k"), [(0, 5), (9, 0), (9, 9), (9, 40), (70_000, 300)])
def test_k_on_every_side_of_the_width(impl, width, k, padded):
    check(random_keys(1, width), k, padded=padded, **impl)


@pytest.mark.parametrize("impl", [DEVICE_TOPK])
@pytest.mark.parametrize(
    ("keys", "values", "largest"),
    [
        (torch.int8, None, False),
        (torch.float64, torch.int64, False),
        (torch.bfloat16, "indices", True),
    ],
    ids=str,
)
def test_other_types_and_the_smallest(impl, keys, values, largest):
    check(random_keys(1, 70_000, keys), 300, values=values, largest=largest, skew=1, **impl)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("impl", "rows", "width", "message"),
    [
        ("native", 1, LONG, "rows of up to"),
        ("cub_fused", 1, LONG, "rows of up to"),
        ("cub_device_topk", 2, 9, "takes one row"),
    ],
)
def test_an_impl_that_cannot_says_why(impl, rows, width, message):
    with pytest.raises(ValueError, match=message):
        batched_topk(torch.zeros(rows, width, device="cuda"), 1, impl=impl)


def test_the_sort_that_stands_in_for_cub_ranks_a_negative_nan_lowest():
    """The call is small and on the CPU, but is bound as a long sorted row on a GPU would be."""
    keys, top = torch.tensor([[1, 2, 3, -math.nan]]), torch.zeros(1, 1)
    call = batched_topk_keys.describe(keys, 1, sorted=True, out=top, impl="torch_topk")
    binder_for(replace(call.variant, width=2**22, device=torch.device("cuda")), None)(call)()
    assert top.item() == 3
