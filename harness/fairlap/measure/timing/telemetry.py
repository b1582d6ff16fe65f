"""Reads the GPU's clocks, throttling and other users from NVML. It never sets a clock."""

import hashlib
from functools import cache
from typing import Any

import pynvml
import torch

from fairlap.results.records import Gpu, Telemetry

# The "idle" reason is left out, because it is harmless.
_THROTTLE_REASONS = {
    pynvml.nvmlClocksThrottleReasonSwPowerCap: "power cap",
    pynvml.nvmlClocksThrottleReasonHwSlowdown: "hardware slowdown",
    pynvml.nvmlClocksThrottleReasonSyncBoost: "sync boost",
    pynvml.nvmlClocksThrottleReasonSwThermalSlowdown: "software thermal slowdown",
    pynvml.nvmlClocksThrottleReasonHwThermalSlowdown: "hardware thermal slowdown",
    pynvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown: "power brake",
}


@cache
def _handle() -> Any:
    # By UUID, because NVML's numbering ignores CUDA_VISIBLE_DEVICES.
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties().uuid}")


def current_gpu_id() -> str:
    """A hash of the GPU's UUID. It identifies the GPU without publishing the UUID."""
    return hashlib.sha256(str(torch.cuda.get_device_properties().uuid).encode()).hexdigest()[:12]


def describe_gpu() -> Gpu:
    properties = torch.cuda.get_device_properties()
    gpu = Gpu(
        name=properties.name,
        compute_capability=f"{properties.major}.{properties.minor}",
        multiprocessors=properties.multi_processor_count,
        memory_bytes=properties.total_memory,
        l2_bytes=properties.L2_cache_size,
        card=current_gpu_id(),
    )
    try:
        handle = _handle()
        gpu.driver = pynvml.nvmlSystemGetDriverVersion()
        gpu.max_sm_clock_mhz = pynvml.nvmlDeviceGetMaxClockInfo(handle, pynvml.NVML_CLOCK_SM)
        gpu.memory_clock_mhz = pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_MEM)
        generation = pynvml.nvmlDeviceGetCurrPcieLinkGeneration(handle)
        gpu.pcie = f"PCIe {generation} x{pynvml.nvmlDeviceGetCurrPcieLinkWidth(handle)}"
        mhz = pynvml.nvmlDeviceGetMaxClockInfo(handle, pynvml.NVML_CLOCK_MEM)
        # Data moves on both edges of the clock.
        gpu.peak_bytes_per_us = 2 * mhz * pynvml.nvmlDeviceGetMemoryBusWidth(handle) / 8 or None
    except pynvml.NVMLError:
        pass  # as on a MIG slice; the report says what is unknown
    return gpu


def observe(telemetry: Telemetry) -> None:
    """Adds the GPU's current state to `telemetry`."""
    try:
        handle = _handle()
        clock = pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM)
        reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)
        # Subtract this process. Its pid cannot be matched: in a container NVML gives host pids.
        others = len(pynvml.nvmlDeviceGetComputeRunningProcesses(handle)) - 1
    except pynvml.NVMLError:
        return
    telemetry.sm_clocks_mhz = sorted({*telemetry.sm_clocks_mhz, clock})
    active = (name for bit, name in _THROTTLE_REASONS.items() if reasons & bit)
    telemetry.throttled_by = sorted({*telemetry.throttled_by, *active})
    telemetry.other_processes = max(telemetry.other_processes, others)
