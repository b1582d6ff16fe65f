from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from fairlap.analysis.compare import compare
from fairlap.analysis.history import histories
from stored import make_run, save, void


def course(scales, impl="fast", **options):
    """A run a day, each on another card."""
    return [
        make_run({impl: scale}, seed=day, day=day, card=str(day), **options)
        for day, scale in enumerate(scales, 1)
    ]


def test_a_step_is_put_at_its_commit():
    (history,) = histories(course([1, 1, 1, 1.2, 1.2, 1.2, 1.2, 1.2])[::-1], None)
    (step,) = history.steps
    assert (step.impl, history.runs[step.stop].provenance.commit) == ("fast", "commit04")
    assert history.standing and not history.drifts
    line = history.speedups.query("impl == 'fast' and baseline == 'old' and timer == 'cold'")
    assert list(line["relative"] * line["anchor"]) == pytest.approx([3] * 3 + [2.5] * 5, rel=0.01)


def test_a_step_is_found_across_a_run_that_lacks_the_case():
    runs = course([1, 1, 1.2])
    runs[1].cases.clear()
    ((step,),) = (history.steps for history in histories(runs, None))
    assert (step.start, step.stop) == (0, 2)


def test_drift_that_each_comparison_with_the_run_before_passes():
    runs = course([1, 1.03, 1.06, 1.09])
    assert not any(compare(a, b).failed for a, b in pairwise(runs))
    (history,) = histories(runs, None)
    assert [drift.impl for drift in history.drifts] == ["fast"] and not history.steps


def test_drift_that_even_the_pinned_run_passes():
    runs = course(np.linspace(1, 1.04, 9))
    assert not any(compare(runs[0], run).failed for run in runs)
    (history,) = histories(runs, None)
    assert [drift.impl for drift in history.drifts] == ["fast"]


def test_drift_that_was_won_back_is_over():
    (history,) = histories(course([*np.linspace(1, 1.1, 9), 1]), None)
    assert history.steps and not history.failed


def test_what_could_not_be_compared_is_counted():
    runs = course([1, 1.5])
    void(runs[1].cases[0], "fast", "wrong")
    for case in runs[1].cases:
        case.input_sha256 += "other"
    (history,) = histories(runs, None)
    assert (history.broken, history.unmatched, history.failed) == (3, 10, True)


def test_drift_before_the_pinned_run_is_accepted():
    runs = course([1, 1.03, 1.06, 1.09, 1.09])
    (history,) = histories(runs, runs[3])
    assert history.pinned == 3 and not history.drifts and not history.standing


@pytest.mark.parametrize("seed", range(10))
def test_machines_that_differ_at_random_show_nothing(seed):
    (history,) = histories(course(np.random.default_rng(seed).uniform(0.98, 1.02, 12)), None)
    assert not (history.steps or history.drifts or history.standing)


@pytest.mark.slow
def test_the_command_keeps_gpu_models_apart_and_passes_over_a_damaged_run(cli):
    runs = [*course([1, 1.3]), make_run({"fast": 5}, gpu="A100/<b>", day=3), make_run(day=4)]
    for number, run in enumerate(runs):
        save(run, Path("results", "nightly", str(number)))
    Path("results/nightly/3/run.json").write_text("{")
    code, out, err = cli("history", "results")
    assert code == 1 and "3/run.json is damaged" in err
    assert out.count("Step on") == 1 and "fairlap from commit01 to commit02" in out
    assert "A100/&lt;b&gt;" in Path("reports/history/index.html").read_text()
    assert Path("reports/history/figures/H100.f.fast.png").is_file()
    assert cli("history", "results", "--baseline", "results/nightly/1")[0] == 2
    save(make_run({"fast": 1.3}, day=5), Path("results/nightly/4"))
    assert cli("history", "results", "--baseline", "results/nightly/1")[0] == 0
    assert cli("history", "reports")[0] == 2
