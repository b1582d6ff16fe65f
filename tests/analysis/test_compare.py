"""The gate fails on a real slowdown, a wrong result or a lost case, and on nothing else."""

from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt

from fairlap.analysis.compare import compare, judge
from fairlap.results.records import DataFile, Telemetry
from stored import make_run, save, void


@pytest.fixture
def gate(cli):
    def run(base, new, *flags):
        number = len(list(Path().iterdir()))
        folders = save(base, Path(f"base{number}")), save(new, Path(f"new{number}"))
        code, out, err = cli("compare", *folders, *flags)
        return code, out + err

    return run


@pytest.mark.parametrize(
    ("scale", "card", "verdict"),
    [
        (1.0, "a", "same"),
        (1.05, "a", "slower"),
        (1.04, "b", "same"),
        (1.1, "b", "slower"),
        (0.9, "b", "faster"),
    ],
)
def test_verdicts(scale, card, verdict):
    found = compare(make_run(), make_run({"fast": scale}, seed=1, card=card))
    warm = [one.change for one in found.times if one.key[2:] == ("fast", "warm")]
    assert [change.verdict() for change in warm] == [verdict] * 3
    assert all(change.low < scale < change.high for change in warm)
    assert found.failed == (verdict == "slower")


@pytest.mark.parametrize(("card", "passing"), [("a", set()), ("b", {("size=3", "warm")})])
def test_two_cards_may_differ_on_a_warm_input_about_the_size_of_l2(card, passing):
    new = make_run({"fast": 1.17}, seed=1, card=card)
    new.header.provenance.gpu.l2_bytes = 5 * 10**6
    times = [one for one in compare(make_run(), new).times if one.gated and one.key.impl == "fast"]
    assert {(one.key.case, one.key.timer) for one in times if one.change.direction <= 0} == passing


def test_a_noisy_time_is_undecided_and_passes_with_a_warning(gate):
    code, text = gate(make_run(noise=0.2), make_run({"fast": 1.1}, seed=1, noise=0.2))
    assert code == 0 and "12 undecided" in text and "a slowdown may hide" in text


@pytest.mark.parametrize("impl", ["host", "theirs", "read_floor"])
def test_the_cpu_peers_and_references_are_shown_and_never_fail_a_gpu_gate(gate, impl):
    code, text = gate(make_run(), make_run({impl: 3}, seed=1))
    assert code == 0 and "Not gated" in text and impl in text


@pytest.mark.parametrize(("scale", "code"), [(1.9, 0), (2.2, 1)])
def test_without_any_gpu_host_times_are_gated_loosely(gate, scale, code):
    assert gate(make_run(gpu=None), make_run({"host": scale}, seed=1, gpu=None))[0] == code


@pytest.mark.parametrize(
    ("scale", "cause", "failed"),
    [
        ({"fast": 1.3}, "kernel", True),
        ({"old": 0.7}, "baseline", False),
        ({"fast": 1.2, "old": 0.8}, "both", True),
    ],
)
def test_a_speedup_that_moved_says_which_side_moved_it(scale, cause, failed):
    found = compare(make_run(), make_run(scale, seed=1))
    moved = [one for one in found.speedups if one.key.timer == "cold" and one.baseline == "old"]
    assert {(one.change.direction, one.cause) for one in moved} == {(-1, cause)}
    assert moved[0].base == pytest.approx(3, rel=0.01) and found.failed == failed


@pytest.mark.parametrize(
    ("status", "missing", "code", "outcome"),
    [
        ("wrong", "", 1, "1 case newly wrong"),
        ("error", "", 1, "1 case newly wrong"),
        ("skipped", "gpu", 1, "1 case missing"),
        ("skipped", "support", 1, "1 case missing"),
        ("skipped", "build", 1, "1 case missing"),
        ("skipped", "trace", 0, "not compared"),
        ("skipped", "peer", 0, "not compared"),
    ],
)
def test_a_time_that_the_new_run_lacks(gate, status, missing, code, outcome):
    new = make_run(seed=1)
    void(new.cases[1], "fast", status, missing)
    found, text = gate(make_run(), new)
    assert found == code and outcome in text and "size=2" in text


def test_an_optional_implementation_may_be_absent(gate):
    base, new = make_run(), make_run(seed=1)
    for case in new.cases:
        case.measurements = [one for one in case.measurements if one.impl != "old"]
    for impl in base.header.families[0].implementations:
        impl.optional = impl.name == "old"
    code, text = gate(base, new)
    assert code == 0 and "not compared" in text


def test_what_was_wrong_before_or_is_new_passes(gate):
    base, new = make_run(), make_run(seed=1, cases=4)
    for run in (base, new):
        void(run.cases[0], "old", "wrong")
    code, text = gate(base, new)
    assert code == 0 and "still wrong" in text and "added" in text


def test_a_crash_that_became_a_wrong_answer_is_newly_wrong(gate):
    base, new = make_run(), make_run()
    void(base.cases[0], "fast", "error")
    void(new.cases[0], "fast", "wrong")
    assert gate(base, new)[0] == 1


