import numpy as np
import pytest
import torch

from fairlap.benchmarks.topk.axes import Axes
from fairlap.benchmarks.topk.trials import edge_cases
from fairlap.benchmarks.topk.workloads import workload_of
from fairlap.check.display import show
from fairlap.common.items import spell_items
from fairlap.family import equal_to
from fakes import Size, doubling_workload


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_a_nan_keeps_its_sign(dtype):
    nan = torch.tensor([torch.nan, 0], dtype=dtype)
    negative = nan.view(torch.uint8).clone()
    negative[dtype.itemsize - 1 :: dtype.itemsize] |= 0x80
    assert spell_items(torch.cat([nan, negative.view(dtype)])) == ["nan", "0.0", "-nan", "-0.0"]


def test_nans_that_order_differently_print_differently():
    assert spell_items(torch.tensor(0x7F800001).int().view(torch.float32)) == ["nan(0x7f800001)"]


def test_a_nan_equals_the_nan_that_is_expected():
    check = equal_to({"y": torch.tensor([torch.nan, 1])})
    assert check({"y": torch.tensor([torch.nan, 1])}) is None
    assert "y[1] is -nan, not 1.0" in check({"y": torch.tensor([torch.nan, -torch.nan])})


def test_a_failure_shows_a_right_output():
    keys = torch.tensor([[-torch.nan, 2, 7]])
    workload = workload_of(Axes(rows=1, width=3, k=3), keys, np.array([2], np.int32))
    shown = show(workload, workload.outputs)
    assert "[-nan, 2.0, 7.0]" in shown
    assert shown.split("One right output:")[1].split() == [
        *("keys_out:", "float32[1,", "3]", "=", "[2.0,", "-nan,", "-inf]"),
        *("values_out:", "int32[1,", "3]", "=", "[1,", "0,", "-1]"),
    ]
    workload = doubling_workload(Size(2), 1, {})
    assert show(workload, workload.outputs).endswith("Expected output:\n  y: int64[2] = [2, 4]")


def test_the_output_that_is_shown_as_right_passes_the_check():
    for name, trial in edge_cases().items():
        workload = trial.workload()
        assert workload.check(workload.expected()) is None, name
