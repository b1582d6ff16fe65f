"""`compare` and `history` share one rule, and neither passes what it did not measure."""

import copy
import os
from pathlib import Path

import pytest

from fairlap.analysis.change import PEER, allowance_for
from fairlap.analysis.compare import judge
from fairlap.analysis.history import histories
from fairlap.common.paths import CHECKOUT
from fairlap.report.history import site
from fairlap.report.history.findings import history_findings
from fairlap.results.folder import read_run
from fairlap.results.records import DataFile, Run
from stored import make_run, observe, save, void

EXPERIMENT = "topk_serving"


@pytest.fixture(scope="module")
def reference():
    run = read_run(CHECKOUT / "results/h100")
    (info,) = run.header.experiments = [e for e in run.header.experiments if e.name == EXPERIMENT]
    info.cases = info.cases[:4]
    return Run(run.header, [case for case in run.cases if case.experiment == EXPERIMENT][:4])


@pytest.fixture
def base(reference):
    return copy.deepcopy(reference)


@pytest.fixture
def new(reference):
    run = copy.deepcopy(reference)
    run.header.provenance.started, run.header.provenance.commit = "2099-01-01T00:00:00+00:00", "new"
    return run


@pytest.fixture
def gates(cli, monkeypatch):
    """Asserts the same exit code and words from both commands."""
    monkeypatch.setattr(site, "write_site", lambda *_: [])

    def check(base, new, code, *words):
        folders = save(base, Path("runs/base")), save(new, Path("runs/new"))
        for command in (["compare", *folders, "--subset"], ["history", "runs"]):
            found, out, err = cli(*command)
            text = " ".join((out + err).split())
            assert found == code and all(word in text for word in words), text
            assert not code or not ("no regression" in text or "No step, and no drift" in text)

    return check


def slow(run, factor, impl="native"):
    for case in run.cases:
        for one in case.measurements:
            if one.impl == impl:
                one.rounds = [[factor * us for us in samples] for samples in one.rounds]


def rename(run):
    for case in run.cases:
        case.case = f"rows=2 {case.case}"
    run.header.experiments[0].cases = [case.case for case in run.cases]


@pytest.mark.parametrize(("factor", "code"), [(1, 0), (50, 1)])
@pytest.mark.parametrize("experiment", [EXPERIMENT, "renamed"])
def test_renamed_cases_are_compared(gates, base, new, factor, code, experiment):
    rename(new)
    slow(new, factor)
    new.header.experiments[0].name = experiment
    for case in new.cases:
        case.experiment = experiment
    gates(base, new, code)
    assert not judge(base, new).gaps


@pytest.mark.parametrize("stored", [True, False])
def test_a_new_axis_is_compared_at_its_default(base, new, stored):
    others = copy.deepcopy(new)
    slow(others, 2)
    rename(others)
    for run, value in ((new, "plain"), (others, "fancy")):
        for case in run.cases:
            case.axes["mode"] = value
    new.cases = others.cases + new.cases if stored else new.cases + others.cases
    for family in new.header.families * stored:
        family.defaults["mode"] = "plain"
    for found in (judge(base, new), judge(new, base, subset=True)):
        assert {time.change.ratio for time in found.times} == {1} and not found.obstacles


def test_one_name_for_other_axes_is_not_one_case(gates, base, new):
    for case in new.cases:
        case.axes["sorted"] = True
    gates(base, new, 2, "the inputs differ")


def test_a_renamed_data_file_is_the_same_file(base, new):
    for run, name in ((base, "a.npz"), (new, "b.npz")):
        run.header.settings.data = [DataFile(kind="scores", name=name, sha256="same")]
        for case in run.cases:
            case.axes["scores"] = name
    assert not judge(base, new).obstacles and not judge(base, new).gaps


def test_stock_cub_is_gated(gates, base, new):
    for run in (base, new):
        for case in run.cases:
            case.measurements = [one for one in case.measurements if one.impl != "cub_unpadded"]
            for one in case.measurements:
                one.impl = one.impl.replace("cub_fused", "cub_unpadded")
    slow(new, 2, "cub_unpadded")
    gates(base, new, 1, "cub_unpadded")


@pytest.mark.parametrize(("factor", "code"), [(1.3, 2), (2, 1)])
def test_a_throttled_base_passes_nothing(gates, base, new, factor, code):
    slow(base, 1.3)
    observe(base, throttled_by=["power cap"])
    slow(new, factor)
    gates(base, new, code, *["measure the base again"] * (code == 2))


