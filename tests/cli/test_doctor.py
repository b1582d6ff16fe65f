import re

import pynvml
import pytest

from processes import fairlap


def line(out, part):
    return re.search(rf"^\w+ +{re.escape(part)}  .*", out, re.MULTILINE)[0]


@pytest.mark.slow
def test_a_sound_toolchain_and_an_old_driver(cli, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlSystemGetDriverVersion", lambda: "550.1")
    monkeypatch.setattr(pynvml, "nvmlSystemGetCudaDriverVersion", lambda: 12040)
    code, out, _ = cli("doctor")
    assert code == 1
    assert all(
        line(out, part).startswith("ok") for part in ("cache", "C++ compiler", "CCCL", "nvcc")
    )
    assert re.match("FAULT.*CUDA 12. Install driver 580", line(out, "driver"))
    assert line(out, "GPU").startswith("untried")


@pytest.mark.parametrize(
    ("env", "part", "remedy"),
    [
        ({"CXX": "absent++"}, "C++ compiler", "Install g++"),
        ({"FAIRLAP_CACHE": __file__}, "cache", "Set FAIRLAP_CACHE"),
        ({"FAIRLAP_CCCL": "absent"}, "CCCL", "Give the top of a checkout"),
    ],
)
@pytest.mark.slow
def test_a_fault_has_its_remedy(env, part, remedy):
    code, out, err = fairlap("doctor", env=env)
    assert code == 1 and "Traceback" not in err
    assert line(out, part).startswith("FAULT") and remedy in line(out, part)


@pytest.mark.gpu
def test_it_reaches_the_gpu(cli):
    assert re.search(r"SM\d+", line(cli("doctor")[1], "GPU"))
