"""Times three cases with NVBench and with the cold timer.

Run it on a GPU, after `pip install 'cuda-bench[cu13]'`.
"""

import json
import statistics
import tempfile

import torch
from cuda import bench

from fairlap.benchmarks.catalog import FAMILIES
from fairlap.measure.timing.device import DeviceTimer
from fairlap.measure.verify import Originals, Subject
from fairlap.run.experiment import load_experiments

CASES = [
    ("ngram_latency", "gpu_fused"),
    ("ngram_extreme", "gpu_fused"),
    ("topk_pattern", "cub_fused"),
]


def prepare(name, impl_name):
    (experiment,) = load_experiments([name], FAMILIES)
    (impl,) = (one for one in experiment.family.implementations if one.name == impl_name)
    workload = experiment.family.generate(experiment.cases[0].axes, 0, {})
    return Subject(impl, Originals(workload)).new_instance().launch


def cold_us(launch, device_timer):
    flush = [device_timer.flush_l2]
    return statistics.median(device_timer.device_time_us(launch, before=flush) for _ in range(301))


def nvbench_us(launches):
    def measure(state):
        stream = torch.cuda.ExternalStream(state.get_stream().addressof())
        with torch.cuda.stream(stream):
            state.exec(lambda _: launches[state.get_int64("case")](), batched=False)

    bench.register(measure).add_int64_axis("case", range(len(launches))).set_timeout(1)
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        bench.run_all_benchmarks(["nvbench", "--json", file.name])
        (benchmark,) = json.load(file)["benchmarks"]
    return [
        float(summary["data"][0]["value"]) * 1e6
        for state in benchmark["states"]
        for summary in state["summaries"]
        if summary["tag"] == "nv/cold/time/gpu/median"
    ]


if __name__ == "__main__":
    launches = [prepare(*case) for case in CASES]
    reading, writing = DeviceTimer(), DeviceTimer()
    # NVBench's flush: a memset of as many bytes as L2 holds.
    l2 = torch.empty(torch.cuda.get_device_properties().L2_cache_size // 4, device="cuda")
    writing.flush_l2 = l2.zero_().zero_
    ours = [(cold_us(launch, reading), cold_us(launch, writing)) for launch in launches]
    for case, (cold, dirty), theirs in zip(CASES, ours, nvbench_us(launches), strict=True):
        print(*case, f"cold {cold:.2f}, with a memset flush {dirty:.2f}, NVBench {theirs:.2f} us")