@pytest.mark.parametrize(("factor", "code"), [(1.3, 2), (1, 0)])
def test_a_shared_gpu_blames_no_commit(gates, base, new, factor, code):
    slow(new, factor)
    observe(new, other_processes=1)
    gates(base, new, code, *["measure again"] * (code == 2))
    assert not histories([base, new], None)[0].steps


@pytest.mark.parametrize(
    ("mhz", "factor", "code"),
    [((1980, 1410), 1.4, 2), ((1980, 1410), 3, 1), ((1980, 1410), 1, 0), ((1410, 1980), 1, 2)],
)
def test_another_clock_is_named(gates, base, new, mhz, factor, code):
    observe(base, mhz[0])
    observe(new, mhz[1])
    slow(new, factor)
    gates(base, new, code, *["1,410 MHz", "1,980 MHz"] * (code == 2))
    assert not histories([base, new], None)[0].steps


def test_a_noisy_time_that_looks_far_slower_is_inconclusive(gates, cli, base, new):
    for case in new.cases:
        for one in case.measurements:
            if one.impl == "native":
                one.rounds = [[one.median_us * factor] for factor in (1.5, 2, 2.7)]
    new.header.settings.quick = True
    gates(base, new, 2, "inconclusive")
    assert "The new run was --quick" in cli("compare", "runs/base", "runs/new")[1]


@pytest.mark.parametrize(("factor", "code"), [(2, 1), (1, 2)])
def test_one_changed_input_hides_no_slowdown(gates, base, new, factor, code):
    new.cases[0].input_sha256 = "other"
    slow(new, factor)
    gates(base, new, code)
    assert {time.key.case for time in judge(base, new).doubted} == {new.cases[0].case}


@pytest.mark.parametrize("renamed", [False, True])
@pytest.mark.parametrize(("kept", "code"), [(2, 1), (0, 2)])
def test_a_run_that_was_cut_short(gates, base, new, kept, code, renamed):
    if renamed:
        rename(new)
    del new.cases[kept:]
    gates(base, new, code)


@pytest.mark.parametrize("missing", ["build", "gpu"])
def test_a_run_that_is_unbuilt_or_lost_its_gpu(gates, base, new, missing):
    for case in new.cases:
        for impl in {one.impl for one in case.measurements} if missing == "gpu" else ["native"]:
            void(case, impl, "skipped", missing)
    if missing == "gpu":
        new.header.provenance.gpu = None
    gates(base, new, 1, "missing")


@pytest.mark.parametrize("file", ["run.json", "measurements.jsonl"])
@pytest.mark.parametrize(("damaged", "code"), [(0, 2), (1, 0), (2, 2)])
def test_only_the_pinned_and_the_latest_run_must_be_readable(cli, monkeypatch, file, damaged, code):
    monkeypatch.setattr(site, "write_site", lambda *_: [])
    for day in range(3):
        folder = save(make_run(day=day + 1), Path("runs", str(2 - day)))
        if day == damaged:
            (folder / file).write_text("{\n")
        for path in folder.iterdir():
            os.utime(path, (day, day))
    assert cli("history", "runs")[0] == code


@pytest.mark.parametrize(("empty", "code"), [(0, 0), (1, 0), (2, 2)])
def test_an_empty_folder_counts_only_as_the_latest_run(cli, monkeypatch, empty, code):
    monkeypatch.setattr(site, "write_site", lambda *_: [])
    for day in range(3):
        folder = save(make_run(day=day + 1), Path("runs", str(2 - day)))
        for path in list(folder.iterdir()):
            path.unlink() if day == empty else os.utime(path, (day, day))
        os.utime(folder, (day, day))
    assert cli("history", "runs")[0] == code


def test_a_base_that_was_cut_short_passes_nothing(gates, base, new):
    del base.cases[1:]
    gates(base, new, 2, "the base run was cut short")


def test_a_kernel_that_builds_in_neither_run_does_not_pass(gates, base, new):
    for case in base.cases + new.cases:
        void(case, "native", "skipped", "build")
    gates(base, new, 2, "native was not measured")


def test_a_throttled_pinned_run_is_not_replaced_by_a_slow_one():
    runs = [make_run({"fast": scale}, day=day) for day, scale in enumerate([1, 2, 2], 1)]
    observe(runs[0], throttled_by=["power cap"])
    assert histories(runs, None)[0].failed


def test_a_baseline_from_another_model_passes_nothing():
    pinned, latest = make_run(), make_run(gpu="H200", day=2)
    assert "different hardware" in histories([latest], pinned)[1].obstacles[0]


