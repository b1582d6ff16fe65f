import re
import shutil
import subprocess
from pathlib import Path

import pytest

from fairlap.common.paths import CHECKOUT

ONE_CASE = "profile", "topk_k", "--only", "native", "--where", "k=8"


def test_without_ncu_it_says_where_to_get_it(cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    code, _, err = cli(*ONE_CASE)
    assert code == 2 and "developer.nvidia.com/nsight-compute" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("topk_k --only native,cub_fused", "one implementation"),
        ("topk_k topk_batch --only native", "one experiment"),
        ("topk_k --only native --out mine", "mine.ncu-rep is in use"),
        ("topk_k --only native -- -o theirs", "Name the report with --out"),
    ],
)
def test_what_is_refused(cli, arguments, message):
    Path("mine.ncu-rep").write_text("kept")
    code, _, err = cli("profile", *arguments.split())
    assert code == 2 and message in err and Path("mine.ncu-rep").read_text() == "kept"


def test_without_a_gpu_it_says_so(cli, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr("fairlap.run.profile.why_no_gpu", lambda: "no GPU: none in this test")
    code, _, err = cli(*ONE_CASE)
    assert code == 2 and "none in this test. Profile on a GPU machine" in err


@pytest.fixture
def ncu(monkeypatch):
    if not shutil.which("ncu"):
        pytest.skip("ncu is not installed")
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT / "harness"), prepend=":")


@pytest.mark.gpu
def test_several_cases_are_listed(cli, ncu):
    code, _, err = cli(*ONE_CASE[:4], "--set", "rows=1,2")
    assert code == 2 and "8 cases" in err and re.search(r"rows=2,k=64|k=64,rows=2", err)


@pytest.mark.gpu
def test_the_report_holds_that_launch_alone(cli, ncu):
    code, out, _ = cli(*ONE_CASE, "--out", "100%p", "--", "--metrics", "gpu__time_duration.sum")
    assert code == 0 and "Report: 100%p.ncu-rep" in out
    table = subprocess.check_output(["ncu", "--import", "100%p.ncu-rep", "--csv"], text=True)
    (row,) = table.splitlines()[1:]
    assert "select_streamed_rows" in row
