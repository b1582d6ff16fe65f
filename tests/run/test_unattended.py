"""Crashes, hangs, signals and full disks, with real processes."""

import resource
import shutil
import signal
import threading
from pathlib import Path

import psutil
import pytest

from fairlap.measure.gpu_lock import gpu_lock
from fairlap.results.folder import read_run
from processes import PLUGINS, fairlap, finish, start, wait_until

pytestmark = pytest.mark.slow

RUN = "run", "sizes", "--plugin", "accidents.py", "--quick", "--out", "run"
WAITING = *RUN, "--only", "good,wait"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    shutil.copy(PLUGINS / "accidents.py", tmp_path)
    monkeypatch.chdir(tmp_path)


def failures(folder="run"):
    run = read_run(Path(folder))
    assert len(run.cases) == len(run.header.planned)
    return {
        (case.case, one.impl): f"{one.status}: {one.reason}"
        for case in run.cases
        for one in case.measurements
        if one.status != "ok"
    }


def test_a_crash_or_a_hang_costs_only_its_own_case():
    code, out, _ = fairlap(*RUN, "--only", "good,also_good,segfault,exit,hang", "--timeout", 3)
    assert code == 1 and "ERROR: segfault" in out
    assert failures() == {
        ("size=8", "segfault"): "error: its process died of SIGSEGV",
        ("size=8", "exit"): "error: it ended its process, with status 0",
        ("size=8", "hang"): "error: it hung for 3 s (see --timeout)",
    }
    survivors = [one for one in read_run(Path("run")).cases[1].measurements if one.rounds]
    assert len(survivors) == 2 and len({len(one.rounds) for one in survivors}) == 1


@pytest.mark.gpu
def test_a_spoilt_cuda_context_costs_only_its_own_case():
    only = "good_on_gpu,poison,spin,synchronise"
    assert fairlap(*RUN, "--only", only, "--timeout", 4)[0] == 1
    found = failures()
    assert set(found) == {("size=8", name) for name in ("poison", "spin", "synchronise")}
    assert "assert" in found["size=8", "poison"] and "hung" in found["size=8", "spin"]


def test_one_that_keeps_hanging_is_not_waited_for():
    fairlap(*RUN, "--only", "good,always_hang", "--timeout", 2, "--set", "size=1,2,3,4,5")
    assert ["not tried" in reason for reason in failures().values()] == [False] * 3 + [True] * 2


def test_a_death_outside_any_implementation_costs_that_case():
    assert fairlap(*RUN, "--set", "size=13,16")[0] == 1
    assert set(failures()) == {("size=13", "good"), ("size=13", "also_good")}
    assert "outside any implementation" in failures()["size=13", "good"]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_is_reported_and_resumed(cli, stop):
    run = start(*WAITING, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_until(lambda: Path("waiting").exists() and Path("waiting").read_text())
    child = psutil.Process(int(Path("waiting").read_text()))
    run.send_signal(stop)
    code, _, err = finish(run)
    wait_until(lambda: is_gone(child))
    if stop != signal.SIGKILL:
        assert code == 130 and "holds 1 of 3 cases" in err and "Traceback" not in err
    assert cli("report", "run")[0] == 0

    kept = Path("run/measurements.jsonl").read_bytes()
    Path("go").touch()
    assert fairlap(*WAITING, "--resume")[0] == 0
    assert not failures() and Path("run/measurements.jsonl").read_bytes().startswith(kept)


def test_a_full_disk_keeps_the_finished_cases(cli):
    command = *RUN, "--set", f"size={','.join(map(str, range(20, 80)))}"
    assert cli(*command[:-3], "warm", "--set", "size=1")[0] == 0  # the build cache needs room

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))

    code, _, err = fairlap(*command, preexec_fn=small_disk)
    assert code == 2 and "Make room" in err and "--resume --out run" in err
    assert 0 < len(read_run(Path("run")).cases) < 60
    assert fairlap(*command, "--resume")[0] == 0 and not failures()


def test_two_runs_cannot_write_to_one_folder(cli):
    first = start(*WAITING)
    wait_until(Path("waiting").exists)
    assert "is in use" in cli(*WAITING)[2]
    assert "another run is writing" in cli(*WAITING, "--resume")[2]
    Path("go").touch()
    assert finish(first)[0] == 0 and not failures()


def test_an_edit_during_the_run_is_not_mixed_in():
    run = start(*RUN, "--only", "good,wait", "--timeout", 3)
    wait_until(Path("waiting").exists)
    Path("accidents.py").write_text(Path("accidents.py").read_text() + "# edited\n")
    code, _, err = finish(run)
    assert code == 2 and "the plug-ins changed while the run was under way" in err


def test_a_turn_waits_for_the_one_before(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    order = []

    def take(card):
        with gpu_lock(card):
            order.append(card)

    with gpu_lock("a"):
        second = threading.Thread(target=take, args=["a"])
        second.start()
        wait_until(lambda: "waiting for another fairlap" in capsys.readouterr().err)
        take("b")
    second.join()
    assert order == ["b", "a"]


@pytest.mark.gpu
def test_two_runs_on_one_gpu_take_turns():
    first = start(*RUN, "--only", "good_on_gpu,wait", "--device", 0)
    wait_until(Path("waiting").exists)
    second = start(*RUN[:-1], "second", "--only", "good_on_gpu")
    assert any("waiting for another fairlap" in line for line in second.stderr)
    assert not Path("second").exists()
    Path("go").touch()
    assert finish(first)[0] == finish(second)[0] == 0
    assert not failures() and not failures("second")


@pytest.mark.parametrize(
    ("visible", "message"), [("0", "shows 1 of the GPUs"), ("0,99", "--device 1: no GPU")]
)
def test_a_device_that_is_not_there_is_refused(visible, message):
    code, _, err = fairlap(*RUN, "--device", 1, env={"CUDA_VISIBLE_DEVICES": visible})
    assert code == 2 and message in err


def test_check_names_the_case_that_crashes():
    code, out, _ = fairlap("check", "segfault", "good", "--plugin", "accidents.py")
    assert code == 1 and "good: 3 passed" in out
    assert "FAILS on sizes/size=8" in out and "SIGSEGV" in out and "x: int64[8]" in out
