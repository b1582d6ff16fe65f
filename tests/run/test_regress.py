import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from fairlap.common.git import ask_git
from fairlap.common.paths import CHECKOUT
from fairlap.jit.cccl import cccl
from fairlap.results.folder import RunWriter, read_run
from fairlap.results.records import Telemetry
from fairlap.run.regress import measure_and_judge
from repositories import commit, git
from stored import make_run, save, void


@dataclass
class Scripted:
    """A side whose each measurement takes the cases it lacks from the next of `runs`."""

    name: str
    runs: list
    log: list

    def measure(self, folder):
        run = self.runs.pop(0)
        if folder.exists():
            held = {case.case for case in read_run(folder).cases}
            run.cases = [case for case in run.cases if case.case not in held]
            writer = RunWriter(folder)
            for case in run.cases:
                writer.append(case)
            writer.close()
        else:
            save(run, folder)
        self.log.append((self.name, [case.axes["size"] for case in run.cases]))
        return read_run(folder)


def second_case_slow():
    run = make_run()
    run.cases[1] = make_run({"fast": 1.3}).cases[1]
    return run


@pytest.fixture
def regress(tmp_path):
    def run(bases, news):
        log = []
        sides = Scripted("base", bases, log), Scripted("new", news, log)
        return *measure_and_judge(*sides, tmp_path), log

    return run


@pytest.mark.parametrize(("again", "failed"), [(make_run, False), (second_case_slow, True)])
def test_a_slow_case_is_measured_again_in_the_other_order(regress, tmp_path, again, failed):
    bases = [make_run(), make_run()]
    for run in bases:
        for case in run.cases:
            case.case = f"old {case.case}"
    comparison, repeated, log = regress(bases, [second_case_slow(), again()])
    assert log == [("base", [1, 2, 3]), ("new", [1, 2, 3]), ("new", [2]), ("base", [2])]
    assert (comparison.failed, repeated) == (failed, 1)
    assert (tmp_path / "new/replaced.jsonl").read_text().count("\n") == 1


def test_a_throttled_base_is_measured_again(regress):
    throttled = make_run()
    throttled.cases[2].telemetry = Telemetry(throttled_by=["power cap"])
    comparison, repeated, _ = regress([throttled, make_run()], [make_run(), make_run()])
    assert repeated == 1 and not comparison.obstacles


def test_a_wrong_result_gets_no_second_try(regress):
    new = second_case_slow()
    void(new.cases[1], "old", "wrong")
    comparison, repeated, _ = regress([make_run()], [new])
    assert comparison.failed and not repeated


@pytest.fixture
def repository(cli):
    return commit(Path.cwd(), {"mine.py": "old"})


def test_a_plugin_that_the_base_lacks_is_refused(cli, repository):
    git(repository, "mv mine.py moved.py")
    code, _, err = cli("regress", "--base", "HEAD", "--plugin", "moved.py")
    assert code == 2 and "HEAD has no moved.py" in err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "give one of"),
        ("--base HEAD --base-cccl .", "give one of"),
        ("--base nowhere", "no such commit"),
        ("--base=--all", "no such commit"),
        ("--base HEAD", "would change nothing"),
        ("--base HEAD --out .", "in use"),
    ],
)
def test_what_is_refused(cli, repository, flags, message):
    code, _, err = cli("regress", *flags.split())
    assert code == 2 and message in err and not Path("results").exists()


@pytest.mark.slow
def test_the_oldest_base_that_works(cli, monkeypatch, tmp_path):
    if not ask_git(CHECKOUT, "rev-parse", "--verify", "7a3dcb0^{commit}"):
        pytest.skip("this copy has no history")
    monkeypatch.chdir(CHECKOUT)
    flags = "--base 7a3dcb0 --only cpu --quick --force --set rows=2 --set width=4096 --set k=8"
    code, out, _ = cli("regress", "topk_k", "topk_routing", *flags.split(), "--out", tmp_path / "a")
    base, new = (read_run(tmp_path / "a" / name).header for name in ("base", "new"))
    assert base.provenance.commit.startswith("7a3dcb0")
    assert (len(base.experiments), len(new.experiments)) == (2, 2)
    # The verdict depends on the host's speed. That one was reached does not.
    assert code in (0, 1) and " gated times" in out
    assert (tmp_path / "a/comment.md").read_text() == out


@pytest.mark.slow
def test_each_side_gets_its_own_cccl(cli):
    for name in ("main", "branch"):
        shutil.copytree(cccl().include, name)
    flags = "--only cpu --quick --force --set rows=2 --set width=4096 --set k=8 --out runs"
    code, out, _ = cli(
        "regress", "topk_k", "--base-cccl", "main", "--cccl", "branch", *flags.split()
    )
    base, new = (read_run(Path("runs", name)).header.settings for name in ("base", "new"))
    assert code in (0, 1) and "Of 2 gated times" in out
    assert (base.cccl, new.cccl) == ("main", "branch")
