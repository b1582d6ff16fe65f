"""pytest-benchmark does the statistics and the storage. fairlap's timers supply the times."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import pytest

from fairlap.errors import Skipped
from fairlap.family import Case, Implementation
from fairlap.measure.timing.sampling import Sampler
from fairlap.measure.timing.timers import Timer
from fairlap.measure.verify import Originals, Subject
from fairlap.run.experiment import Experiment
from fairlap.run.plan import Plan


class SampledClock:
    """A clock that advances by each sample, so that pytest-benchmark never times Python."""

    def __init__(self) -> None:
        self._seconds = 0.0

    def read(self) -> float:
        return self._seconds

    def advance(self, sampler: Sampler) -> None:
        self._seconds += sampler().us / 1e6


_CLOCK = SampledClock()


@pytest.fixture(scope="session")
def originals_of(plan: Plan) -> Callable[[str, Case], Originals]:
    families = {experiment.family.name: experiment.family for experiment in plan.experiments}

    @lru_cache(maxsize=1)  # a case's tests are adjacent
    def generate(family: str, case: Case) -> Originals:
        return Originals(families[family].generate(case.axes, plan.settings.seed, plan.data))

    return generate


@pytest.mark.benchmark(timer=_CLOCK.read)
def test_time(
    job: tuple[Experiment, Case, Implementation, str],
    plan: Plan,
    timers: dict[str, Timer],
    originals_of: Callable[[str, Case], Originals],
    benchmark: Any,
) -> None:
    experiment, case, impl, timer = job
    if plan.no_gpu and impl.device == "cuda":
        pytest.skip(plan.no_gpu)
    try:
        subject = Subject(impl, originals_of(experiment.family.name, case))
        sampler = timers[timer].bind(subject)
    except Skipped as reason:
        pytest.skip(str(reason))
    benchmark.group = f"{experiment.name}/{case.name}/{timer}"
    benchmark.params = {"experiment": experiment.name, "case": case.name}
    benchmark.params |= {"impl": impl.name, "timer": timer}
    rounds = plan.settings.sampling.max_rounds
    benchmark.pedantic(_CLOCK.advance, (sampler,), rounds=rounds, warmup_rounds=1)
    subject.verify()
