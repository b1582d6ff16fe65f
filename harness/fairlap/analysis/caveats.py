"""What a reader must know before trusting a run: failures, gaps and disturbances."""

from collections import defaultdict
from collections.abc import Callable

from fairlap.results.records import Run, Status, Telemetry

_NAMED_CASES = 3


def has_failures(run: Run) -> bool:
    return any(one.status in ("wrong", "error") for case in run.cases for one in case.measurements)


def caveats(run: Run) -> list[str]:
    """One sentence each, the gravest first."""
    found = [
        *_not_measured(run, "wrong", "WRONG, so not timed"),
        *_not_measured(run, "error", "ERROR"),
        *_not_measured(run, "skipped", "Skipped"),
        *_disturbed(run, "Another process used the GPU", lambda seen: seen.other_processes > 0),
        *_disturbed(run, "The GPU was throttled", lambda seen: bool(seen.throttled_by)),
        *_disturbed(run, "The SM clock moved", lambda seen: len(seen.sm_clocks_mhz) > 1),
        *_disturbed(run, "NVML gave no clocks", lambda seen: not seen.sm_clocks_mhz),
    ]
    planned = sum(len(experiment.cases) for experiment in run.header.experiments)
    if len(run.cases) < planned:
        found.insert(0, f"This run is incomplete: it holds {len(run.cases)} of {planned} cases.")
    if run.header.settings.quick:
        found.append(
            "This is a --quick run: with so few rounds its intervals are too narrow. "
            "Quote a full run."
        )
    return found


def _not_measured(run: Run, status: Status, heading: str) -> list[str]:
    # Dicts as ordered sets.
    impls: dict[str, dict[str, None]] = defaultdict(dict)
    cases: dict[str, dict[str, None]] = defaultdict(dict)
    for case in run.cases:
        for one in case.measurements:
            if one.status == status:
                impls[one.reason][one.impl] = None
                cases[one.reason][f"{case.experiment} ({case.case})"] = None
    return [
        f"{heading}: {', '.join(impls[reason])} in {_name_cases(list(cases[reason]))}: {reason}."
        for reason in impls
    ]


def _disturbed(run: Run, what: str, applies: Callable[[Telemetry], bool]) -> list[str]:
    touched = [
        f"{case.experiment} ({case.case})"
        for case in run.cases
        if case.telemetry and applies(case.telemetry)
    ]
    return [f"{what} during {', '.join(touched)}."] if touched else []


def _name_cases(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= _NAMED_CASES else f"{len(names)} cases"
