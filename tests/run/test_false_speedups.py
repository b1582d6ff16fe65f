"""Each way in which a speedup has been false, and what stops it."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

from fairlap.analysis.caveats import disturbances, gaps, has_failures
from fairlap.analysis.compare import compare
from fairlap.analysis.tables import speedup_table, time_table
from fairlap.common.paths import CHECKOUT
from fairlap.errors import WrongResult
from fairlap.family import Implementation
from fairlap.launch import Allocating
from fairlap.measure.verify import Originals, Subject
from fairlap.report.answers import answers
from fairlap.report.findings import findings_section
from fairlap.report.render import to_comment
from fairlap.results.folder import read_run
from fairlap.run.plan import make_plan
from fairlap.run.request import RunRequest
from fairlap.run.runner import execute
from fakes import Size, doubling_experiment, doubling_workload
from processes import PLUGINS
from stored import make_run

SAVED = "--plugin", PLUGINS / "saved_answer.py"
STALE = "it is stale or wrong once its inputs change in place"
TOPK = 'family = "topk"\n[axes]\nrows = 3\nwidth = 300\nk = 8\n'
NGRAM = 'family = "ngram"\n[axes]\nbatch = 3\nseq_len = 300\n'


def outcomes(cli, text, impl):
    Path("e.toml").write_text(text)
    code = cli("run", "e.toml", *SAVED, "--only", impl, "--quick", "--out", "run")[0]
    measurements = [one for case in read_run(Path("run")).cases for one in case.measurements]
    return code, {(one.status, STALE in one.reason) for one in measurements}


@pytest.mark.parametrize(
    "text",
    [
        TOPK + 'pattern = ["normal", "equal"]\ndtype = ["bfloat16", "int64"]',
        TOPK + "padded = [50, 100]",
        TOPK + 'transform = ["ragged", "page_table"]\npattern = ["normal", "equal"]',
        TOPK + 'transform = "ragged"\npadded = 50',
        NGRAM + 'hit = ["none", "low_input", "repeated"]\nop = ["ngram_match", "prompt_lookup"]',
        NGRAM + 'hit = "none"\nop = ["ngram_match_split", "hybrid_mtp_ngram"]',
    ],
    ids=lambda text: text.partition("300")[2],
)
def test_a_saved_answer_is_wrong_in_every_case(cli, fake_timer, text):
    assert outcomes(cli, text, "saved_cpu") == (1, {("wrong", True)})


@pytest.mark.gpu
def test_a_saved_answer_is_wrong_on_the_gpu(cli):
    assert outcomes(cli, TOPK, "saved_cuda") == (1, {("wrong", True)})


@pytest.mark.parametrize("family", ["topk", "ngram"])
def test_a_saved_answer_fails_the_check(cli, family):
    code, out, _ = cli("check", "saved_cpu", "--family", family, *SAVED)
    assert code == 1 and STALE in out


def saves_its_answer(inputs):
    saved = 2 * inputs["x"]
    return lambda: inputs["y"].copy_(saved)


def test_a_family_of_ones_own_is_verified_on_the_next_seed(tmp_path, fake_timer, capsys):
    impl = Implementation(name="saved", summary="", prepare=saves_its_answer, device="cpu")
    experiment = doubling_experiment(impl)
    assert STALE in gaps(execute(make_plan([experiment], RunRequest()), tmp_path / "a"))[0]

    unseeded = replace(experiment.family, generate=lambda axes, *_: doubling_workload(axes, 0, {}))
    execute(
        make_plan([replace(experiment, name="unseeded", family=unseeded)], RunRequest()),
        tmp_path / "b",
    )
    assert "in unseeded, the next seed gives no other inputs" in capsys.readouterr().err


def test_a_launch_cannot_return_the_tensor_of_an_earlier_call():
    def prepare(inputs):
        saved = 2 * inputs["x"]
        return Allocating(lambda: saved, "y")

    impl = Implementation(name="saved", summary="", prepare=prepare, device="cpu")
    subject = Subject(impl, Originals(doubling_workload(Size(4), 0, {})))
    instance = subject.new_instance()
    instance.reset()
    instance.launch()
    with pytest.raises(WrongResult, match="is -1"):
        subject.verify()


def test_times_divided_by_ten_are_flagged_and_in_no_mean():
    run = read_run(CHECKOUT / "results/h100")
    run.cases = [case for case in run.cases if case.experiment == "topk_serving"]
    honest = read_run(CHECKOUT / "results/h100")
    assert not has_failures(honest)
    for one in (one for case in run.cases for one in case.measurements if one.impl == "native"):
        one.rounds = (torch.tensor([samples[:1] for samples in one.rounds]) / 10).tolist()
    assert any(gap.startswith("IMPOSSIBLE, so left out of every mean: native") for gap in gaps(run))
    assert "native" not in set(speedup_table(run)["impl"])
    assert has_failures(run)
    assert {gap.impl for gap in compare(honest, run).gaps if gap.kind == "newly wrong"} == {
        "native"
    }


def test_the_memorys_peak_is_the_limit():
    run = make_run(noise=0, only=["fast", "old"])  # 1, 2 and 3 MB in 30 us
    run.header.provenance.gpu.peak_bytes_per_us = 80_000
    times = time_table(run).query("impl == 'fast' and timer == 'wall'")
    assert list(times["status"]) == ["ok", "ok", "impossible"]


def test_an_early_exit_may_beat_the_floor():
    run = make_run({"fast": 0.1}, noise=0)
    run.header.provenance.gpu.peak_bytes_per_us = 200_000
    assert has_failures(run)
    for case in run.cases:
        case.needed_bytes //= 100
    assert not has_failures(run)


def findings_of(run):
    return to_comment(findings_section(run, time_table(run), speedup_table(run), []))


def test_a_busy_host_withholds_the_claim():
    run = make_run(noise=0)
    assert "No baseline beats fast" in findings_of(run) and "pays at" in findings_of(run)
    run.cases[1].host_load = 0.5
    assert "No baseline beats" not in findings_of(run) and "pays at" not in findings_of(run)
    assert "busy during sweep (size=2)" in disturbances(run, time_table(run))[0]


def test_a_busy_host_withholds_the_answers_about_the_cpu():
    run = read_run(CHECKOUT / "results/h100")
    for case in run.cases:
        case.host_load = 0.5
    assert ["host was busy" in one.sentence for one in answers(run)] == [True, True, False]


def test_no_ratio_has_python_on_one_side_only():
    run = make_run(noise=0)
    for one in (one for case in run.cases for one in case.measurements):
        one.with_python = (one.impl, one.timer) == ("theirs", "wall")
    assert set(speedup_table(run).query("baseline == 'theirs'")["timer"]) == {"cold", "warm"}
    compared = {(one.baseline, one.key.timer) for one in compare(run, run).speedups}
    assert ("theirs", "cold") in compared and ("theirs", "wall") not in compared
    assert "To compare host times, give theirs a" in findings_of(run)
