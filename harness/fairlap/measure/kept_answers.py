"""Finds a launch that keeps some of its work from call to call, where no edit has exposed it."""

from collections.abc import Callable, Sequence

from fairlap.errors import WrongResult
from fairlap.measure.timing.sampling import Sampler
from fairlap.measure.verify import Originals, Subject

_TRIALS = 3  # so that a stall, or a branch predictor that has learnt an input, convicts nothing
_FACTOR, _SLACK_US = 4, 10


def refuse_kept_answers(
    subject: Subject, samplers: Sequence[Sampler], unseen: Callable[[int], Originals | None]
) -> None:
    """Such a launch is far slower the first time that it sees some inputs than the second."""
    suspects = list(samplers)
    for inputs in map(unseen, range(_TRIALS)):
        if not inputs:
            return
        for sampler in suspects:
            sampler()  # wakes any threads, on the inputs before
        firsts, seconds = ([_time_us(subject, one, inputs) for one in suspects] for _ in range(2))
        subject.verify()
        times = zip(suspects, firsts, seconds, strict=True)
        slow = {one: (new, old) for one, new, old in times if new > _FACTOR * old + _SLACK_US}
        if not (suspects := list(slow)):
            return
    evidence = "new inputs took it {:,.1f} us, and {:,.1f} us again".format(*slow[suspects[0]])
    raise WrongResult(f"it keeps its answers: {evidence}")


def _time_us(subject: Subject, sampler: Sampler, inputs: Originals) -> float:
    subject.overwrite_inputs(inputs)
    return sampler().us
