"""--cccl, on trees made from the installed headers."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from fairlap.benchmarks.catalog import FAMILIES
from fairlap.errors import FairlapError
from fairlap.jit import Library, build_all
from fairlap.jit.cccl import cccl, chosen_cccl
from fairlap.measure.timing.device import DEVICE_LIBRARY
from fairlap.results.folder import read_run
from fairlap.run.experiment import load_experiments
from fairlap.topk.backends import OP_LIBRARY

TOP_K = "cub/device/device_batched_topk.cuh"


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """Laid out as CCCL's repository is, and with a header of its own."""
    tree = tmp_path / "my cccl"
    parts = {
        "cub": "cub",
        "thrust": "thrust",
        "cuda": "libcudacxx/include",
        "nv": "libcudacxx/include",
    }
    for part, home in parts.items():
        shutil.copytree(cccl().include / part, tree / home / part)
    (tree / "cub/cub/mine.cuh").write_text("#define MINE 1\n")
    monkeypatch.setenv("FAIRLAP_CCCL", str(tree))
    return tree


@pytest.mark.slow
def test_a_checkout_is_built_against_and_named(checkout, tmp_path, monkeypatch):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-C", checkout]
    for command in (["init", "-q"], ["commit", "-qm", "empty", "--allow-empty"]):
        subprocess.run([*git, *command], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert commit in str(chosen_cccl()) and chosen_cccl().sha256 != cccl().sha256

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    (tmp_path / "good.cu").write_text("#include <cub/mine.cuh>\nstatic_assert(MINE);")
    (tmp_path / "bad.cu").write_text("int f() { return first; }\nint g() { return second; }")
    good, bad = Library(tmp_path / "good.cu"), Library(tmp_path / "bad.cu")
    assert build_all([good, bad]) == {
        bad: 'bad.cu does not build: bad.cu(1): error: identifier "first" is undefined'
    }
    assert not any("my cccl" in word for word in DEVICE_LIBRARY.compiler().command)
    monkeypatch.delenv("FAIRLAP_CCCL")
    with pytest.raises(FairlapError, match=r"mine\.cuh"):
        build_all([good])


@pytest.mark.slow
def test_an_untested_cccl_that_does_not_build_says_so(checkout, tmp_path, monkeypatch):
    header = checkout / "libcudacxx/include/cuda/std/__cccl/version.h"
    header.write_text(re.sub(r"(define CCCL_VERSION) \d+", r"\1 9009000", header.read_text()))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    (tmp_path / "bad.cu").write_text("#error renamed")
    (error,) = build_all([Library(tmp_path / "bad.cu")]).values()
    assert re.fullmatch(
        r"CCCL 9\.9\.0 is untested \(.* 3\.6\), and bad\.cu does not .*renamed", error
    )


def test_the_installed_cccl_is_the_tested_one():
    assert cccl().is_tested


def test_an_include_folder_will_do(monkeypatch):
    monkeypatch.setenv("FAIRLAP_CCCL", str(cccl().include))
    assert chosen_cccl() == cccl()


def test_a_folder_without_cccl_is_refused(cli):
    code, _, err = cli("run", "ngram_latency", "--cccl", ".")
    assert code == 2 and "holds no CCCL" in err


def test_cub_upstream_runs_where_the_tree_has_padding(checkout):
    def names():
        return load_experiments(["topk_k"], FAMILIES)[0].implementations

    assert "cub_upstream" not in names()
    (checkout / "cub" / TOP_K).write_text("static auto OutputPadding();")
    assert "cub_upstream" in names()


def test_sorted_cases_are_unsupported_where_the_tree_cannot_sort(checkout, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    (sweep,) = load_experiments(["cub_segmented"], FAMILIES)
    (stock,) = (one for one in sweep.family.implementations if one.name == "cub_unpadded")

    def built():
        return {
            one.axes.sorted for one in sweep.cases if {*stock.libraries(one.axes)} - {OP_LIBRARY}
        }

    assert built() == {False, True}
    (checkout / "cub" / TOP_K).write_text(
        "currently only implements cuda::execution::output_ordering::unsorted output"
    )
    assert built() == {False}


@pytest.mark.gpu
@pytest.mark.slow
def test_what_a_tree_cannot_build_is_skipped(cli, checkout):
    (checkout / "cub" / TOP_K).write_text("#error not in this branch\n")
    assert cli("run", "topk_k", "--set", "k=8", "--quick", "--out", "run")[0] == 0
    run = read_run(Path("run"))
    found = {one.impl: (one.status, one.reason) for one in run.cases[0].measurements}
    assert found["torch_topk"] == found["read_floor"] == ("ok", "")
    assert found["cub_fused"][0] == "skipped" and "not in this branch" in found["cub_fused"][1]
    assert run.header.settings.cccl == "my cccl" and "/" not in found["cub_fused"][1]
