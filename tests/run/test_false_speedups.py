"""Each way in which a speedup has been false, and what stops it."""

import torch

from fairlap.analysis.caveats import disturbances, gaps, has_failures
from fairlap.analysis.compare import compare
from fairlap.analysis.tables import speedup_table, time_table
from fairlap.common.paths import CHECKOUT
from fairlap.report.answers import answers
from fairlap.report.findings import findings_section
from fairlap.report.render import to_comment
from fairlap.results.folder import read_run
from stored import make_run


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


def test_a_warm_time_is_screened_too():
    run = read_run(CHECKOUT / "results/h100")
    for case in run.cases:
        for one in case.measurements:
            if (case.experiment, one.impl, one.timer) == ("topk_engines", "native", "warm"):
                one.rounds = [[samples[0] / 25] for samples in one.rounds]
    times = time_table(run).query("experiment == 'topk_engines' and impl == 'native'")
    flagged = times["reason"] == "its warm time is shorter than this GPU needs to read the input"
    assert flagged.mean() > 0.9  # it is a bound, and a kernel may be 25 times off it


def test_an_early_exit_may_beat_the_floor():
    run = make_run({"fast": 0.1}, noise=0)
    run.header.provenance.gpu.peak_bytes_per_us = 200_000
    assert has_failures(run)
    for case in run.cases:
        case.needed_bytes //= 100
    assert not has_failures(run)


def findings_of(run):
    return to_comment(findings_section(run, time_table(run), speedup_table(run)))


def test_a_busy_host_withholds_the_claim():
    run = make_run(noise=0)
    assert "No baseline beats fast" in findings_of(run) and "wins at" in findings_of(run)
    run.cases[1].host_load = 0.5
    assert "No baseline beats" not in findings_of(run) and "wins at" not in findings_of(run)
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
