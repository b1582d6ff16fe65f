"""Finds a launch that keeps its answers, where a workload has no edit to change them with."""

from collections.abc import Callable, Iterable

from fairlap.errors import WrongResult
from fairlap.measure.verify import Originals, Subject

TRIALS = 3  # so that a stall, or a branch predictor that has learnt an input, convicts nothing
_FACTOR, _SLACK_US = 4, 10


def refuse_kept_answers(
    subject: Subject, time_us: Callable[[], float], unseen: Iterable[Originals | None]
) -> None:
    """Such a launch is far slower the first time that it sees some inputs than the second."""
    for inputs in unseen:
        if not inputs:
            return
        time_us()  # wakes any threads
        times = []
        for _ in range(2):
            subject.overwrite_inputs(inputs)
            times.append(time_us())
        first, second = times
        if first < _FACTOR * second + _SLACK_US:
            return
    raise WrongResult(
        f"it keeps its answers: new inputs took it {first:,.1f} us, and {second:,.1f} us again"
    )
