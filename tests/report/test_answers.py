"""The three answers, and the headline over the fastest peer."""

import statistics

import pytest

from fairlap.analysis.tables import speedup_table, time_table
from fairlap.common.paths import CHECKOUT
from fairlap.report.answers import answers
from fairlap.report.order import in_reading_order
from fairlap.report.peers import standings
from fairlap.results.folder import read_run
from fairlap.run.experiment import shipped
from stored import make_run, void


@pytest.fixture
def run():
    return read_run(CHECKOUT / "results/h100")


def set_times(run, us):
    for one in (one for case in run.cases for one in case.measurements if one.impl in us):
        one.rounds = [[us[one.impl]]] * len(one.rounds)


def test_the_answers_follow_the_times(run):
    ngram = {"gpu_two_phase": 200, "gpu_fused": 100, "cpu_serial": 1000, "cpu_tuned": 50}
    topk = {"cub_fused": 101, "cub_tail_kernel": 103, "cub_prefill": 106, "cub_unpadded": 100}
    set_times(run, ngram | topk | {"copy_only": 80_000})
    claim, groups, padding = answers(run)
    assert claim.sentence.startswith("No") and "gives 400×" in claim.sentence
    assert [row[1] for row in claim.table.rows][2:] == ["5.00×", "0.250×"]
    assert {tuple(row[2:]) for row in groups.table.rows} == {("5.00×", "0.250×", "10.0×", "0.500×")}
    assert len(groups.table.rows) == 5 and "beats our kernel in 5 of the 5" in groups.sentence
    assert padding.sentence.startswith("Yes. In the median case it saves 2.0 µs against a tail")
    assert "it is 1.02× as fast as a tail kernel on the device" in padding.sentence
    assert padding.table.rows[0] == [
        "cold",
        "2.00 (won 16, lost 0)",
        "5.00 (won 16, lost 0)",
        "1.00",
    ]
    assert [row[0] for row in padding.table.rows] == ["cold", "warm", "wall", "call"]

    set_times(run, {"cpu_serial": 1e6, "cpu_tuned": 1e6, "cub_fused": 120})
    claim, _, padding = answers(run)
    assert claim.sentence.startswith("Yes") and padding.sentence.startswith("No")


def test_a_run_that_lacks_the_cases_says_so_in_one_line(run):
    for answer in answers(make_run()):
        assert answer.sentence.startswith("Not answered: it needs") and not answer.table
    for case in run.cases:
        void(case, "cpu_tuned", "wrong")
        void(case, "cub_prefill", "wrong")
    assert all("are missing" in answer.sentence for answer in answers(run))
    run.header.provenance.gpu = None
    assert {one.sentence for one in answers(run)} == {"Not answered: this run has no GPU times."}


def test_changed_experiments_answer_nothing(run):
    run.header.settings.overrides = ["batch=1"]
    assert all("as shipped" in answer.sentence for answer in answers(run))


def test_the_headline_is_over_each_cases_fastest_peer_and_no_file_of_the_users():
    run = make_run(noise=0)  # fast takes 30 us, old 90, theirs 200
    for one in run.cases[0].measurements:
        one.rounds = [[60.0]] * 15 if one.impl == "theirs" else one.rounds
    run.cases[2].data = ["trace"]
    (standing,) = standings(run, time_table(run), speedup_table(run))
    assert standing.headline()[["baseline", "speedup"]].values.tolist() == [
        ["theirs", 2],
        ["old", 3],
    ]
    assert f"2 inputs, fast is {statistics.geometric_mean([2, 3]):.2f}×" in standing.sentence()
    assert standing.by_experiment().rows[1][0] == "sweep (cross-check on data files)"


def test_the_report_opens_with_the_answers():
    head = (CHECKOUT / "reports/h100/report.md").read_text().splitlines()[:90]
    assert [line for line in head if line.startswith("## ")][:3] == [
        f"## {answer.question}" for answer in answers(make_run())
    ]


def test_every_shipped_experiment_has_its_place_in_the_argument():
    assert in_reading_order([*shipped(), "mine"])[0] == "mine"
