"""What `history` says, on nightly runs that follow CCCL."""

import html
import json
import re
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from fairlap.analysis.history import histories
from fairlap.report.history.findings import history_findings
from fairlap.report.history.names import names_of
from fairlap.report.render import to_markdown
from fairlap.results.records import DataFile, Telemetry
from stored import make_run, observe, save


def nightly(scales, only=("fast",), **options):
    runs = []
    for day, scale in enumerate(scales, 1):
        run = make_run(scale, seed=day, day=day, only=only, **options)
        run.header.provenance.commit = "cb76b609db"
        run.header.provenance.cccl = f"3.6.0 (headers {day:012}, commit {f'{day:x}' * 40})"
        run.header.settings.cccl = "cccl"
        runs.append(run)
    return runs


def said(runs):
    return to_markdown(history_findings(histories(runs, None)[0]).blocks).replace("\\", "")


def test_a_step_names_all_that_changed_and_the_way_to_its_commit():
    runs = nightly([{}] * 7 + [{"fast": 1.25}] * 5)
    for run, number in ((runs[6], 1), (runs[7], 2)):
        made = run.header.provenance
        made.gpu.driver, made.compilers = f"58{number}", {f"nvcc 13.{number}": ""}
        made.software = {"sglang": f"1.{number}", "torch": "2.11"}
    text = said(runs)
    assert text.count("Step on") == 1 and "cb76b609db" not in text
    assert "Step on 2026-01-08 (CCCL 8888888888), after 2026-01-07 (CCCL 7777777777)" in text
    assert (
        "What changed: CCCL from 7777777777 to 8888888888; nvcc from 13.1 to 13.2; "
        "the driver from 581 to 582; sglang from 1.1 to 1.2."
    ) in text
    assert "git bisect start 8888888888 7777777777" in text
    assert "regress sweep --require-gpu --only fast --cccl . --base 7777777777 --bisect" in text


@pytest.mark.parametrize("commit", ["8888888888-dirty", "--exec=x"])
def test_only_real_commits_are_bisected(commit):
    runs = nightly([{}, {"fast": 2}])
    runs[1].header.provenance.cccl = f"3.6.0 (headers 2, commit {commit})"
    assert "Step on" in said(runs) and "git bisect" not in said(runs)


def test_a_peers_step_has_no_bisection_since_it_is_not_gated():
    text = said(nightly([{}, {"theirs": 2}], only=("fast", "theirs")))
    assert "the time of theirs is +" in text and "git bisect" not in text


def test_a_command_has_the_experiments_name_of_that_time():
    runs = nightly([{}, {"fast": 2}, {"fast": 2}])
    runs[2].header.experiments[0].name = "sizes"
    for case in runs[2].cases:
        case.experiment = "sizes"
    assert "in sizes (size=" in said(runs) and "regress sweep " in said(runs)


def test_an_added_plugin_is_a_change():
    runs = nightly([{}, {"fast": 2}])
    runs[1].header.settings.plugins = [DataFile(kind="plugin", name="mine.py", sha256="aaaa")]
    assert "mine.py from none to hash aaaa" in said(runs)


def test_a_noisy_run_hides_no_step_after_it_and_denies_none_itself():
    runs = nightly([{}] * 8 + [{"fast": 1.3}])
    runs[7].cases = make_run(noise=0.3, only=["fast"]).cases
    assert "cannot tell" in said(runs[:8]) and "No step" not in said(runs[:8])
    assert "Step on 2026-01-09 (CCCL 9999999999), after 2026-01-07" in said(runs)
    assert "Slow drift" not in said(runs)


def test_the_error_in_a_steps_size_is_no_drift():
    assert "Slow drift" not in said(nightly([{"fast": one} for one in (1, 1.02, 1.23, 1.255)]))


def test_a_case_too_noisy_to_show_a_step_alone_joins_the_others():
    runs = nightly([{}] * 4 + [{"fast": 1.06}] * 4)
    for day in (3, 4):
        noisy = make_run({"fast": 1.06 if day == 4 else 1}, noise=0.03, only=["fast"])
        runs[day].cases[0] = noisy.cases[0]
    (history,) = histories(runs, None)
    assert [step.cases for step in history.steps] == [3] and not history.drifts


