"""A run in the JSON format of NVBench, for its comparison scripts."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fairlap.analysis.series import Series, index
from fairlap.errors import FairlapError
from fairlap.results.records import AxisValue, Gpu, Run

_FORMAT = {"major": 1, "minor": 0, "patch": 0, "string": "1.0.0"}
_COLD = "nv/cold/time/gpu"


def to_nvbench(run: Run) -> str:
    """A benchmark for each experiment and implementation, and a state for each case."""
    cold: dict[tuple[str, str], list[Series]] = {}
    for key, series in index(run).items():
        if key.timer == "cold" and series.measurement.status == "ok":
            cold.setdefault((key.experiment, key.impl), []).append(series)
    if not cold or not (gpu := run.header.provenance.gpu):
        raise FairlapError("NVBench's format holds GPU times, and this run has none. Try csv.")
    benchmarks = [
        {"name": "/".join(name), "index": number, "devices": [0]}
        | _axes_and_states(found, run.header.family(found[0].case.family).defaults)
        for number, (name, found) in enumerate(cold.items())
    ]
    document = {"meta": {"version": {"json": _FORMAT}}, "devices": [_device(gpu)]}
    return json.dumps(document | {"benchmarks": benchmarks}, indent=1) + "\n"


def _device(gpu: Gpu) -> dict[str, Any]:
    """The scripts refuse to compare two files unless all of this is equal."""
    return {
        "id": 0,
        "name": gpu.name,
        "sm_version": round(100 * float(gpu.compute_capability)),
        "number_of_sms": gpu.multiprocessors,
        "l2_cache_size": gpu.l2_bytes,
    }


def _axes_and_states(found: list[Series], defaults: Mapping[str, AxisValue]) -> dict[str, Any]:
    """An axis that is at its default in every case is left out, to keep the tables narrow."""
    values = {axis: [one.case.axes[axis] for one in found] for axis in found[0].case.axes}
    types = {
        axis: _type_of(taken)
        for axis, taken in values.items()
        if any(value != defaults.get(axis) for value in taken)
    }
    axes = [
        {"name": axis, "type": kind, "flags": "", "values": list(_choices(values[axis], kind))}
        for axis, kind in types.items()
    ]
    states = []
    for series in found:
        own = series.case.axes
        chosen = [f"{axis}={own[axis]}" for axis in own if own[axis] is not None]
        states.append(
            {
                "name": " ".join(["Device=0", *chosen]),
                "device": 0,
                "axis_values": [
                    {"name": axis, "type": kind, "value": str(own[axis])}
                    for axis, kind in types.items()
                ],
                "summaries": list(_summaries(series)),
                "is_skipped": False,
            }
        )
    return {"axes": axes, "states": states}


def _type_of(values: list[AxisValue]) -> str:
    kinds = set(map(type, values))
    return "int64" if kinds == {int} else "float64" if kinds == {float} else "string"


def _choices(values: list[AxisValue], kind: str) -> Iterator[dict[str, Any]]:
    for value in dict.fromkeys(values):
        typed = str(value) if kind == "string" else value
        yield {"input_string": str(value), "description": "", "value": typed}


def _summaries(series: Series) -> Iterator[dict[str, Any]]:
    seconds = np.concatenate(series.measurement.rounds) / 1e6
    q1, median, q3 = np.quantile(seconds, [0.25, 0.5, 0.75])
    mean, deviation = seconds.mean(), seconds.std(ddof=1)
    figures = {
        **{"min": seconds.min(), "max": seconds.max(), "mean": mean},
        **{"stdev/absolute": deviation, "stdev/relative": deviation / mean},
        **{"q1": q1, "median": median, "q3": q3},
        **{"iqr/absolute": q3 - q1, "iqr/relative": (q3 - q1) / median},
    }
    yield _summary("nv/cold/sample_size", "int64", len(seconds))
    yield from (_summary(f"{_COLD}/{name}", "float64", value) for name, value in figures.items())
    if clocks := series.case.telemetry and series.case.telemetry.sm_clocks_mhz:
        yield _summary("nv/cold/sm_clock_rate/mean", "float64", np.mean(clocks) * 1e6)


def _summary(tag: str, kind: str, value: object) -> dict[str, Any]:
    return {"tag": tag, "data": [{"name": "value", "type": kind, "value": str(value)}]}
