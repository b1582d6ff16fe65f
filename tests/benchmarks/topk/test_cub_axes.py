"""The axes and experiments that follow CUB's own benchmarks."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from fairlap.benchmarks.catalog import FAMILIES
from fairlap.benchmarks.topk import oracle
from fairlap.benchmarks.topk.axes import Axes
from fairlap.benchmarks.topk.calls import variant_of
from fairlap.benchmarks.topk.family import TOPK
from fairlap.benchmarks.topk.rows import make_rows
from fairlap.jit import library
from fairlap.run.experiment import load_experiments
from fairlap.run.plan import make_plan
from fairlap.run.request import RunRequest
from fairlap.run.runner import execute


def rows_of(**axes):
    return make_rows(Axes(**{"rows": 4, "width": 1024, "k": 64} | axes), np.random.default_rng(0))


def test_the_two_patterns_of_ties():
    assert rows_of(pattern="tie_heavy")[0][3, 62:66].tolist() == [62 / 64, 63 / 64, 0, 1 / 64]
    keys, lengths = rows_of(pattern="pivot_tie", lengths="at_least_k", rows=50)
    for row, length in zip(keys, lengths, strict=True):
        assert row[:length].tolist() == [1] * (length - 16) + [2] * 16


def test_lengths_are_drawn_from_k_to_the_width():
    assert set(rows_of(lengths="at_least_k", rows=200, width=66)[1]) == {64, 65, 66}


@pytest.mark.parametrize("dtype", ["int8", "int64"])
@pytest.mark.parametrize("entropy", [1.0, 0.811, 0.544, 0.337, 0.201])
def test_each_bit_has_the_entropy_that_was_asked_for(dtype, entropy):
    keys, _ = rows_of(pattern="uniform", entropy=entropy, dtype=dtype, rows=64)
    ones = np.unpackbits(keys.numpy().view(np.uint8)).mean()
    assert -ones * np.log2(ones) - (1 - ones) * np.log2(1 - ones) == pytest.approx(
        entropy, abs=0.005
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_uniform_floats_span_the_positive_range_and_at_no_entropy_are_equal(dtype):
    keys, _ = rows_of(pattern="uniform", dtype=dtype)
    shares = keys.double() / torch.finfo(keys.dtype).max
    assert 0 <= shares.min() < 0.01 and 0.99 < shares.max() <= 1
    assert len(rows_of(pattern="uniform", dtype=dtype, entropy=0.0)[0].unique()) == 1


def test_static_bounds_are_the_width_and_k_themselves():
    static = variant_of(Axes(rows=1, width=50_000, k=300, bounds="static"), padded=False)
    tight = {"TOPK_MAX_WIDTH=50000", "TOPK_MAX_K=300", "TOPK_CONSTANT_K=1"}
    assert tight <= set(static.defines((10, 0)))
    assert tight.isdisjoint(replace(static, static_bounds=False).defines((10, 0)))


@pytest.mark.parametrize("length", [10_000, 7_777, 40])
@pytest.mark.parametrize("dtype", [torch.int8, torch.float64], ids=str)
def test_the_oracle_finds_the_best_of_a_row_in_pieces(monkeypatch, dtype, length):
    monkeypatch.setattr(oracle, "_PIECE_ITEMS", 900)
    keys = (torch.randn(1, 10_000, generator=torch.Generator().manual_seed(0)) * 20).to(dtype)
    judge, count = oracle.Oracle(keys, np.array([length]), 100), min(length, 100)
    best = keys[:, :length].sort(descending=True).values[:, :count]

    def fault():
        return judge.fault(oracle.Output(oracle.bits(best), np.array(0), None))

    assert fault() is None
    best[0, 0] = best[0, -1]
    assert "differ from the best" in fault()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("cub_device --set width=512M", "268435456"),
        ("cub_device --set rows=2", "needs rows = 1"),
        ("cub_device --set entropy=0.5", "entropy must be one of"),
        ("topk_k --set entropy=0.544", 'needs pattern = "uniform"'),
        ("topk_transforms --set dtype=float64", "floats of 16 or 32 bits"),
    ],
)
def test_what_is_refused(cli, flags, message):
    code, _, err = cli("run", *flags.split())
    assert code == 2 and message in err and not Path("results").exists()


def test_a_case_that_does_not_fit_in_memory_is_refused_beforehand(cli, monkeypatch):
    monkeypatch.setattr("fairlap.run.memory._free_host_bytes", lambda: 4 << 30)
    code, _, err = cli("run", "cub_device", "--only", "cpu")
    assert code == 2 and "width=268435456" in err and "GB of host memory" in err


def test_they_run_only_on_request_but_are_listed(cli):
    names = {"cub_segmented", "cub_device"}
    assert names.isdisjoint(one.name for one in load_experiments([], FAMILIES))
    assert names <= set(cli("list", "experiments")[1].split())


@pytest.mark.parametrize("dtype", ["int8", "int16", "float64"])
def test_a_plugin_that_predates_an_axis_is_skipped(dtype):
    workload = TOPK.generate(Axes(rows=1, width=9, k=2, dtype=dtype, keys_only=True), 0, {})
    assert workload.features == {dtype, "keys_only"} and list(workload.outputs) == ["keys_out"]


def run_of(tmp_path, overrides, only):
    plan = make_plan(
        load_experiments(["topk_k"], FAMILIES, overrides), RunRequest(only=only, quick=True)
    )
    return plan, execute(plan, tmp_path / "run")


def test_every_new_axis_on_the_cpu(tmp_path, fake_timer):
    axes = (
        "dtype=int8,int16,float64 keys_only=true,false pattern=normal,tie_heavy,pivot_tie,uniform"
    )
    shape = "rows=2 width=300 k=40 lengths=at_least_k"
    _, run = run_of(tmp_path, [*axes.split(), *shape.split()], ["cpu"])
    assert [one.status for case in run.cases for one in case.measurements] == ["ok"] * 48


@pytest.mark.gpu
@pytest.mark.sm90
def test_a_run_builds_nothing_unplanned_and_stores_the_machine_code(tmp_path, monkeypatch):
    loaded, load = set(), library._load
    monkeypatch.setattr(library, "_load", lambda one, *rest: loaded.add(one) or load(one, *rest))
    overrides = ["width=1000", "k=64", "bounds=static,dynamic"]
    plan, run = run_of(tmp_path, overrides, ["cub_fused", "cub_no_property", "torch_topk"])
    assert loaded <= set(plan.libraries)
    assert {one.status for case in run.cases for one in case.measurements} == {"ok"}
    timers = [[m.timer for m in case.measurements if m.impl == "cub_fused"] for case in run.cases]
    assert ["call" in found for found in timers] == [False, True]
    static, dynamic = (case.machine_code for case in run.cases)
    assert static.keys() == {"cub_fused", "cub_no_property"}
    assert static["cub_fused"] != dynamic["cub_fused"]
    assert any(kernel.registers > 16 for kernel in run.header.kernels[static["cub_fused"]])


@pytest.mark.gpu
@pytest.mark.sm90
def test_static_bounds_pad_short_rows(tmp_path):
    overrides = ["width=1000,20000", "k=64", "bounds=static", "lengths=mostly_short"]
    _, run = run_of(tmp_path, overrides, ["cub_fused", "cub_tail_kernel"])
    assert {one.status for case in run.cases for one in case.measurements} == {"ok"}
