import csv
import io
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fairlap.cli.terminal import print_summary
from fairlap.common.paths import CHECKOUT
from fairlap.results.folder import read_run
from fakes import doubler, doubling_experiment

pytestmark = pytest.mark.usefixtures("fake_timer")


def test_a_run_without_a_gpu_says_what_it_skipped(cli):
    code, out, err = cli("run", "ngram_latency", "--out", "first", "--report")
    assert code == 0
    assert "ngram_latency" in err
    assert "reports/first/index.html" in out
    pages = [Path("reports/first", name).read_text() for name in ("report.md", "index.html")]
    for text in (out, *pages):
        assert "Skipped: gpu_fused, gpu_two_phase" in text
        assert "no GPU: none in this test" in text
        assert "cpu_tuned" in text
    assert "### ngram: cpu_tuned" in pages[0]


def test_a_run_records_its_provenance_and_no_path(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRLAP_COMMIT", "abc123")
    (tmp_path / "t.jsonl").write_text('{"prompt_ids": [1], "completion_ids": [2]}')
    Path("e.toml").write_text('family = "ngram"\n[axes]\nbatch = 1\nseq_len = 9\nsource = "trace"')
    cli("run", "e.toml", "--trace", tmp_path / "t.jsonl", "--seed", 5, "--out", "run")
    run = read_run(Path("run"))
    assert run.header.provenance.commit == "abc123"
    assert {"baselines/cpu_serial.cpp", "ngram/problem.h"} <= set(
        run.header.provenance.kernel_sha256
    )
    assert [one.name for one in run.header.settings.data] == ["t.jsonl"]
    assert run.cases[0].seed == 5
    stored = "".join(path.read_text() for path in Path("run").iterdir())
    assert str(tmp_path) not in stored and str(CHECKOUT) not in stored


def test_the_seed_decides_the_inputs(cli):
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        cli("run", "ngram_latency", "--seed", seed, "--out", name)
    a, b, c = (read_run(Path(name)).cases[0].input_sha256 for name in "abc")
    assert a == b != c


def test_export(cli):
    cli("run", "ngram_threshold", "--only", "cpu_serial,gpu_fused", "--out", "run")
    code, out, _ = cli("export", "run", "--format", "csv")
    rows = list(csv.DictReader(io.StringIO(out)))
    assert code == 0
    assert out.startswith(
        "family,experiment,case,impl,timer,status,median_us,ci_low_us,ci_high_us,"
    )
    assert [(row["impl"], row["timer"], row["status"], row["median_us"]) for row in rows[:5]] == [
        *(("gpu_fused", timer, "skipped", "") for timer in ("cold", "warm", "wall", "call")),
        ("cpu_serial", "wall", "ok", "10.0"),
    ]
    assert [row["threshold"] for row in rows[::5]] == ["16", "32", "64", "128", "256"]
    assert cli("export", "run", "--out", "times.csv")[0] == 0
    assert Path("times.csv").read_text() == out
    assert cli("export", "run", "--out", "run/run.json")[0] == 2


def test_a_wrong_result_exits_1_and_still_reports(cli, monkeypatch):
    experiment = doubling_experiment(doubler("bad", then=lambda inputs: inputs["y"].zero_()))
    monkeypatch.setattr("fairlap.run.plan.load_experiments", lambda *_: [experiment])
    code, out, _ = cli("run", "--out", "run", "--report")
    assert code == 1
    assert "WRONG" in out and "WRONG" in Path("reports/run/report.md").read_text()


def test_a_run_never_overwrites_another(cli):
    cli("run", "ngram_latency", "--out", "run")
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    code, _, err = cli("run", "ngram_latency", "--out", "run")
    assert code == 2 and "never overwrites" in err
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before


def test_runs_without_a_name_get_a_folder_each(cli):
    assert [cli("run", "ngram_latency")[0] for _ in range(3)] == [0, 0, 0]
    assert len(list(Path("results").iterdir())) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run ngram_latncy", "Did you mean 'ngram_latency'"),
        ("run absent.toml", "absent.toml: No such file"),
        ("run --only cpu_seral", "Did you mean 'cpu_serial'"),
        ("run --only gpu_fused", "nothing to measure: no GPU"),
        ("run --require-gpu", "--require-gpu: no GPU"),
        ("run --trace absent.jsonl", "absent.jsonl: No such file"),
        ("run --trace /dev/null", "Give a regular file"),
        ("run --shard 0/4", "1 <= I <= N"),
        ("run --resume", "--resume needs the run's folder"),
        ("run --plugin absent.py", "absent.py: No such file"),
        ("run --data trase=t.jsonl", "Did you mean 'trace'"),
        ("report absent", "absent has no run.json"),
        ("export absent --format xml", "xml"),
    ],
)
def test_bad_input_exits_2_and_leaves_nothing(cli, arguments, message):
    code, _, err = cli(*arguments.split())
    assert code == 2 and message in err
    assert not list(Path().iterdir())


def test_a_file_that_no_case_reads_is_not_credited(cli):
    code, _, err = cli("run", "ngram_latency", "--trace", "t.jsonl", "--out", "run")
    assert code == 0 and "--trace is ignored" in err
    assert read_run(Path("run")).header.settings.data == []


@pytest.mark.slow
def test_a_missing_compiler_exits_2_without_a_traceback(tmp_path):
    result = subprocess.run(
        [sys.executable, "-m", "fairlap", "run", "ngram_latency", "--only", "cpu_serial"],
        cwd=tmp_path,
        env=os.environ | {"CXX": "absent++", "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 2
    assert "Install g++" in result.stderr and "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("what", "shown", "hidden"),
    [
        ("families", "seq_len", "gpu_fused"),
        ("implementations", "gpu_fused", "ngram_text"),
        ("experiments", "ngram_text", "gpu_fused"),
    ],
)
def test_list(cli, what, shown, hidden):
    _, out, _ = cli("list", what)
    assert shown in out and hidden not in out
    assert shown in cli("list")[1]


@pytest.mark.slow
def test_a_long_run_ends_on_one_screen_unless_the_tables_are_asked_for(capsys):
    run = read_run(CHECKOUT / "results/h100")
    print_summary(run)
    short = capsys.readouterr().out
    assert len(short.splitlines()) <= 37 and "pass --tables" in short  # three paths follow
    assert "Is 1,700× real? No" in short and "launch pay? Yes" in short
    print_summary(run, everything=True)
    assert "topk_serving: µs" in capsys.readouterr().out
