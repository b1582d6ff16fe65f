"""The package as users install it. This fetches its dependencies, as `make` does."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from fairlap.common.paths import CHECKOUT

FOLDERS = {
    "harness/fairlap": "fairlap",
    "kernels": "fairlap/kernels",
    "experiments": "fairlap/experiments",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = tmp_path_factory.mktemp("project")
    for folder in FOLDERS:
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(CHECKOUT / folder, project / folder, ignore=ignored)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, project)
    return project


@pytest.fixture(scope="module")
def wheel(project):
    """Built from the sdist."""
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", project], check=True)
    (wheel,) = (project / "dist").glob("*.whl")
    return wheel


@pytest.mark.slow
def test_the_wheel_holds_every_file(project, wheel):
    expected = {
        f"{packaged}/{path.relative_to(project / folder)}"
        for folder, packaged in FOLDERS.items()
        for path in (project / folder).rglob("*.*")
        if "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if "dist-info" not in name} == expected


@pytest.mark.slow
def test_the_wheel_works_in_a_clean_environment_under_a_path_with_spaces(wheel, tmp_path):
    home = tmp_path / "a new place"
    subprocess.run([sys.executable, "-m", "venv", home / "my env"], check=True)
    dropped = "PYTHON", "CUDA", "FAIRLAP", "CONDA"
    env = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    env |= {"PATH": f"{home}/my env/bin:/usr/bin:/bin", "FAIRLAP_CACHE": str(home / "my cache")}
    env["CUDA_HOME"] = str(home / "cuda-12")  # an older toolkit, which must be passed over
    (home / "cuda-12/bin").mkdir(parents=True)
    (home / "cuda-12/bin/nvcc").write_text("#!/bin/sh\necho V12.8.93")
    (home / "cuda-12/bin/nvcc").chmod(0o755)

    def run(*command):
        return subprocess.run(command, cwd=home, env=env, capture_output=True, text=True)

    installed = run("pip", "install", "--no-compile", "-c", CHECKOUT / "constraints.txt", wheel)
    assert installed.returncode == 0, installed.stderr
    measured = run("fairlap", "run", "--quick", "--out", "my run")
    assert measured.returncode == 0, measured.stderr
    assert run("fairlap", "report", "my run").returncode == 0
    assert "cpu_tuned" in (home / "reports/my run/report.md").read_text()
    # It has compiled a kernel, with the compiler that it downloaded into its cache.
    (nvcc,) = (line for line in run("fairlap", "doctor").stdout.splitlines() if " nvcc  " in line)
    assert nvcc.startswith("ok") and str(home / "my cache") in nvcc
    shutil.rmtree(home)  # a gigabyte or more


def test_help_imports_nothing_heavy():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fairlap", "--help"],
        cwd=CHECKOUT / "harness",
        capture_output=True,
        text=True,
    ).stderr
    assert "fairlap.cli" in imports
    assert not [name for name in ("torch", "numpy", "pandas", "matplotlib") if name in imports]
