import pytest
import torch

from fairlap.errors import FairlapError
from fairlap.jit import Library
from fairlap.measure.timing.device import why_no_gpu

REMEDY = "driver is for CUDA 12, and fairlap needs 13. Install driver 580"


@pytest.fixture(autouse=True)
def cuda_12_driver(monkeypatch):
    monkeypatch.setattr("fairlap.jit.driver._driver_major", lambda: 12)


def test_the_first_gpu_call_names_the_remedy_before_any_build(monkeypatch):
    monkeypatch.setattr(Library, "compiler", lambda self, device: None)
    with pytest.raises(FairlapError, match=REMEDY):
        Library("never_built.cu").load()


def test_a_torch_that_sees_no_gpu_under_it_names_the_remedy(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert REMEDY in why_no_gpu()
