"""Reads the GPU's clocks, throttling and other users from NVML. It never sets a clock."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import pynvml
import torch

from fairlap.results.records import Gpu, Telemetry

# The bits of nvmlClocksEventReasons. They are numbers here, because pynvml's names for them differ
# between its versions. Idling is harmless, and a clock that was set on purpose is no throttle.
_THROTTLE_REASONS = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x10: "sync boost",
    0x20: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}
# Standing limits, which count only while they hold the clock under its highest.
_LIMIT_REASONS = {0x100: "display clock", 0x200: "board limit", 0x400: "reliability limit"}

T = TypeVar("T")


@cache
def _handles() -> tuple[Any, Any]:
    """The device and its whole GPU, which differ where the device is a MIG instance."""
    pynvml.nvmlInit()
    uuid = torch.cuda.get_device_properties().uuid  # NVML's numbers ignore CUDA_VISIBLE_DEVICES
    try:
        device = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
    except pynvml.NVMLError:
        device = pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}")
    with suppress(pynvml.NVMLError):
        return device, pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(device)
    return device, device


def _ask(query: Callable[..., T], *arguments: object, whole_gpu: bool = True) -> T | None:
    """None where NVML refuses. A container or a MIG instance may refuse any one query."""
    try:
        return query(_handles()[whole_gpu], *arguments)
    except pynvml.NVMLError:
        return None


def _driver_version() -> str | None:
    try:
        pynvml.nvmlInit()
        return str(pynvml.nvmlSystemGetDriverVersion())
    except pynvml.NVMLError:
        return None


def current_gpu_id() -> str:
    """A hash of the GPU's UUID. It identifies the GPU without publishing the UUID."""
    return hashlib.sha256(str(torch.cuda.get_device_properties().uuid).encode()).hexdigest()[:12]


def describe_gpu() -> Gpu:
    properties = torch.cuda.get_device_properties()
    generation = _ask(pynvml.nvmlDeviceGetCurrPcieLinkGeneration)
    lanes = _ask(pynvml.nvmlDeviceGetCurrPcieLinkWidth)
    memory_mhz = _ask(pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_MEM) or 0
    bus_bits = _ask(pynvml.nvmlDeviceGetMemoryBusWidth) or 0
    return Gpu(
        name=properties.name,
        compute_capability=f"{properties.major}.{properties.minor}",
        multiprocessors=properties.multi_processor_count,
        memory_bytes=properties.total_memory,
        l2_bytes=properties.L2_cache_size,
        card=current_gpu_id(),
        driver=_driver_version(),
        max_sm_clock_mhz=_ask(pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_SM),
        memory_clock_mhz=_ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_MEM),
        # Data moves on both edges of the clock. For a MIG instance this is only an upper bound.
        peak_bytes_per_us=2 * memory_mhz * bus_bits / 8 or None,
        pcie=f"PCIe {generation} x{lanes}" if generation and lanes else None,
    )


def observe(telemetry: Telemetry) -> None:
    """Adds the GPU's current state to `telemetry`."""
    if mhz := _ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM):
        telemetry.sm_clocks_mhz = sorted({*telemetry.sm_clocks_mhz, mhz})
    telemetry.throttled_by = sorted({*telemetry.throttled_by, *_throttles(mhz)})
    telemetry.other_processes = max(telemetry.other_processes, _other_processes())


def _throttles(mhz: int | None) -> list[str]:
    bits = _ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons) or 0
    reasons = _THROTTLE_REASONS
    if bits and mhz and mhz < (_ask(pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_SM) or 0):
        reasons = reasons | _LIMIT_REASONS
    return [name for bit, name in reasons.items() if bits & bit]


def _other_processes() -> int:
    def pids(query: Callable[..., Any]) -> list[int]:
        # Another MIG instance has its own SMs, L2 and memory, so its processes do not count.
        return [one.pid for one in _ask(query, whole_gpu=False) or []]

    compute = pids(pynvml.nvmlDeviceGetComputeRunningProcesses)
    graphics = pids(pynvml.nvmlDeviceGetGraphicsRunningProcesses)
    # Subtract this process. Its pid cannot be matched: in a container NVML gives host pids.
    return max(len(compute) - 1, 0) + len(set(graphics) - set(compute))