def test_a_drift_is_the_mean_of_all_cases():
    runs = nightly([{"fast": one} for one in np.linspace(1, 1.12, 12)])
    for run, faster in zip(
        runs, nightly([{"fast": one} for one in np.linspace(1, 0.98, 12)]), strict=True
    ):
        run.cases[0] = faster.cases[0]
    (drift,) = histories(runs, None)[0].drifts
    assert drift.cases == 3 and drift.mean == pytest.approx((1.12**2 * 0.98) ** (1 / 3), rel=0.01)


@pytest.mark.parametrize("first", [None, Telemetry(sm_clocks_mhz=[1755])])
def test_steps_are_found_after_the_clock_has_changed(first):
    runs = nightly([{}] * 2 + [{"fast": 1.12}] * 3 + [{"fast": 1.4}] * 2)
    for run, mhz in zip(runs, [1980, 1980, 1755, 1755, 1740, 1725, 1725], strict=True):
        observe(run, mhz)
    runs[0].cases.insert(
        0, replace(runs[0].cases[0], case="other", axes={"size": 9}, telemetry=first)
    )
    text = said(runs)
    assert text.count("Step on") == 1 and "Step on 2026-01-06" in text
    assert "in 1 run, first on 2026-01-03 (CCCL 3333333333): the SM clock was a new one" in text


def test_runs_that_are_left_out_are_counted():
    runs = nightly([{}, {"fast": 2}, {}, {}])
    for run in runs[1:3]:
        observe(run, other_processes=1)
    text = said(runs)
    assert "in 2 runs, first on 2026-01-02 (CCCL 2222222222): the GPU was throttled" in text
    assert "No step, and no drift, in the other times." in text


def test_a_step_with_no_known_cause_says_so():
    runs = nightly([{}, {"fast": 2}])
    runs[1].header.provenance.cccl = runs[0].header.provenance.cccl
    assert "What changed: nothing that a run records." in said(runs)


def test_runs_of_one_day_and_commit_are_told_apart():
    runs = make_run(), make_run()
    runs[1].header.provenance.started = "2026-01-01T09:30:00+02:00"
    runs[1].header.settings.note = "more warps"
    assert list(map(str, names_of(histories(runs, None)[0]))) == [
        "2026-01-01 00:00 (fairlap commit01)",
        "2026-01-01 07:30 (fairlap commit01, more warps)",
    ]


@pytest.mark.parametrize(
    ("options", "swing", "can_tell"),
    [({}, 0.005, True), ({"rounds": 3, "noise": 0.2}, 0.05, False), ({"gpu": None}, 0.2, False)],
)
def test_runs_that_would_miss_a_step_do_not_deny_one(options, swing, can_tell):
    scales = np.exp(np.random.default_rng(0).uniform(-swing, swing, 12))
    text = said(
        nightly([{"fast": one, "host": one} for one in scales], ("fast", "host"), **options)
    )
    assert ("No step, and no drift" in text, "cannot tell" in text) == (can_tell, not can_tell)


@pytest.mark.slow
def test_the_site(cli):
    runs = nightly([{}, {"fast": 1.2}, {"fast": 2.4}, {"fast": 2.4}])
    for number, run in enumerate(runs):
        run.cases[0].case = run.header.experiments[0].cases[0] = '</script>"size'
        save(run, Path("runs", str(number)))
    assert cli("history", "runs", "--out", "site")[0] == 1

    overview = Path("site/index.html").read_text()
    assert re.findall(r">(2026-01-0\d)</td><td>CCCL from", overview) == [
        "2026-01-03",
        "2026-01-02",
    ]
    assert "2026-01-04" in (figure := Path("site/figures/H100.f.svg").read_text())
    assert "4444444444" in figure and "fast, from 30.0 µs" in figure
    (link,) = set(re.findall(r'href="([^"#]*\.html)"', overview))
    page = Path("site", link).read_text()
    assert page.count("</script>") == 1 and not re.search(
        r'(src|href)="(https?:|/)', page + overview
    )

    data = json.loads(html.unescape(re.search(r'data-charts="([^"]*)"', page)[1]))
    assert len(data["charts"]) == 9 and data["runs"][2]["version"] == "3333333333"
    (line,), steps = (data["charts"][0][part] for part in ("lines", "steps"))
    assert [us for _, us, _ in line] == pytest.approx([30, 36, 72, 72], rel=0.01)
    assert all(1 < spread < 1.01 for *_, spread in line) and steps == [1, 2]
