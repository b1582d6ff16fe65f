"""Runs each check in a child process, and prints what it found."""

import shlex
from collections.abc import Iterator

from fairlap.check.outcome import Failure, Outcome
from fairlap.errors import FairlapError
from fairlap.measure.gpu_lock import gpu_lock
from fairlap.measure.isolation import NO_CULPRIT, Guard, Isolated, Lost
from fairlap.run.request import CheckRequest


def run_checks(request: CheckRequest, limit_s: float) -> bool:
    """Whether all passed."""
    outcomes = []
    for family, impl, outcome in _outcomes(request, limit_s):
        print("\n".join(_lines(request, family, impl, outcome)), flush=True)
        outcomes.append(outcome)
    if not any(outcome.passed or outcome.failure for outcome in outcomes):
        raise FairlapError("nothing was checked.")
    return not any(outcome.failure for outcome in outcomes)


def _outcomes(request: CheckRequest, limit_s: float) -> Iterator[tuple[str, str, Outcome]]:
    child = Isolated(_make_checker, request)
    try:
        targets = child.call("targets", limit_s=limit_s)
        with gpu_lock(child.call("card")):
            for family, impl in targets:
                child.call("build", family, impl)
                try:
                    outcome = child.call("check", family, impl, limit_s=limit_s)
                except Lost as loss:
                    if loss.culprit == NO_CULPRIT:
                        raise
                    shown = child.call("show", family, loss.culprit)
                    outcome = Outcome(failure=Failure(loss.culprit, loss.reason, shown))
                yield family, impl, outcome
    except Lost as loss:
        raise FairlapError(f"cannot check: outside any implementation, {loss.reason}.") from None
    finally:
        child.close()


def _make_checker(request: CheckRequest, guard: Guard) -> object:
    request.enter()
    from fairlap.check.checker import Checker

    return Checker(request, guard)


def _lines(request: CheckRequest, family: str, impl: str, outcome: Outcome) -> Iterator[str]:
    if failure := outcome.failure:
        yield f"{family} {impl}: FAILS on {failure.case}\n{failure.shown}\nFault: {failure.fault}"
        yield f"Replay: {_replay_command(request, family, impl, failure.case)}\n"
    else:
        yield f"{family} {impl}: {outcome.passed} passed, {outcome.skipped.total()} skipped"
        yield from (f"  {count} skipped: {reason}" for reason, count in outcome.skipped.items())


def _replay_command(request: CheckRequest, family: str, impl: str, case: str) -> str:
    options = [
        *(("plugin", path) for path in request.plugins),
        *(("cccl", request.cccl), ("device", request.device), ("family", family)),
        *(("seed", request.seed), ("case", case)),
    ]
    flags = [word for flag, value in options if value is not None for word in (f"--{flag}", value)]
    return shlex.join(["fairlap", "check", impl, *map(str, flags)])
