"""What pip and uv choose for fairlap's requirements, offline, among empty wheels.

The pins of torch and of the CUDA packages are those of their real releases.
"""

import json
import os
import subprocess
import sys
import tomllib
import venv
from importlib.metadata import distributions

import pytest
from packaging.requirements import Requirement

from fairlap.common.paths import CHECKOUT
from processes import run_script
from wheels import make_wheel

PARTS = {"crt": "cuda-crt", "cudart": "cuda-runtime", "nvcc": "cuda-nvcc", "nvvm": "nvvm"}
TOOLKITS = {"12.9.1": "-cu12", "13.0.2": "", "13.0.3": "", "13.2.2": "", "13.5.1": ""}
BINDINGS = "12.9.4", "12.9.11", "13.0.3", "13.5.1"
FOR_CUDA_13 = {
    "2.8.0": [],
    "2.9.1": [],
    "2.10.0": ["cuda-bindings==12.9.4"],
    "2.11.0": ["cuda-toolkit[cudart]==13.0.2", "cuda-bindings<14,>=13.0.3"],
    "2.13.0": ["cuda-toolkit[cudart]==13.0.3", "cuda-bindings<14,>=13.0.3"],
    "2.16.0": ["cuda-toolkit[cudart]==13.2.2", "cuda-bindings<14,>=13.0.3"],
}
FOR_CUDA_12 = {
    "2.9.1+cu129": [],
    "2.13.0+cu129": ["cuda-toolkit[cudart]==12.9.1", "cuda-bindings<13,>=12.9.4"],
}


def publish(folder, torches):
    needs = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    make_wheel(folder, "fairlap", "1", needs)
    for name in {Requirement(one).name for one in needs}:
        if not name.startswith(("torch", "cuda-")):
            make_wheel(folder, name, "99")
    for version, pins in torches.items():
        make_wheel(folder, "torch", version, pins)
    for version, suffix in TOOLKITS.items():
        pins = [f"nvidia-{part}{suffix}=={version}; extra == '{x}'" for x, part in PARTS.items()]
        make_wheel(folder, "cuda-toolkit", version, pins)
        for part in PARTS.values():
            make_wheel(folder, f"nvidia-{part}{suffix}", version)
    for version in BINDINGS:
        make_wheel(folder, "cuda-bindings", version)
        make_wheel(folder, "cuda-python", version, [f"cuda-bindings~={version}"])
    make_wheel(folder, "cuda-cccl", "1.2.1", ["cuda-pathfinder>=1.2.3"])
    make_wheel(folder, "cuda-pathfinder", "1.10.2")


@pytest.fixture(params=["pip", "uv"])
def install(request, tmp_path):
    """Installs into a new environment. Returns what that then holds, and what was printed."""
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PIP", "UV"))}
    env |= {
        "PIP_CONFIG_FILE": os.devnull,
        "UV_NO_CACHE": "1",
        "UV_NO_CONFIG": "1",
        "PYTHONPATH": "",
    }
    tool = {
        "pip": ["pip", "--python", python, "install"],
        "uv": ["uv", "pip", "install", "--python", python],
    }[request.param]

    def run(*wanted):
        command = [sys.executable, "-m", *tool, "--no-index", "-f", tmp_path / "wheels", *wanted]
        printed = subprocess.check_output(command, env=env, text=True, stderr=subprocess.STDOUT)
        site = [*map(str, (tmp_path / "env").glob("lib/*/site-packages"))]
        return {one.name: one.version for one in distributions(path=site)}, printed

    return run


@pytest.mark.slow
@pytest.mark.parametrize("torches", [FOR_CUDA_13, FOR_CUDA_12], ids=["cu13", "cu12"])
def test_a_new_environment_gets_the_newest_torch_at_the_first_try(install, tmp_path, torches):
    publish(tmp_path / "wheels", torches)
    *older, newest = torches
    installed, printed = install("fairlap")
    assert installed["torch"] == newest
    assert not [version for version in older if f"torch-{version}" in printed]


@pytest.mark.slow
@pytest.mark.parametrize("torch", ["2.8.0", "2.10.0", "2.11.0", "2.13.0+cu129"])
def test_an_engines_environment_keeps_all_that_it_has(install, tmp_path, torch):
    publish(tmp_path / "wheels", FOR_CUDA_13 | FOR_CUDA_12)
    before, _ = install(f"torch=={torch}", "nvidia-cuda-nvcc==13.2.2")
    after, _ = install("fairlap")
    assert "fairlap" in after and before.items() <= after.items()


@pytest.mark.parametrize(("version", "refused"), [("2.9.1", True), ("2.10.0a0+nv25", False)])
def test_a_torch_that_is_too_old_is_named(version, refused):
    script = f"""
import torch
torch.__version__ = type(torch.__version__)({json.dumps(version)})
try:
    import fairlap.topk
except Exception as error:
    print(error)
"""
    assert (f"or later, and this is {version}" in run_script(script)) == refused
