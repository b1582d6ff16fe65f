from types import SimpleNamespace
from unittest import mock

import pynvml
import pytest
import torch

from fairlap.measure.timing import telemetry
from fairlap.results.records import Telemetry

QUERIES = {
    "mhz": "ClockInfo",
    "most_mhz": "MaxClockInfo",
    "reasons": "CurrentClocksEventReasons",
    "compute": "ComputeRunningProcesses",
    "graphics": "GraphicsRunningProcesses",
}
QUIET = {"mhz": 1980, "most_mhz": 1980, "reasons": 0, "compute": [7], "graphics": []}


@pytest.fixture
def observed(monkeypatch):
    """What is seen of a GPU that gives these answers, and refuses where one is None."""

    def answering(value):
        def query(*_):
            if value is None:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
            return [SimpleNamespace(pid=pid) for pid in value] if type(value) is list else value

        return query

    def observe(**answers):
        monkeypatch.setattr(telemetry, "_handles", lambda: (None, None))
        for name, value in (QUIET | answers).items():
            monkeypatch.setattr(pynvml, f"nvmlDeviceGet{QUERIES[name]}", answering(value))
        telemetry.observe(seen := Telemetry())
        return seen

    return observe


@pytest.mark.parametrize("refused", QUERIES)
def test_a_refused_query_hides_no_other(observed, refused):
    busy = {"reasons": pynvml.nvmlClocksEventReasonSwPowerCap, "compute": [7, 8], "graphics": [9]}
    assert observed(**busy | {refused: None}) == Telemetry(
        sm_clocks_mhz=[1980] * (refused != "mhz"),
        throttled_by=["power cap"] * (refused != "reasons"),
        other_processes=2 - (refused in ("compute", "graphics")),
    )


def test_a_process_that_computes_and_draws_counts_once(observed):
    assert observed(compute=[7, 8], graphics=[7, 8]).other_processes == 1


@pytest.mark.parametrize(
    ("reason", "mhz", "names"),
    [
        ("GpuIdle", 345, []),
        ("ApplicationsClocksSetting", 1410, []),
        ("HwSlowdown", 1980, ["hardware slowdown"]),
        ("SyncBoost", 1980, ["sync boost"]),
        ("SwThermalSlowdown", 1980, ["software thermal slowdown"]),
        ("HwThermalSlowdown", 1980, ["hardware thermal slowdown"]),
        ("HwPowerBrakeSlowdown", 1980, ["power brake"]),
        ("DisplayClockSetting", 1410, ["display clock"]),
        ("BoardLimit", 1410, ["board limit"]),
        ("Reliability", 1410, ["reliability limit"]),
        ("Reliability", 1980, []),
    ],
)
def test_the_reasons_are_nvmls(observed, reason, mhz, names):
    bit = getattr(pynvml, f"nvmlClocksThrottleReason{reason}")
    assert observed(reasons=bit, mhz=mhz).throttled_by == names


@pytest.mark.parametrize("kind", ["GPU", "MIG"])
def test_a_mig_instance_has_its_own_processes_and_its_parents_clocks(monkeypatch, kind):
    def only_for(known, answer):
        def query(asked, *_):
            if asked != known:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_INVALID_ARGUMENT)
            return answer

        return query

    for name in dir(pynvml):
        if name.startswith("nvmlDeviceGet"):
            monkeypatch.setattr(pynvml, name, only_for(None, None))
    for name, query in {
        "Init": lambda: None,
        "SystemGetDriverVersion": lambda: "580.1",
        "DeviceGetHandleByUUID": only_for(f"{kind}-1234", kind),
        "DeviceGetDeviceHandleFromMigDeviceHandle": only_for("MIG", "GPU"),
        "DeviceGetClockInfo": only_for("GPU", 1410),
        "DeviceGetMaxClockInfo": only_for("GPU", 1980),
        "DeviceGetComputeRunningProcesses": only_for(kind, [SimpleNamespace(pid=7)] * 2),
    }.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", query)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda: mock.Mock(uuid="1234"))
    monkeypatch.setattr(telemetry, "_handles", telemetry._handles.__wrapped__)
    telemetry.observe(seen := Telemetry())
    assert seen == Telemetry(sm_clocks_mhz=[1410], other_processes=1)
    gpu = telemetry.describe_gpu()
    assert (gpu.driver, gpu.max_sm_clock_mhz) == ("580.1", 1980)
