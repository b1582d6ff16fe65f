"""Every released format opens, and a file that cannot be trusted is named."""

import json
import re
from pathlib import Path

import msgspec
import pytest

from fairlap.analysis.tables import speedup_table
from fairlap.common.paths import CHECKOUT
from fairlap.results.folder import read_run
from fairlap.results.records import CUB, ENGINES, FORMAT_VERSION
from stored import make_run, save

FIXTURES = Path(__file__).parents[1] / "runs"


def holds(read, stored):
    """Whether everything in `stored` is in `read`. A newer reader may add keys."""
    if isinstance(stored, dict):
        return all(key in read and holds(read[key], stored[key]) for key in stored)
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.slow
def test_a_run_of_each_version_opens_whole(cli, version):
    folder = FIXTURES / f"v{version}"
    stored = {
        "header": json.loads((folder / "run.json").read_text()),
        "cases": list(map(json.loads, (folder / "measurements.jsonl").read_text().splitlines())),
    }
    assert stored["header"]["format_version"] == version and stored["cases"]
    assert holds(msgspec.to_builtins(read_run(folder)), stored)
    for command in (["report"], ["export"], ["history"], ["compare", folder]):
        assert cli(*command, folder)[0] == 0


@pytest.fixture
def folder(tmp_path):
    return save(make_run(), tmp_path / "run")


def test_a_torn_last_line_loses_only_that_line(folder):
    lines = folder / "measurements.jsonl"
    lines.write_bytes(lines.read_bytes()[:-20])
    assert read_run(folder).cases == make_run().cases[:2]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("run.json", lambda text: '{"format_version": 99}', "version 99, .* Upgrade fairlap"),
        ("run.json", lambda text: text[:200], "run.json is damaged"),
        ("run.json", lambda text: text.replace('"name": "f"', '"name": "g"'), "has no family"),
        ("measurements.jsonl", lambda text: "{\n" + text, "jsonl:1 is damaged"),
        ("measurements.jsonl", lambda text: text + text, "jsonl:4 .* repeats an earlier case"),
        ("measurements.jsonl", lambda text: text.replace("theirs", "x"), "does not belong"),
        ("measurements.jsonl", lambda text: text.replace("[[", "[[],["), "has no samples"),
        ("measurements.jsonl", lambda text: text.replace("[[", "[[0,"), "is not positive"),
    ],
)
@pytest.mark.parametrize("command", ["report", "compare"])
def test_a_newer_or_damaged_file_is_named(cli, folder, command, name, damage, message):
    (folder / name).write_text(damage((folder / name).read_text()))
    code, _, err = cli(command, *[folder] * (2 if command == "compare" else 1))
    assert code == 2 and re.search(message, err)


def test_version_1_is_told_which_times_held_python():
    run = read_run(FIXTURES / "v1")
    measurements = (one for case in run.cases for one in case.measurements)
    assert {(one.impl, one.timer) for one in measurements if one.with_python} == {
        ("torch_topk", "wall")
    }
    assert set(speedup_table(run).query("baseline == 'torch_topk'")["timer"]) == {"cold", "warm"}


def test_version_2_is_told_which_baselines_share_a_headline():
    impls = read_run(CHECKOUT / "results/cccl-10834").header.family("topk").implementations
    groups = {impl.name: impl.group for impl in impls}
    assert [groups[name] for name in ("native", "cub_fused", "flashinfer")] == ["", CUB, ENGINES]
