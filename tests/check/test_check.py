import re
import shlex

import pytest

from fairlap.benchmarks.catalog import FAMILIES
from processes import PLUGINS

FLAWED = "--plugin", PLUGINS / "flawed.py"


@pytest.mark.parametrize(
    ("family", "impl"),
    [
        pytest.param(family.name, impl.name, marks=[pytest.mark.gpu] * (impl.device == "cuda"))
        for family in FAMILIES.values()
        for impl in family.implementations
        if impl.runs_by_default and not impl.reference
    ],
)
@pytest.mark.slow
def test_a_built_in_implementation_passes(cli, family, impl):
    code, out, _ = cli("check", impl, "--family", family, "--cases", 60)
    assert code == 0, out
    assert int(re.search(r"(\d+) passed", out)[1]) >= (15 if family == "calls" else 30)


def replayed(cli, out):
    return cli(*shlex.split(re.search(r"Replay: fairlap (.*)", out)[1]))[:2]


def test_fastdeploys_gpu_budget_is_caught(cli):
    code, out, _ = cli("check", "gpu_budget", *FLAWED)
    assert code == 1 and "FAILS on ngram_match/threshold-3" in out
    assert re.search(r"Fault: draft_tokens\[0, 1\] is \d, not -7", out)
    assert "token_ids_all: int64[1, 3]" in out and "threshold = 2" in out
    assert replayed(cli, out) == (1, out)


@pytest.mark.slow
def test_random_cases_catch_it_too_and_are_cut_down(cli):
    outs = [cli("check", "gpu_budget", *FLAWED, "--case", f"random-{n}")[1] for n in range(150)]
    # A fault that shows only on the changed inputs is not the drawn case's, and shrinks less.
    failed = [out for out in outs if "FAILS" in out and "inputs change in place" not in out]
    assert len(failed) >= 2
    for out in failed:
        rows, width = map(int, re.search(r"token_ids_all: int64\[(\d+), (\d+)\]", out).groups())
        assert rows <= 3 and width <= 20


@pytest.mark.parametrize("case", ["best-after-a-crowd-20001", "one-bin"])
@pytest.mark.slow
def test_a_top_k_that_drops_crowded_keys_is_caught(cli, case):
    code, out, _ = cli("check", "small_bins", *FLAWED, "--case", case)
    assert code == 1 and "Fault: row 0: the selected keys differ from the best at rank" in out
    assert 4096 < int(re.search(r"keys: float32\[1, (\d+)\]", out)[1]) < 4400
    assert len(out) < 3000 and replayed(cli, out) == (1, out)


@pytest.mark.slow
def test_without_a_name_it_checks_the_plug_ins(cli):
    code, out, _ = cli("check", *FLAWED)
    assert code == 1 and re.findall(r"^\w+ (\w+): ", out, re.MULTILINE) == [
        "gpu_budget",
        "small_bins",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cpu_seral", "Did you mean 'cpu_serial'"),
        ("cpu --case one-bn", "Did you mean 'one-bin'"),
        ("--family ngrm", "Did you mean 'ngram'"),
        ("gpu_fused", "nothing was checked"),
    ],
)
def test_what_cannot_be_checked_exits_2(cli, monkeypatch, arguments, message):
    monkeypatch.setattr("fairlap.check.checker.why_no_gpu", lambda: "no GPU")
    code, _, err = cli("check", *arguments.split())
    assert code == 2 and message in err
