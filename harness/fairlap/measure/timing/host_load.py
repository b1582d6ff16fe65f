"""How much of the host other processes used while a case was measured."""

import os
import time

import psutil

_TICK_S = 1 / os.sysconf("SC_CLK_TCK")  # the kernel counts a core's time in these
_LEAST_SPAN_S = 10 * _TICK_S


class HostLoad:
    """Measures from its creation, on the cores that this process may use."""

    def __init__(self) -> None:
        self._cores = os.sched_getaffinity(0)
        self._started, self._others_at_start = time.monotonic(), self._others_s()

    def share(self) -> float:
        """From 0 to 1. A span that is too short to measure is extended."""
        time.sleep(max(self._started + _LEAST_SPAN_S - time.monotonic(), 0))
        per_core = (self._others_s() - self._others_at_start) / len(self._cores)
        share = (per_core - _TICK_S) / (time.monotonic() - self._started)
        return round(min(max(share, 0), 1), 2)

    def _others_s(self) -> float:
        # `steal` is the time that a hypervisor gave to other machines.
        busy = sum(
            core.user + core.nice + core.system + core.steal
            for number, core in enumerate(psutil.cpu_times(percpu=True))
            if number in self._cores
        )
        return float(busy - sum(os.times()[:4]))  # this process's time, and its children's
