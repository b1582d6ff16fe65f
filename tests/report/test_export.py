"""The exports, the Makefile's gate and microbench, against the real tools."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from pytest_benchmark.stats import Stats

from fairlap.common.paths import CHECKOUT
from fairlap.results.records import Telemetry
from stored import make_run, save, void


def test_pytest_benchmark_compares_two_exports(cli):
    for name, scale in [("before", 1), ("after", 2)]:
        run = save(make_run({"fast": scale}, noise=0), Path(name))
        assert cli("export", run, "--format", "pytest-benchmark", "--out", f"{name}.json")[0] == 0
    command = [sys.executable, "-m", "pytest_benchmark", "compare", "before.json", "after.json"]
    table = subprocess.check_output([*command, "--columns=median", "--time-unit=us"], text=True)
    rows = [line.split() for line in table.splitlines() if "size=2/fast/cold" in line]
    assert [row[1:3] for row in rows] == [["(before)", "30.0000"], ["(after)", "60.0000"]]


def test_the_exported_statistics_are_those_that_pytest_benchmark_computes(cli):
    run = save(make_run(noise=0.1, rounds=31), Path("run"))
    exported = json.loads(cli("export", run, "--format", "pytest-benchmark")[1])["benchmarks"][0]
    theirs = Stats()
    for seconds in exported["stats"]["data"]:
        theirs.update(seconds)
    assert set(Stats.fields) <= set(exported["stats"])
    for field in ("min", "max", "mean", "stddev", "median", "rounds", "ops", "stddev_outliers"):
        assert exported["stats"][field] == pytest.approx(getattr(theirs, field))


def test_github_action_benchmark_gets_only_times_that_were_verified(cli):
    run = make_run(noise=0, cases=1)
    void(run.cases[0], "old", "wrong")
    entries = json.loads(
        cli("export", save(run, Path("r")), "--format", "github-action-benchmark")[1]
    )
    assert entries[0] == {
        "name": "sweep/size=1/fast/cold",
        "unit": "us",
        "value": 30,
        "range": "29.9995 to 30.0005",
        "extra": "H100",
    }
    assert len(entries) == 10 and not any("/old/" in entry["name"] for entry in entries)


def make(target, **variables):
    settings = (f"{name}={value}" for name, value in variables.items())
    command = ["make", target, f"PYTHON={sys.executable}", *settings]
    # pytest-benchmark measures nothing if it finds itself under xdist.
    env = {name: value for name, value in os.environ.items() if "XDIST" not in name}
    return subprocess.run(command, cwd=CHECKOUT, env=env, capture_output=True, text=True)


@pytest.mark.slow
def test_make_regress_runs_and_compares(tmp_path):
    options = {"RUN": tmp_path / "new", "ARGS": "ngram_latency --quick --only cpu_serial"}
    assert "is not a run" in make("regress", BASELINE=tmp_path, **options).stderr
    assert not list(tmp_path.iterdir())
    result = make("regress", COMPARE_ARGS="--force", **options)
    assert result.returncode and "cases missing" in result.stdout


@pytest.mark.slow
def test_microbench_saves_and_fails_on_a_slowdown(tmp_path):
    flags = f"--experiment ngram_latency -k cpu_serial --benchmark-storage={tmp_path}"
    assert make("microbench", ARGS=f"{flags} --benchmark-autosave").returncode == 0
    (saved,) = tmp_path.rglob("*.json")
    document = json.loads(saved.read_text())
    (benchmark,) = document["benchmarks"]
    assert benchmark["params"]["impl"] == "cpu_serial" and benchmark["stats"]["rounds"] == 31

    # The saved time is rewritten, so that the outcome does not depend on this machine's speed.
    for seconds, fails in [(1e3, False), (1e-15, True)]:
        benchmark["stats"]["median"] = seconds
        saved.write_text(json.dumps(document))
        gate = f"{flags} --benchmark-compare --benchmark-compare-fail=median:10%"
        result = make("microbench", ARGS=gate)
        assert bool(result.returncode) == ("regressed" in result.stderr) == fails


@pytest.mark.parametrize("script", ["nvbench_compare", "nvbench_compare_robust"])
def test_nvbenchs_own_scripts_compare_two_exports(cli, script):
    for name, scale in [("before", {}), ("after", {"fast": 2, "old": 0.5})]:
        run = make_run(scale)
        for case in run.cases:
            case.telemetry = Telemetry(sm_clocks_mhz=[1980])
        void(run.cases[0], "theirs", "wrong")
        arguments = save(run, Path(name)), "--format", "nvbench", "--out", f"{name}.json"
        assert cli("export", *arguments)[0] == 0
    command = [sys.executable, "-m", f"cuda.bench.scripts.{script}", "--no-color"]
    found = subprocess.run([*command, "before.json", "after.json"], capture_output=True, text=True)
    tables = dict(
        part.split("\n", 1) for part in found.stdout.partition("# Summary")[0].split("# sweep/")[1:]
    )
    expected = {"fast": ("SLOW", 3), "old": ("FAST", 3), "theirs": ("SAME", 2)}
    assert all(tables[name].count(verdict) == rows for name, (verdict, rows) in expected.items())
    assert "WARNING" not in found.stdout and re.search(r"\| +(29\.9|30\.0)\d+ .*us", tables["fast"])


def test_a_run_without_a_gpu_has_no_nvbench_export(cli):
    code, _, err = cli("export", save(make_run(gpu=None), Path("run")), "--format", "nvbench")
    assert code == 2 and "this run has none" in err
