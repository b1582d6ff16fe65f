"""What may be put together into one run, and what may not."""

import json
import os
import shutil
from pathlib import Path

import pytest

from fairlap.results.folder import read_run
from fairlap.run.request import Setup

pytestmark = pytest.mark.usefixtures("fake_timer")
STUDY = 'family = "ngram"\n[axes]\nbatch = [1, 2, 3, 4, 5]\nseq_len = 64\nhit = "none"\n'
LINES = Path("run/measurements.jsonl")


@pytest.fixture
def run(cli):
    Path("study.toml").write_text(STUDY)
    return lambda out, *flags: cli("run", "study.toml", "--out", out, *flags)


def edit_provenance(folder, **changes):
    header = json.loads(Path(folder, "run.json").read_text())
    header["provenance"] |= changes
    Path(folder, "run.json").write_text(json.dumps(header))


def gpu(name="H100", card="a"):
    sizes = {"multiprocessors": 1, "memory_bytes": 1, "l2_bytes": 1}
    return {"name": name, "card": card, "compute_capability": "9.0", **sizes}


@pytest.mark.parametrize("past_the_second_line", [0, -1, 30])
def test_resume_finishes_the_rest(run, past_the_second_line):
    run("run")
    whole = LINES.read_bytes()
    two_lines = len(b"".join(whole.splitlines(keepends=True)[:2]))
    LINES.write_bytes(whole[: two_lines + past_the_second_line])
    code, _, err = run("run", "--resume")
    assert code == 0 and "batch=2" not in err and "batch=3" in err
    assert LINES.read_bytes() == whole and len(read_run(Path("run")).header.resumed) == 1


def test_resume_starts_a_new_run_and_leaves_a_finished_one(run):
    assert run("run", "--resume")[0] == 0
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    assert run("run", "--resume")[0] == 0
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before


def test_a_run_that_died_before_its_header_leaves_the_folder_free(run):
    Path("run").mkdir()
    LINES.touch()
    assert run("run")[0] == 0


@pytest.mark.parametrize(
    ("flags", "change", "named"),
    [
        (["--seed", 1], None, "--seed"),
        (["--quick"], None, "--quick"),
        (["--only", "cpu_serial"], None, "--only"),
        (["--shard", "1/2"], None, "--shard"),
        (["--set", "drafts=2"], None, "--set"),
        ([], lambda: Path("study.toml").write_text(STUDY.replace("64", "65")), "the experiments"),
        ([], lambda: edit_provenance("run", code_sha256="other"), "the code"),
        ([], lambda: edit_provenance("run", kernel_sha256={}), "the code"),
        ([], lambda: edit_provenance("run", gpu=gpu()), "the GPU"),
    ],
)
def test_resume_refuses_a_change(run, flags, change, named):
    run("run")
    LINES.write_bytes(torn := LINES.read_bytes()[:-9])
    if change:
        change()
    code, _, err = run("run", "--resume", *flags)
    assert code == 2 and named in err.partition("Undo")[0] and "fairlap run study.toml" in err
    assert LINES.read_bytes() == torn


@pytest.mark.parametrize("count", [1, 3, 7])
def test_merged_shards_are_the_whole_run(cli, run, count):
    run("run")
    for number in range(1, count + 1):
        code, out, _ = run(f"s{number}", "--shard", f"{number}/{count}")
        assert code == 0 and "incomplete" not in out
    assert cli("merge", *sorted(Path().glob("s[0-9]"), reverse=True), "--out", "all")[0] == 0
    assert read_run(Path("all")).cases == read_run(Path("run")).cases
    assert cli("compare", "run", "all")[0] == cli("compare", "run", "s1", "--subset")[0] == 0
    assert cli("report", "all")[0] == 0
    assert f"Shard {count}" in Path("reports/all/details/run.md").read_text()


def test_shards_from_two_cards_claim_neither(cli, run):
    for number, card in enumerate("ab", 1):
        run(card, "--shard", f"{number}/2")
        edit_provenance(card, gpu=gpu(card=card))
    assert cli("merge", "a", "b", "--out", "all")[0] == 0
    assert read_run(Path("all")).header.provenance.gpu.card is None


@pytest.mark.parametrize(
    ("flags", "change", "message"),
    [
        (["--shard", "3/4"], None, "missing shards: 2/4, 4/4"),
        (["--shard", "1/4"], None, "both shard 1"),
        (["--shard", "2/3"], None, "the number of shards, 4 and 3"),
        (["--shard", "2/4", "--seed", 1], None, "differ in --seed"),
        ([], None, "b is not a shard"),
        (["--shard", "2/4"], lambda: edit_provenance("b", gpu=gpu()), "differ in the hardware"),
        (["--shard", "2/4"], lambda: edit_provenance("b", code_sha256="x"), "differ in the code"),
        (["--shard", "2/4"], lambda: shutil.copy(os.devnull, "b/measurements.jsonl"), "b is incom"),
    ],
)
def test_merge_refuses_what_does_not_belong(cli, run, flags, change, message):
    run("a", "--shard", "1/4")
    run("b", *flags)
    if change:
        change()
    code, _, err = cli("merge", "a", "b", "--out", "all")
    assert code == 2 and message in err and not Path("all").exists()


@pytest.mark.parametrize(
    ("visible", "chosen"), [(None, "1"), ("4, 6", "6"), ("GPU-a,GPU-b", "GPU-b")]
)
def test_a_device_counts_among_the_visible_ones(monkeypatch, visible, chosen):
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    Setup(device=1).enter()
    assert os.environ == {"CUDA_VISIBLE_DEVICES": chosen}
