"""Which nvcc is used, and when one is downloaded. pip is pointed at wheels that the test makes."""

import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from fairlap.jit import Library, library, toolchain, toolkit
from fairlap.jit.toolkit import TESTED_TOOLKIT, CannotBuild, find_nvcc, find_or_download_nvcc
from wheels import make_wheel

EXTRAS = {"nvcc": "cuda-nvcc", "nvvm": "nvvm", "crt": "cuda-crt", "cudart": "cuda-runtime"}
NVCC = "nvidia/cu13/bin/nvcc"


def publish(folder, version, **other_versions):
    for extra, part in EXTRAS.items():
        files = {NVCC: f"#!/bin/sh\necho V{version}"} if extra == "nvcc" else {}
        if own := other_versions.get(extra, version):
            make_wheel(folder, f"nvidia-{part}", own, files=files)
    pins = [f"nvidia-{part}; extra == '{extra}'" for extra, part in EXTRAS.items()]
    make_wheel(folder, "cuda-toolkit", TESTED_TOOLKIT, pins)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Has no nvcc but that in `site`, and no index but `wheels`."""
    real_which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: None if name == "nvcc" else real_which(name))
    monkeypatch.setattr(toolkit, "cuda_program", lambda name: real_which(tmp_path / "site" / NVCC))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    monkeypatch.setenv("FAIRLAP_CACHE", str(tmp_path / "cache"))
    return tmp_path


@pytest.mark.parametrize(
    ("version", "others", "is_used"),
    [
        ("13.0.88", {"cudart": "13.0.96"}, True),
        ("13.5.37", {}, True),
        ("13.5.37", {"cudart": "13.0.96"}, False),
        ("13.0.88", {"nvvm": "13.5.37"}, False),
        ("13.0.88", {"crt": None}, False),
        ("12.9.86", {}, False),
    ],
)
def test_the_environments_nvcc_is_used_only_if_its_parts_match(machine, version, others, is_used):
    publish(machine / "own", version, **others)
    for wheel in (machine / "own").iterdir():
        zipfile.ZipFile(wheel).extractall(machine / "site")
    (machine / "site" / NVCC).chmod(0o755)
    assert find_nvcc() == (str(machine / "site" / NVCC) if is_used else None)


@pytest.mark.slow
def test_a_missing_nvcc_is_downloaded_once_into_the_cache(machine, capsys):
    with pytest.raises(CannotBuild, match=r"none could be downloaded \(pip says.*on PATH"):
        find_or_download_nvcc()
    capsys.readouterr()
    publish(machine / "wheels", "13.0.88")
    with ThreadPoolExecutor(3) as pool:
        (nvcc,) = set(pool.map(lambda _: find_or_download_nvcc(), range(3)))
    assert nvcc.startswith(str(machine / "cache")) and toolkit.nvcc_version(nvcc) == "13.0.88"
    assert capsys.readouterr().err.count("downloading nvcc") == 1


@pytest.mark.slow
def test_a_built_cache_downloads_nothing(tmp_path, monkeypatch, request):
    nvcc = find_or_download_nvcc()
    request.getfixturevalue("machine")
    monkeypatch.setattr(library, "cuda_compiler", toolchain.cuda_compiler.__wrapped__)
    (tmp_path / "answer.cu").write_text('extern "C" int f() { return 7; }')
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda device: (9, 0))
    with monkeypatch.context() as building:
        building.setattr(toolkit, "cuda_program", lambda name: nvcc)
        built = Library(tmp_path / "answer.cu").file()
    monkeypatch.setattr(toolkit, "_download", pytest.fail)
    assert Library(tmp_path / "answer.cu").file() == built
