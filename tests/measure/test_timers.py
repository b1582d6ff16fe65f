"""What the real timers do. How long anything takes is for the benchmarks."""

import gc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest
import torch
from cuda.bindings import driver

from fairlap.benchmarks.catalog import FAMILIES
from fairlap.measure.timing.device import NEEDLE, DeviceTimer, streaming_read
from fairlap.measure.timing.graph import CallGraph
from fairlap.measure.timing.host import Stopwatch
from fairlap.results.records import TIMERS
from fairlap.run.experiment import load_experiments
from fairlap.run.plan import make_plan
from fairlap.run.request import RunRequest
from fairlap.run.runner import execute
from fakes import doubler, doubling_experiment


def measure(tmp_path, **options):
    path = tmp_path / "small.toml"
    path.write_text(
        'family = "ngram"\nstep = true\n[axes]\nbatch = 3\nseq_len = 999\nhit = "low_input"\n'
        'op = ["ngram_match", "ngram_match_split", "hybrid_mtp_ngram"]'
    )
    plan = make_plan(load_experiments([str(path)], FAMILIES), RunRequest(quick=True, **options))
    return execute(plan, tmp_path / "run")


def launches_under_the_warm_timer(launch):
    return CallGraph([launch] * 4, torch.cuda.Stream()).node_count / 4


def test_cpu_code_runs_under_the_host_timers_alone(tmp_path):
    run = measure(tmp_path, only=["cpu_serial", "cpu_tuned"])
    measurements = [one for case in run.cases for one in case.measurements]
    assert [one.timer for one in measurements] == ["wall", "wall", "call"] * 3
    assert not any(one.with_python for one in measurements)
    assert all(one.resolution_us > 0 and min(map(min, one.rounds)) > 0 for one in measurements)


def test_the_stopwatch_runs_a_python_launch_once():
    calls = []
    assert Stopwatch(lambda: calls.append(1), torch.device("cpu")).time_us() > 0
    assert calls == [1]


@pytest.mark.gpu
def test_every_op_stays_right_under_every_timer(tmp_path):
    """The hybrid op would fail here if two calls in a graph shared their state."""
    run = measure(tmp_path)
    for case in run.cases:
        found = {(one.impl, one.timer): one for one in case.measurements}
        assert {(one.status, one.reason) for one in found.values()} == {("ok", "")}
        assert [timer for impl, timer in found if impl == "gpu_fused"] == list(TIMERS[:5])
        assert [timer for impl, timer in found if impl == "cpu_tuned"] == list(TIMERS[2:5])
        assert not found["cpu_tuned", "step"].with_python
        for impl in ("cpu_roundtrip", "cpu_roundtrip_pinned"):
            trip = found[impl, "wall"]
            assert list(trip.parts) == ["to host", "compute", "to device"]
            assert sum(part[0][0] for part in trip.parts.values()) <= trip.rounds[0][0]
    assert run.header.provenance.gpu.name == torch.cuda.get_device_name()
    assert "ngram/gpu_fused.cu" in run.header.provenance.kernel_sha256


@pytest.mark.gpu
def test_a_launch_that_synchronises_is_reported_and_does_not_hang():
    with pytest.raises(RuntimeError, match="waits for the GPU"):
        DeviceTimer().device_time_us(torch.cuda.synchronize)


@pytest.mark.gpu
def test_an_unreachable_graph_does_not_invalidate_the_warm_timers_capture():
    total, graphs = torch.zeros(1, device="cuda"), [torch.cuda.CUDAGraph()]
    with torch.cuda.graph(graphs[0]):
        total.add_(1)

    def launch():
        if graphs:
            cycle = [graphs.pop()]
            cycle.append(cycle)
            del cycle
            _enough_to_start_a_collection = [[] for _ in range(10 * gc.get_threshold()[0])]
        total.add_(1)

    assert launches_under_the_warm_timer(launch) == 1
    assert gc.isenabled()


@pytest.mark.gpu
def test_another_threads_wait_does_not_invalidate_the_warm_timers_capture():
    total, other_stream = torch.zeros(1, device="cuda"), torch.cuda.Stream()

    def launch():
        with ThreadPoolExecutor() as other_thread:
            other_thread.submit(other_stream.synchronize).result()
        total.add_(1)

    assert launches_under_the_warm_timer(launch) == 1


@pytest.mark.gpu
def test_any_call_of_a_graph_can_be_replayed_alone():
    counts = torch.zeros(4, device="cuda").add_(0)
    graph = CallGraph([partial(count.add_, 1) for count in counts], torch.cuda.Stream())
    counts.zero_()
    for call in (2, 0, 2):
        graph.alone(call)()
        graph.replay()
    assert counts.tolist() == [4, 3, 5, 3]


@pytest.mark.gpu
def test_a_launch_that_allocates_in_its_graph_is_timed(tmp_path):
    def allocate(inputs):
        stream = torch.cuda.current_stream().cuda_stream
        driver.cuMemFreeAsync(driver.cuMemAllocAsync(64, stream)[1], stream)

    experiment = doubling_experiment(doubler("allocating", then=allocate, device="cuda"))
    run = execute(make_plan([experiment], RunRequest(quick=True)), tmp_path)
    assert [one.status for one in run.cases[0].measurements] == ["ok"] * 3


@pytest.mark.gpu
def test_the_step_timer_takes_a_drafter_in_python(tmp_path):
    experiment = replace(
        doubling_experiment(doubler("cpu"), doubler("gpu", device="cuda")), step=True
    )
    run = execute(make_plan([experiment], RunRequest(quick=True)), tmp_path)
    found = [
        (one.impl, one.status, one.with_python)
        for one in run.cases[0].measurements
        if one.timer == "step"
    ]
    assert found == [("cpu", "ok", True), ("gpu", "ok", False)]


@pytest.mark.gpu
@pytest.mark.sanitize
@pytest.mark.parametrize("words", [4, 4100, 5_000_004])
def test_the_read_floor_reads_all_its_bytes_and_no_more(words):
    for position in (0, words // 3, words - 1, words):
        data = torch.zeros(words + 4, dtype=torch.int32, device="cuda")
        data[position] = NEEDLE - 2**32
        found = torch.zeros(1, dtype=torch.int32, device="cuda")
        streaming_read(data[:words], found)()
        assert found.item() == (position < words)