def test_a_peer_may_drop_a_case(gate):
    new = make_run()
    void(new.cases[0], "theirs", "skipped", "support")
    assert gate(make_run(), new)[0] == 0


def test_a_doubtful_base_and_a_changed_driver_are_named(gate):
    base, new = throttled(), make_run()
    base.cases.pop()
    base.header.provenance.gpu.driver, new.header.provenance.gpu.driver = "580", "590"
    code, text = gate(base, new)
    assert code == 2 and "base run is incomplete" in text and "driver from 580 to 590" in text
    assert "In the base run the GPU was throttled or shared in 2 cases" in text


def test_a_run_that_lost_its_gpu_fails_even_if_no_time_is_left(gate):
    base, new = make_run(), make_run(gpu=None)
    assert gate(base, new)[0] == 1
    for case in base.cases:
        case.measurements = [one for one in case.measurements if one.impl != "host"]
    assert gate(base, new)[0] == 1


def test_a_smaller_run_needs_subset_and_one_cut_short_fails_anyway(gate):
    code, text = gate(make_run(), make_run(cases=2))
    assert code == 1 and "--subset" in text
    assert gate(make_run(), make_run(cases=2), "--subset")[0] == 0
    killed = make_run()
    killed.cases.pop()
    assert gate(make_run(), killed, "--subset")[0] == 1


def test_the_cases_of_a_file_that_was_not_given_are_not_compared(gate):
    base = make_run()
    base.header.settings.data = [DataFile(kind="scores", name="a.npz", sha256="0")]
    base.cases[2].axes["scores"] = "a.npz"
    code, text = gate(base, make_run(cases=2))
    assert code == 0 and "it needs --scores a.npz" in text


def other_inputs():
    run = make_run()
    run.cases[1].input_sha256 = "other"
    return run


def throttled():
    run = make_run({"fast": 1.2})
    for case in run.cases:
        case.telemetry = Telemetry(throttled_by=["power cap"])
    return run


def other_experiment():
    run = make_run()
    run.header.experiments[0].name = "else"
    for case in run.cases:
        case.experiment, case.axes = "else", {"size": -case.axes["size"]}
    return run


@pytest.mark.parametrize(
    ("new", "why", "forced_code"),
    [
        (make_run(gpu="A100"), "different hardware, H100 and A100", 0),
        (other_inputs(), "in 1 of the cases, first sweep (size=2), the inputs differ", 0),
        (other_experiment(), "no gated time in common", 1),
        (make_run(only=["host"]), "no gated time in common", 1),
        (throttled(), "slower only where its GPU was throttled or shared", 1),
    ],
)
def test_runs_that_cannot_be_compared_exit_2_unless_forced(gate, new, why, forced_code):
    code, text = gate(make_run(), new)
    assert code == 2 and why in text and "--force" in text
    code, text = gate(make_run(), new, "--force")
    assert code == forced_code and why in text


@pytest.mark.slow
def test_the_comment_is_short_and_keeps_names_as_text(gate):
    base, new = make_run(cases=60), make_run({"fast": 2}, cases=60)
    void(new.cases[0], "old", "wrong")
    new.cases[0].measurements[3].reason = "<b>|@team http://x.test"
    code, text = gate(base, new, "--markdown")
    assert code == 1 and text.startswith("### fairlap: FAILED, 60 cases slower, 1 case newly wrong")
    assert "the first 10 of 120" in text and len(text.splitlines()) < 70
    html = MarkdownIt().enable("table").render(text)
    assert "<td>&lt;b&gt;|@<!-- -->team http://x.test</td>" in html
    assert gate(base, new, "--out", "comment.md")[1].startswith("fairlap: FAILED")
    assert Path("comment.md").read_text() == text
    assert gate(base, new, "--all")[1].count("size=60") > 10


NOISES = {
    "normal": lambda rng: rng.standard_normal,
    "heavy tails": lambda rng: lambda shape: rng.standard_t(2, shape),
    "stalls": lambda rng: lambda shape: rng.exponential(1, shape) ** 2,
    "two modes": lambda rng: lambda shape: rng.integers(2, size=shape) + rng.normal(0, 0.2, shape),
}


@pytest.mark.parametrize("rounds", [7, 31])
@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.slow
def test_at_most_one_run_in_a_hundred_raises_a_false_alarm(noise, rounds):
    """Between machines, every time has drifted by nearly the whole allowance, the wrong way."""
    draw = NOISES[noise](np.random.default_rng(rounds))
    drifted = {"fast": 1.048}
    options = {"only": ["fast"], "cases": 24, "noise": 0.02, "rounds": rounds, "draw": draw}
    trials = 300
    alarms = sum(
        judge(make_run(**options), make_run(drifted, card="b", **options)).failed
        for _ in range(trials)
    )
    assert alarms <= trials / 100


@pytest.mark.parametrize(("scale", "card"), [(1.1 / 1.03, "b"), (1.05, "a")])
def test_a_real_slowdown_is_caught_every_time(scale, card):
    """10% on a machine that happens to be 3% faster, and 5% on the same one."""
    for seed in range(50):
        assert compare(
            make_run(seed=seed), make_run({"fast": scale}, seed=seed + 50, card=card)
        ).failed
