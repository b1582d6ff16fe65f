"""Finds cold times that are too short for the bytes that any implementation must read."""

from msgspec.structs import replace

from fairlap.results.records import EMPTY_LAUNCH, CaseRecord, Run

REASON = "its cold time is shorter than this GPU needs to read the input"
# Any work costs at least this share of an empty launch's time, before it reads a byte.
_SHARE_OF_A_LAUNCH = 0.5


def screened(run: Run) -> Run:
    """The run, with every time of such an implementation in that case marked "impossible"."""
    gpu = run.header.provenance.gpu
    if not (gpu and gpu.peak_bytes_per_us):
        return run
    times = list(map(_cold_times, run.cases))
    launch_us = min((cold[EMPTY_LAUNCH] for cold in times if EMPTY_LAUNCH in cold), default=0)
    cases = []
    for case, cold in zip(run.cases, times, strict=True):
        least_us = _SHARE_OF_A_LAUNCH * launch_us + case.needed_bytes / gpu.peak_bytes_per_us
        too_fast = {impl for impl, us in cold.items() if case.needed_bytes and us < least_us}
        too_fast -= run.header.family(case.family).references
        measurements = [
            replace(one, status="impossible", reason=REASON, rounds=[], parts={})
            if one.impl in too_fast
            else one
            for one in case.measurements
        ]
        cases.append(replace(case, measurements=measurements))
    return Run(run.header, cases)


def _cold_times(case: CaseRecord) -> dict[str, float]:
    return {
        one.impl: one.median_us
        for one in case.measurements
        if (one.timer, one.status) == ("cold", "ok")
    }
