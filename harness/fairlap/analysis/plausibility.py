"""Finds device times that are too short for the bytes that any implementation must read."""

from msgspec.structs import replace

from fairlap.results.records import EMPTY_LAUNCH, CaseRecord, Gpu, Run

# Any work costs at least this share of an empty launch's time, before it reads a byte. In a graph
# a programmatic dependent launch hides more of it.
_SHARE_OF_A_LAUNCH = {"cold": 0.5, "warm": 0.35}
_BYTES_PER_SM_CYCLE = 128  # all that L1 can deliver, and so more than L2 can


def screened(run: Run) -> Run:
    """The run, with every time of such an implementation in that case marked "impossible"."""
    gpu = run.header.provenance.gpu
    if not (gpu and gpu.peak_bytes_per_us):
        return run
    times = list(map(_device_times, run.cases))
    launch_us = {
        timer: min((us[key] for us in times if (key := (EMPTY_LAUNCH, timer)) in us), default=0)
        for timer in _SHARE_OF_A_LAUNCH
    }
    cases = []
    for case, own in zip(run.cases, times, strict=True):
        references = run.header.family(case.family).references
        reasons = {
            impl: f"its {timer} time is shorter than this GPU needs to read the input"
            for (impl, timer), us in reversed(own.items())
            if case.needed_bytes and impl not in references
            if us < _SHARE_OF_A_LAUNCH[timer] * launch_us[timer] + _reading_us(case, gpu, timer)
        }
        measurements = [
            replace(one, status="impossible", reason=reasons[one.impl], rounds=[], parts={})
            if one.impl in reasons
            else one
            for one in case.measurements
        ]
        cases.append(replace(case, measurements=measurements))
    return Run(run.header, cases)


def _reading_us(case: CaseRecord, gpu: Gpu, timer: str) -> float:
    assert gpu.peak_bytes_per_us
    from_memory = case.needed_bytes - (gpu.l2_bytes if timer == "warm" else 0)
    per_us = _BYTES_PER_SM_CYCLE * gpu.multiprocessors * (gpu.max_sm_clock_mhz or 0)
    return max(from_memory / gpu.peak_bytes_per_us, case.needed_bytes / per_us if per_us else 0)


def _device_times(case: CaseRecord) -> dict[tuple[str, str], float]:
    return {
        (one.impl, one.timer): one.median_us
        for one in case.measurements
        if one.status == "ok" and one.timer in _SHARE_OF_A_LAUNCH
    }
