"""Fills in what an older format did not store. It only adds, so the run stays whole."""

from msgspec.structs import replace

from fairlap.results.records import CUB, ENGINES, READ_FLOOR, Run

# The built-in implementations of version 1 whose launch was Python.
_V1_PYTHON = {("ngram", "vllm"), ("topk", "torch_topk")}
_V1_CUB_PADDING = ("cub_fused", "cub_tail_kernel", "cub_prefill", "cub_upstream")
_V2_ENGINES = "flashinfer", "sglang"
_V2_CUB = (*_V1_CUB_PADDING, "cub_device_topk", "cub_unpadded", "cub_no_property")
# What read_floor reaches at least, on an input twice the size of L2. On an H100 it is 0.92.
_FLOORS_SHARE_OF_PEAK = 0.8


def migrate_from_version_1(run: Run) -> None:
    if gpu := run.header.provenance.gpu:
        rates = [
            case.valid_bytes / one.median_us
            for case in run.cases
            for one in case.measurements
            if (one.impl, one.timer, one.status) == (READ_FLOOR, "cold", "ok")
            if case.valid_bytes > 2 * gpu.l2_bytes
        ]
        gpu.peak_bytes_per_us = max(rates) / _FLOORS_SHARE_OF_PEAK if rates else None
    for family in run.header.families:
        for impl in family.implementations:
            if (family.name, impl.name) == ("topk", "flashinfer"):
                impl.backend = "radix"
    for experiment in run.header.experiments:
        if experiment.overhead and experiment.overhead.over == "cub_unpadded":
            experiment.overhead = replace(experiment.overhead, of=_V1_CUB_PADDING)
    for case in run.cases:
        if case.family == "ngram" and case.axes.get("source") == "trace":
            case.data = ["trace"]
        elif case.family == "topk" and case.axes.get("scores"):
            case.data = ["scores"]
        for one in case.measurements:
            one.with_python = one.timer == "wall" and (case.family, one.impl) in _V1_PYTHON


def migrate_from_version_2(run: Run) -> None:
    for family in run.header.families:
        for impl in family.implementations if family.name == "topk" else ():
            if impl.name in _V2_ENGINES:
                impl.group = ENGINES
            elif impl.name in _V2_CUB:
                impl.group = CUB
