"""Workloads are what their axes say, and score files are read as people save them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from fairlap.benchmarks.catalog import FAMILIES
from fairlap.benchmarks.topk.axes import Axes
from fairlap.benchmarks.topk.scores import read_scores
from fairlap.benchmarks.topk.workloads import footprint, generate
from fairlap.errors import FairlapError
from fairlap.results.folder import read_run
from fairlap.run.experiment import load_experiments
from fairlap.run.plan import make_plan
from fairlap.run.request import RunRequest
from fairlap.run.runner import execute

SCORES = np.arange(12, dtype=np.float32).reshape(3, 4)


def inputs(**axes):
    return generate(Axes(**{"rows": 200, "width": 400, "k": 100} | axes), 0, {}).inputs


@pytest.mark.parametrize("padded", [0, 25, 100])
def test_padded_is_the_share_of_slots_with_a_pad(padded):
    assert (100 - inputs(padded=padded)["lengths"].clamp(max=100) == padded).all()


def test_lengths():
    assert inputs(lengths="causal")["lengths"].tolist() == list(range(1, 201))
    assert (inputs(lengths="mostly_short")["lengths"] < 100).sum() == 186
    assert 150 < inputs(lengths="ragged")["lengths"].float().mean() < 250


@pytest.mark.parametrize(
    ("pattern", "holds"),
    [
        ("normal", lambda keys: abs(keys.std() - 1) < 0.02),
        ("quantised", lambda keys: torch.equal(keys * 32, (keys * 32).round())),
        ("relu", lambda keys: 0.48 < (keys == 0).float().mean() < 0.53 and keys.min() == 0),
        ("equal", lambda keys: len(keys.unique()) == 1),
        ("narrow", lambda keys: 1 <= keys.min() < keys.max() <= 1.245),
        ("ascending", lambda keys: (keys.diff() >= 0).all() and keys.std() > 0.9),
        ("smooth", lambda keys: abs(keys.std() - 1) < 0.1 and keys.diff().std() < 0.2),
    ],
)
def test_patterns(pattern, holds):
    assert holds(inputs(pattern=pattern)["keys"])


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"scores": "*", "dtype": "bfloat16"}, "the file sets"),
        ({"scores": "a.npz", "rows": 2, "width": 9}, "the file sets"),
        ({"rows": 2, "width": 9, "padded": 5}, "5% of 8 slots is none"),
    ],
)
def test_an_axis_that_would_have_no_effect_is_refused(axes, message):
    with pytest.raises(ValueError, match=message):
        Axes(k=8, **axes)


def test_the_footprint_covers_the_workload():
    axes = Axes(rows=3, width=50, k=900, dtype="int64")
    workload = generate(axes, 0, {})
    assert sum(t.nbytes for t in (workload.inputs | workload.outputs).values()) <= footprint(axes)


@pytest.mark.parametrize(
    "arrays",
    [
        {"scores": SCORES},
        {"scores": SCORES.astype(np.float64), "lengths": np.full(3, 4.0)},
        {"scores": np.asfortranarray(SCORES.astype(">f4")), "lengths": np.full((3, 1), 4, "u1")},
        {"scores": SCORES, "lengths": [4, 4, 4], "model": "gpt2"},
    ],
)
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_scores_read_the_same_however_they_are_saved(tmp_path, save, arrays):
    save(tmp_path / "s.npz", **arrays)
    scores = read_scores(tmp_path / "s.npz")
    assert scores.keys.tobytes() == SCORES.tobytes() and scores.lengths.tolist() == [4, 4, 4]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"lengths": [1]}, r"named \['lengths'\]"),
        ({"scores": SCORES, "length": [1, 1, 1]}, r"named \['length', 'scores'\]"),
        ({"scores": SCORES[0]}, r"shape \[4\]"),
        ({"scores": np.array([[1e300]])}, "beyond float32"),
        ({"scores": SCORES > 1}, "scores is bool"),
        ({"scores": np.array([[None]])}, "not an .npz file of numbers"),
        ({"scores": np.zeros((1, 2**21 + 1), np.float16)}, r"2\^21"),
        ({"scores": SCORES, "lengths": [1, 1]}, "Give 3 whole numbers"),
        ({"scores": SCORES, "lengths": [1, 5, 1]}, r"lengths\[1\] is 5"),
        ({"scores": SCORES, "lengths": [1, 1, 0.5]}, r"lengths\[2\] is 0.5"),
    ],
)
def test_bad_scores_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "s.npz", **arrays)
    with pytest.raises(FairlapError, match=f"s.npz: .*{message}"):
        read_scores(tmp_path / "s.npz")


def test_an_npy_file_has_full_rows(tmp_path):
    np.save(tmp_path / "s.npy", np.asfortranarray(SCORES.astype(">f8")))
    scores = read_scores((tmp_path / "s.npy").rename(tmp_path / "S.NPY"))
    assert scores.keys.tobytes() == SCORES.tobytes() and scores.lengths.tolist() == [4, 4, 4]


@pytest.mark.usefixtures("fake_timer")
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_safetensors_keep_their_dtype(cli, dtype):
    keys = torch.from_numpy(SCORES - 5).to(getattr(torch, dtype))
    save_file({"Scores": keys, "lengths": torch.tensor([0, 2, 4])}, "s.safetensors")
    scores = read_scores(Path("s.safetensors"))
    assert torch.equal(scores.tensor, keys) and scores.lengths.tolist() == [0, 2, 4]
    assert cli("run", "topk_scores", "--scores", "s.safetensors", "--out", "r")[0] == 0
    case = read_run(Path("r")).cases[0]
    assert case.axes["dtype"] == dtype and "ok" in {one.status for one in case.measurements}


def test_a_pickle_is_refused_with_the_code_that_converts_it(cli):
    keys = torch.from_numpy(SCORES).T
    torch.save(keys, "layer's [1].pt")
    code, _, err = cli("run", "topk_scores", "--scores", "layer's [1].pt")
    assert code == 2
    exec(err.partition("in Python: ")[2], {})
    assert torch.equal(read_scores(Path("layer's [1].safetensors")).tensor, keys)


@pytest.mark.parametrize(
    ("name", "save", "message"),
    [
        ("s.npy", lambda path: path.write_text("1 2"), "not an .npy file"),
        ("s.npy", lambda path: path.write_text(""), "not an .npy file"),
        ("s.npy", lambda path: np.save(path, np.array([[None]])), "not an .npy file"),
        ("s.safetensors", lambda path: path.write_text("1 2"), "not a .safetensors file"),
        (
            "s.safetensors",
            lambda path: save_file({name: torch.ones(2, 2) for name in "xy"}, path),
            "named",
        ),
        (
            "s.safetensors",
            lambda path: save_file({"scores": torch.ones(2, 2).to(torch.float8_e5m2)}, path),
            "Float8",
        ),
    ],
)
def test_a_file_in_another_format_is_named(tmp_path, name, save, message):
    save(tmp_path / name)
    with pytest.raises(FairlapError, match=f"{name}: .*{message}"):
        read_scores(tmp_path / name)


@pytest.mark.usefixtures("fake_timer")
def test_each_scores_file_gets_its_cases(cli):
    np.savez("a.npz", scores=SCORES, lengths=[0, 2, 4])
    np.savez("b.npz", scores=SCORES.T.astype(np.float16))
    assert cli("run", "topk_scores", "--scores", "a.npz", "--scores", "b.npz", "--out", "r")[0] == 0
    cases = read_run(Path("r")).cases
    assert [(case.case, case.axes["width"], case.axes["dtype"]) for case in cases[1:3]] == [
        ("scores=b.npz k=50", 3, "float16"),
        ("scores=a.npz k=256", 4, "float32"),
    ]
    assert {one.status for case in cases for one in case.measurements if one.impl == "cpu"} == {
        "ok"
    }
    assert "needs --scores FILE.npz" in cli("run", "topk_scores")[1]


@pytest.mark.gpu
@pytest.mark.sm90
def test_every_implementation_stays_right_under_every_timer(tmp_path):
    path = tmp_path / "small.toml"
    path.write_text(
        'family = "topk"\n[axes]\nrows = 9\nwidth = [999, 20000]\nk = 600\nlengths = "ragged"'
    )
    run = execute(
        make_plan(load_experiments([str(path)], FAMILIES), RunRequest(quick=True)), tmp_path / "run"
    )
    for case in run.cases:
        assert {(one.status, one.reason) for one in case.measurements} == {("ok", "")}
        launches = {one.impl: one.launches for one in case.measurements if one.launches}
        assert launches["cub_fused"] == 1 < launches["cub_prefill"] < launches["torch_topk"]


def test_a_lone_array_is_the_scores_whatever_its_name(tmp_path):
    np.savez(tmp_path / "s.npz", SCORES)
    found = read_scores(tmp_path / "s.npz")
    assert np.array_equal(found.keys, SCORES) and (found.lengths == SCORES.shape[1]).all()
