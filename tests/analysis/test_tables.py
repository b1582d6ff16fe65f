import numpy as np
import pandas as pd
import pytest

from fairlap.analysis.intervals import estimate, speedup
from fairlap.analysis.tables import fair_pairs, summarise
from fairlap.benchmarks.catalog import FAMILIES
from fairlap.run.experiment import load_experiments
from fairlap.run.plan import make_plan
from fairlap.run.request import RunRequest


def test_an_interval_is_never_narrower_than_the_timer():
    time = estimate([[4.0] * 5] * 9, resolution=0.5)
    assert (time.low, time.median, time.high) == (3.75, 4, 4.25)
    ratio = speedup(time, time)
    assert ratio.low < 0.9 and ratio.high > 1.1


@pytest.mark.parametrize("rounds", [7, 15, 31])
def test_intervals_cover_the_truth_when_rounds_drift(rounds):
    rng = np.random.default_rng(rounds)
    covered = 0
    for _ in range(300):
        samples = 100 + rng.normal(0, 1, (rounds, 1)) + rng.normal(0, 0.2, (rounds, 5))
        time = estimate(samples.tolist(), resolution=0.001)
        covered += time.low <= 100 <= time.high
    assert covered / 300 >= 0.93


def test_drift_that_both_sides_share_cancels_in_a_speedup():
    drift = np.random.default_rng(0).uniform(1, 2, (15, 1))
    slow, fast = (estimate((drift * us).tolist(), 1e-6) for us in (30, 10))
    ratio = speedup(slow, fast)
    assert fast.high / fast.low > 1.1
    assert (ratio.low, ratio.high) == pytest.approx((3, 3), rel=1e-4)


def test_only_implementations_that_do_one_job_are_compared(no_gpu):
    plan = make_plan(load_experiments(["ngram_latency"], FAMILIES), RunRequest())
    (family,) = plan.header().families
    pairs = list(fair_pairs(family))
    assert [base for impl, base in pairs if impl == "gpu_fused"] == family.baselines
    assert [base for impl, base in pairs if impl == "cpu_tuned"] == ["cpu_serial"]
    assert not {"copy_only", "read_floor", "empty_launch"} & {
        name for pair in pairs for name in pair
    }


def test_a_summary_leaves_out_idle_and_repeated_cases_and_counts_sure_losses():
    speedups = pd.DataFrame(
        {
            "speedup": [8, 0.5, 0.25, 1000, 8],
            "ci_high": [9, 1.1, 0.3, 1001, 9],
            "has_work": [True, True, True, False, True],
            "input": list("abcda"),
        }
    ).assign(family="f", impl="new", baseline="old", timer="wall")
    (row,) = summarise(speedups).itertuples()
    assert (row.cases, row.least, row.most, row.losses) == (3, 0.25, 8, 1)
    assert row.geometric_mean == pytest.approx(1)
