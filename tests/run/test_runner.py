"""The runner, on a toy family under a fake timer."""

import itertools

import pytest

from fairlap.analysis.caveats import gaps, has_failures
from fairlap.analysis.tables import speedup_table
from fairlap.errors import FairlapError
from fairlap.measure.timing.sampling import FULL
from fairlap.results.folder import read_run
from fairlap.run.plan import make_plan
from fairlap.run.request import RunRequest
from fairlap.run.runner import execute
from fakes import doubler, doubling_experiment

pytestmark = pytest.mark.usefixtures("fake_timer")


@pytest.fixture
def measure(tmp_path):
    def run(*implementations, **shape):
        execute(
            make_plan([doubling_experiment(*implementations, **shape)], RunRequest()),
            tmp_path / "run",
        )
        return read_run(tmp_path / "run")

    return run


def outcomes(run):
    return {one.impl: (one.status, one.reason) for one in run.cases[0].measurements}


def from_call(number, action):
    calls = itertools.count(1)
    return lambda inputs: action(inputs) if next(calls) >= number else None


def spoil(inputs):
    inputs["y"][1] = 99


def test_times_become_speedups(measure):
    run = measure(doubler("new", 5), doubler("old", 20), baselines=("old",), sizes=(4, 8))
    assert speedup_table(run)[["case", "impl", "baseline", "timer", "speedup"]].values.tolist() == [
        ["size=4", "new", "old", "wall", 4],
        ["size=8", "new", "old", "wall", 4],
    ]
    assert run.cases[0].measurements[0].rounds == [[5] * FULL.burst] * FULL.min_rounds
    assert run.cases[0].input_sha256 != run.cases[1].input_sha256
    assert not gaps(run)


def test_a_wrong_implementation_gets_no_time_and_no_speedup(measure):
    run = measure(doubler("bad", then=spoil), doubler("old"), baselines=("old",))
    assert outcomes(run)["bad"] == ("wrong", "y[1] is 99, not 2 (1 of 4 slots differ)")
    assert not run.cases[0].measurements[0].rounds
    assert speedup_table(run).empty
    assert has_failures(run)


def test_an_implementation_that_goes_wrong_during_timing_is_caught(measure):
    run = measure(doubler("late", then=from_call(5, spoil)))
    assert outcomes(run)["late"][1].startswith("in a sample of the wall timer, y[1] is 99")


def test_spoiled_inputs_harm_only_their_spoiler(measure):
    vandal = doubler("vandal", then=from_call(5, lambda inputs: inputs["x"].fill_(7)))
    run = measure(vandal, doubler("good"))
    assert [status for status, _ in outcomes(run).values()] == ["wrong", "ok"]


@pytest.mark.parametrize("call", [1, 9])
def test_an_exception_costs_only_its_implementation(measure, call):
    run = measure(doubler("broken", then=from_call(call, lambda inputs: 1 / 0)), doubler("good"))
    assert outcomes(run) == {
        "broken": ("error", "ZeroDivisionError: division by zero"),
        "good": ("ok", ""),
    }
    assert has_failures(run)


def test_gpu_implementations_are_skipped_with_the_reason(measure):
    run = measure(doubler("gpu", device="cuda"), doubler("cpu"))
    skipped = [(one.timer, one.missing) for one in run.cases[0].measurements if one.impl == "gpu"]
    assert skipped == [("cold", "gpu"), ("warm", "gpu"), ("wall", "gpu")]
    assert gaps(run) == ["Skipped: gpu in doubling (size=4): no GPU: none in this test."]
    assert not has_failures(run)


def test_a_reference_is_in_no_speedup(measure):
    run = measure(doubler("floor", 1, reference=True), doubler("old"), baselines=("old",))
    assert outcomes(run)["floor"] == ("ok", "")
    assert speedup_table(run).empty


def test_a_reference_cannot_be_a_baseline():
    with pytest.raises(ValueError, match="copy"):
        doubling_experiment(doubler("copy", reference=True), baselines=("copy",))


def test_finished_cases_survive_an_interruption(measure, tmp_path):
    def interrupt(inputs):
        if len(inputs["x"]) == 8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        measure(doubler("one", then=interrupt), sizes=(4, 8))
    assert gaps(read_run(tmp_path / "run")) == ["This run is incomplete: it holds 1 of 2 cases."]


def test_an_oversized_case_is_refused_before_anything_runs(measure, tmp_path):
    with pytest.raises(FairlapError, match=r"size=10+\) needs .* GB of host memory"):
        measure(doubler("one"), sizes=(4, 10**15))
    assert not (tmp_path / "run").exists()