def test_history_holds_a_new_input_to_its_first_run():
    runs = [make_run({"fast": scale}, day=day) for day, scale in enumerate([1, 3, 3, 4], 1)]
    for case in (case for run in runs[1:] for case in run.cases):
        case.input_sha256 += "other"
    outcomes = [histories(runs[:last], None)[0] for last in (2, 3, 4)]
    assert [(bool(one.obstacles), one.failed) for one in outcomes] == [(1, 0), (0, 0), (0, 1)]
    assert [one.held_to_later for one in outcomes] == [0, 12, 12]


def test_a_mended_slowdown_in_cases_since_renamed_is_over():
    runs = [make_run({"fast": scale}, day=day) for day, scale in enumerate([1, 2, 1], 1)]
    rename(runs[2])
    (history,) = histories(runs, None)
    assert [step.stop for step in history.steps] == [1, 2] and not history.failed


@pytest.mark.parametrize(("days", "failed"), [([2], True), ([2, 3], False), ([9], False)])
def test_a_wrong_result_counts_until_its_gpu_is_retired(days, failed):
    old = make_run(gpu="A100")
    void(old.cases[0], "fast", "wrong")
    found = histories([old, *(make_run(day=day) for day in days)], None)
    assert any(history.failed for history in found) == failed


def test_a_plugins_runs_are_told_apart(cli):
    runs = make_run(), make_run({"fast": 2}, day=2)
    for run, digest in zip(runs, ("aaaa", "bbbb"), strict=True):
        run.header.provenance.commit = "same"
        run.header.settings.plugins = [DataFile(kind="plugin", name="mine.py", sha256=digest)]
    runs[0].header.provenance.plugin_commits["mine.py"] = "1234567890abc"
    step = history_findings(histories(runs, None)[0]).blocks[1].text
    assert step.startswith(
        "Step on 2026-01-02 (mine.py hash bbbb), after 2026-01-01 (mine.py 12345"
    )
    assert step.endswith("What changed: mine.py from 1234567890 to hash bbbb.")
    out = cli("compare", save(runs[0], Path("a")), save(runs[1], Path("b")))[1]
    assert "The plug-in mine.py changed" in out


def test_a_comparison_of_two_cccl_trees_names_them_and_shows_its_times(cli):
    runs = make_run(cases=40), make_run(cases=40, seed=1)
    for run, digit in zip(runs, "12", strict=True):
        run.header.provenance.cccl = f"3.6.0 (headers {digit}, commit {digit * 40})"
    folders = save(runs[0], Path("a")), save(runs[1], Path("b"))
    code, out, _ = cli("compare", *folders, "--markdown")
    assert code == 0 and "with CCCL at 2222222222 against commit01 with CCCL at 1111111111" in out
    assert "<summary>Gated times: the 150 that rose most, of 160</summary>" in out
    assert out.count("| same | sweep |") == 150 and "| same" not in cli("compare", *folders)[1]


@pytest.mark.parametrize(
    ("gpus", "failed"),
    [(["H100", None], True), (["H100", None, None], True), (["H100", None, "H100"], False)],
)
def test_a_run_that_lost_its_gpu_stays_in_that_gpus_history(gpus, failed):
    (history,) = histories([make_run(gpu=gpu, day=day) for day, gpu in enumerate(gpus, 1)], None)
    assert (history.hardware, history.failed) == ("H100", failed)


def test_of_two_gpus_the_lost_one_is_known_by_its_host():
    gpus = ["H100", "A100", None, "A100"]
    runs = [make_run(gpu=gpu, day=day) for day, gpu in enumerate(gpus, 1)]
    for run in runs[1::2]:
        run.header.provenance.cpu.model = "EPYC"
    assert [one.failed for one in histories(runs, None)] == [True, False]


def test_runs_that_need_no_gpu_have_a_history_of_their_own():
    runs = make_run(), make_run(gpu=None, day=2, only=["host"])
    assert [(one.hardware, one.failed) for one in histories(runs, None)] == [
        ("H100", False),
        ("Xeon", False),
    ]


def test_a_peer_has_one_allowance_at_any_size():
    assert allowance_for("warm", peer=True, same_card=False, near_l2=True) == PEER


def test_a_slower_time_says_whether_its_machine_code_changed(cli):
    base, new = make_run(), make_run({"fast": 2, "old": 2})
    for run, fast in ((base, "a"), (new, "b")):
        run.cases[0].machine_code = {"fast": fast, "old": "c"}
    code, out, _ = cli(
        "compare", save(base, Path("a")), save(new, Path("b")), "--markdown", "--all"
    )
    assert code == 1 and "identical for 2 of the 12 slower times" in out
    assert (
        "| size=1 | fast | cold | changed |" in out and "| size=1 | old | cold | identical |" in out
    )
    assert "| size=2 | fast | cold |  |" in out
