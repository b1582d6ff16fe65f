"""Estimates from the axes alone whether an experiment's cases fit in memory."""

from collections.abc import Sequence
from pathlib import Path

import psutil
import torch

from fairlap.errors import FairlapError
from fairlap.family import Implementation
from fairlap.run.experiment import Experiment

# The workload and the changed one, their guarded originals, and the generator's temporaries.
_HOST_COPIES = 5
# Both originals, read_floor's packed copy, and room for the comparisons and the L2 flush.
_DEVICE_COPIES = 4
_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def refuse_oversized(experiment: Experiment, implementations: Sequence[Implementation]) -> None:
    on_host = sum(impl.device == "cpu" or impl.covers != "compute" for impl in implementations)
    on_gpu = sum(impl.device == "cuda" for impl in implementations)
    limits = [("host", _HOST_COPIES + on_host, _free_host_bytes())] if implementations else []
    if on_gpu:
        limits.append(("GPU", _DEVICE_COPIES + on_gpu, torch.cuda.mem_get_info()[0]))
    for case in experiment.cases:
        for place, copies, free in limits:
            needed = copies * experiment.family.footprint(case.axes)
            if needed > free:
                raise FairlapError(
                    f"{experiment.name} ({case.name}) needs {needed / 1e9:,.1f} GB of {place} "
                    f"memory, and {free / 1e9:,.1f} GB is free. Make the case smaller, or run "
                    "fewer implementations with --only."
                )


def _free_host_bytes() -> int:
    free: int = psutil.virtual_memory().available
    # In a container psutil reports the whole machine.
    if _CGROUP_LIMIT.is_file() and (limit := _CGROUP_LIMIT.read_text().strip()).isdigit():
        return min(free, int(limit) - psutil.Process().memory_info().rss)
    return free
