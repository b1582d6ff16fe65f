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


def set_times(run, us, where=lambda case, one: True):
    for case in run.cases:
        for one in case.measurements:
            if one.impl in us and where(case, one):
                one.rounds = [[us[one.impl]]] * len(one.rounds)


def test_the_answers_follow_the_times(run):
    ngram = {"gpu_two_phase": 200, "gpu_fused": 100, "cpu_serial": 1000, "cpu_tuned": 50}
    topk = {"cub_fused": 101, "cub_tail_kernel": 103, "cub_prefill": 106, "cub_unpadded": 100}
    set_times(run, ngram | topk | {"copy_only": 80_000})
    set_times(run, {"cpu_tuned": 300}, lambda case, one: one.timer == "step")
    claim, groups, padding = answers(run)
    assert claim.sentence.startswith("No") and "gives 400×" in claim.sentence
    assert [row[1] for row in claim.table.rows][2:] == ["5.00×", "4.00× slower"]
    in_a_step, alone = ("3.00×", "1.50×"), ("2.00× slower", "10.0×", "4.00× slower", "5.00×")
    assert {tuple(row[2:]) for row in groups.table.rows} == {(*in_a_step, *alone)}
    first, second = groups.sentence.split("the wall timer applies")
    assert "mean is 3.00× faster." in first and "ahead in 5 of the 5" in first
    assert "mean is 2.00× slower." in second and "ahead in 0 of the 5" in second
    assert "wins at every size" in first and "wins at no size" in second
    assert len(groups.table.rows) == 7
    assert padding.sentence.startswith(
        "Yes. In the median of the 8 cases where CUB both selects and pads, it saves 2.0 µs"
    )
    assert padding.table.rows[0] == [
        *("selects and pads", "cold", "8"),
        *("2.00 (won 8, lost 0)", "5.00 (won 8, lost 0)", "1.00"),
    ]

    set_times(run, {"cpu_serial": 1e6, "cpu_tuned": 1e6, "cub_fused": 120})
    claim, _, padding = answers(run)
    assert claim.sentence.startswith("Yes") and padding.sentence.startswith("No")


def test_the_crossing_is_named(run):
    set_times(run, {"gpu_fused": 100, "cpu_tuned": 50})
    set_times(run, {"cpu_tuned": 200}, lambda case, one: case.needed_bytes > 10**7)
    assert (
        "first wins at 16.8 MB of input that must be read, and wins every larger"
        in answers(run)[1].sentence
    )


def test_paddings_cost_is_that_where_cub_also_selects(run):
    set_times(run, {"cub_fused": 100.2, "cub_unpadded": 100})
    set_times(run, {"cub_fused": 104}, lambda case, one: case.axes["lengths"] not in (None, "full"))
    assert "costs 4.0 µs in the median and 4.0 µs in the worst" in answers(run)[2].sentence


def test_a_run_that_lacks_the_cases_says_so_in_one_line(run):
    for answer in answers(make_run()):
        assert answer.sentence.startswith("Not answered: it needs") and not answer.table
    del run.cases[[case.experiment for case in run.cases].index("ngram_batch")]
    assert answers(run)[1].sentence == "Not answered: some times of ngram_batch are missing."
    for case in run.cases:
        void(case, "cpu_tuned", "wrong")
        void(case, "cub_prefill", "wrong")
    assert all("are missing" in answer.sentence for answer in answers(run))
    run.header.provenance.gpu = None
    assert {one.sentence for one in answers(run)} == {"Not answered: this run has no GPU times."}


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["cold", "warm", "wall", "step", "cub_unpadded", "cpu_serial"])
def test_an_answer_is_given_or_declined_whatever_a_run_lacks(run, lost):
    for case in run.cases:
        case.measurements = [one for one in case.measurements if lost not in (one.timer, one.impl)]
    for answer in answers(run):
        assert answer.sentence.startswith("Not answered") == (answer.table is None)
        assert "nan" not in answer.sentence.split()


def test_changed_experiments_answer_nothing(run):
    run.header.settings.overrides = ["batch=1"]
    assert all("as shipped" in answer.sentence for answer in answers(run))


def test_the_headline_is_over_each_cases_fastest_peer_and_no_file_of_the_users():
    run = make_run(noise=0)  # fast takes 30 us, old 90, theirs 200
    for one in run.cases[0].measurements:
        one.rounds = [[60.0]] * 15 if one.impl == "theirs" else one.rounds
    run.cases[2].data = ["trace"]
    for impl in run.header.families[0].implementations:
        impl.group = "the others"
    (standing,) = standings(run, time_table(run), speedup_table(run))
    assert standing.headline().query("timer == 'cold'")[
        ["baseline", "speedup"]
    ].values.tolist() == [
        ["theirs", 2],
        ["old", 3],
    ]
    mean = f"{statistics.geometric_mean([2, 3]):.2f}× faster"
    assert f"fast is {mean} cold and {mean} warm, in the mean over 2 inputs" in standing.sentence()


def test_top_k_is_against_the_engines_kernels_and_cub_has_its_own_line(run):
    _, standing = standings(run, time_table(run), speedup_table(run))
    engines, cub, _ = standing.groups.values()
    assert {"sglang", "gvr", "deepselect", "vllm_topk", "sglang_route"} <= set(engines)
    assert all(name.startswith("cub_") for name in cub)
    assert set(standing.headline()["baseline"]) <= set(engines)


def test_the_report_opens_with_its_subject_and_the_answers():
    head = (CHECKOUT / "reports/h100/report.md").read_text().splitlines()
    titles = [line[3:] for line in head if line.startswith("## ") and line != "## Caveats"]
    assert titles[:4] == ["What is measured", *(one.question for one in answers(make_run()))]


def test_every_shipped_experiment_has_its_place_in_the_argument():
    assert in_reading_order([*shipped(), "mine"])[0] == "mine"
