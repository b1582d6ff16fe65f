"""From a step to its commit, with real git and the commands that `history` prints."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fairlap.analysis.compare import judge
from fairlap.errors import FairlapError
from fairlap.results.records import DataFile
from fairlap.run.bisect import is_past_the_change
from processes import fairlap
from repositories import commit, git
from stored import make_run, save, void

# Its time is scripted: a file says it, in the plug-in's repository or else in CCCL's.
PLUGIN = """
import os
from dataclasses import replace
from pathlib import Path

import fairlap.run.runner
from fakes import FakeTimer, doubler, doubling_experiment

fairlap.run.runner.make_timers = lambda gpu: {"wall": FakeTimer()}
us = float(Path(os.environ.get("FAIRLAP_CCCL") or Path(__file__).parent, "time.txt").read_text())
family = doubling_experiment(doubler("mine", us)).family
FAMILIES = [replace(family, experiments={"sweep": {"axes": {"size": [4]}}})]
"""
CCCL = {"libcudacxx/include/cuda/std/__cccl/version.h": "", "cub/cub/cub.cuh": ""}


def commits_of(folder, files, times):
    for number, us in enumerate(times):
        commit(folder, files | {"time.txt": str(us), "number": str(number)})
    return git(folder, "rev-list --reverse HEAD").split()


def run_printed_commands(history_output, repository, tmp_path):
    script = re.search(r"^git bisect start .*(\ngit .*)+", history_output, re.MULTILINE)[0]
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/fairlap").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m fairlap "$@"')
    (tmp_path / "bin/fairlap").chmod(0o755)
    paths = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "PYTHONPATH": ":".join(sys.path)}
    options = {"cwd": repository, "env": os.environ | paths, "capture_output": True, "text": True}
    return subprocess.run(["sh", "-ec", script], **options)


def first_bad_commit(history_output, repository, tmp_path):
    shell = run_printed_commands(history_output, repository, tmp_path)
    assert shell.returncode == 0, shell.stderr
    return git(repository, "rev-parse refs/bisect/bad")


@pytest.mark.slow
def test_a_slowdown_in_a_plugins_repository_past_a_commit_that_is_broken(cli, tmp_path):
    repository = tmp_path / "mine"
    commits = commits_of(repository, {"mine.py": PLUGIN}, [10, 10, "broken", 10, 50])
    for end in (0, -1):
        git(repository, f"checkout --quiet {commits[end]}")
        command = "run", "sweep", "--plugin", "mine.py", "--out", tmp_path / "runs" / str(end)
        assert fairlap(*command, cwd=repository)[0] == 0
    code, out, _ = cli("history", "runs")
    assert code == 1 and "in the repository of mine.py" in out
    assert first_bad_commit(out, repository, tmp_path) == commits[4]
    assert f"skip: [{commits[2]}]" in git(repository, "bisect log")


def step_in_cccl(cli, repository, times, scales):
    """The commits have these times. Two stored runs, of the first and the last, have the scales."""
    commits = commits_of(repository, CCCL, times)
    (repository / "mine.py").write_text(PLUGIN)
    for day, (end, scale) in enumerate(zip((0, -1), scales, strict=True), 1):
        run = make_run({"fast": scale}, gpu="H100", day=day, only=["fast"])
        run.header.provenance.cccl = f"3.6.0 (headers {day}, commit {commits[end]})"
        run.header.settings.plugins = [DataFile(kind="plugin", name="mine.py", sha256="a")]
        save(run, Path("runs", str(day)))
    out = cli("history", "runs")[1]
    faster = commits[0 if scales[0] < scales[1] else -1]
    assert f"--require-gpu --plugin mine.py --only fast --cccl . --base {faster[:10]}" in out
    return commits, out.replace(" --require-gpu", "").replace("--only fast", "--only mine")


@pytest.mark.slow
def test_an_improvement_in_a_cccl_checkout(cli, tmp_path):
    commits, out = step_in_cccl(cli, tmp_path / "cccl", [50, 50, 10, 10], scales=(5, 1))
    assert first_bad_commit(out, tmp_path / "cccl", tmp_path) == commits[2]


@pytest.mark.slow
@pytest.mark.parametrize("scales", [(1, 5), (5, 1)])
def test_a_step_with_another_cause_is_blamed_on_no_commit(cli, tmp_path, scales):
    _, out = step_in_cccl(cli, tmp_path / "cccl", [10] * 4, scales)
    shell = run_printed_commands(out, tmp_path / "cccl", tmp_path)
    assert shell.returncode and shell.stdout.count("### ") == 1  # one verdict
    assert "is the first bad commit" not in shell.stdout


def test_a_plugin_that_is_in_another_folder_is_named(cli):
    commits_of(Path(), {"bench/mine.py": PLUGIN}, [10])
    status, _, error = cli("regress", "--plugin", "mine.py", "--base", "HEAD")
    assert status == 2 and "--plugin mine.py: no such file" in error


@pytest.mark.parametrize("outcome", [("skipped", "build"), ("error",), ("wrong",)])
def test_a_kernel_with_no_time_says_nothing_of_its_commit(outcome):
    new, slower = make_run(), make_run({"old": 2})
    for case in new.cases + slower.cases:
        void(case, "fast", *outcome)
    with pytest.raises(FairlapError, match="fast has no time"):
        is_past_the_change(judge(make_run(), new), None)
    assert is_past_the_change(judge(make_run(), slower), None)
    assert not is_past_the_change(judge(make_run(), make_run({"fast": 0.5})), None)


@pytest.mark.parametrize("flags", ["", "--base nowhere", "--base HEAD --no-such-flag"])
def test_no_mistake_makes_a_commit_bad(cli, flags):
    assert cli("regress", "--bisect", *flags.split())[0] == 125
