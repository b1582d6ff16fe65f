"""For each case: prepare, verify, time, verify again, record."""

import resource
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import msgspec

from fairlap.errors import Skipped
from fairlap.experiment import Experiment
from fairlap.family import Case, Implementation
from fairlap.jit import build_all
from fairlap.plan import Plan
from fairlap.results.folder import RunWriter, refuse_used
from fairlap.results.records import CaseRecord, Measurement, Run, Telemetry, TimerName
from fairlap.timing.sampling import Series, sample_in_rounds
from fairlap.timing.telemetry import observe
from fairlap.timing.timers import Timer, make_timers
from fairlap.verify import Originals, Subject, WrongResult

# Called with what is about to start, and the number of cases done.
Announce = Callable[[str, int], None]


def execute(plan: Plan, folder: Path, announce: Announce = lambda step, done: None) -> Run:
    started = time.monotonic()
    refuse_used(folder)
    announce("building kernels", 0)
    build_all(plan.libraries)
    timers = make_timers(plan.uses_gpu)

    run = Run(plan.header(), [])
    writer = RunWriter(folder, run.header)
    for experiment in plan.experiments:
        for case in experiment.cases:
            announce(f"{experiment.name} {case.name}", len(run.cases))
            run.cases.append(measure_case(plan, experiment, case, timers))
            writer.append(run.cases[-1])
    run.header.elapsed_s = round(time.monotonic() - started, 1)
    run.header.peak_host_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    writer.write_header(run.header)
    return run


def measure_case(
    plan: Plan, experiment: Experiment, case: Case, timers: Mapping[str, Timer]
) -> CaseRecord:
    record = CaseRecord(
        family=experiment.family.name,
        experiment=experiment.name,
        case=case.name,
        axes=msgspec.structs.asdict(case.axes),
        seed=plan.settings.seed,
        measurements=[],
    )
    attempts = [_Attempt(impl) for impl in plan.chosen(experiment)]
    for attempt in attempts:
        if plan.no_gpu and attempt.impl.device == "cuda":
            attempt.fail(Skipped(plan.no_gpu, missing="gpu"))
    if live := [attempt for attempt in attempts if not attempt.failure]:
        try:
            originals = Originals(experiment.family.generate(case.axes, record.seed, plan.data))
        except Exception as error:
            for attempt in live:
                attempt.fail(error)
        else:
            _time_together(live, originals, timers, plan, record)
    record.measurements = [one for attempt in attempts for one in attempt.measurements()]
    return record


def _time_together(
    attempts: list["_Attempt"],
    originals: Originals,
    timers: Mapping[str, Timer],
    plan: Plan,
    record: CaseRecord,
) -> None:
    record.input_sha256 = originals.sha256()
    record.valid_bytes = originals.workload.valid_bytes
    record.needed_bytes = originals.workload.needed_bytes
    for attempt in attempts:
        attempt.prepare(originals, timers)

    after_round: Callable[[], None] = lambda: None  # noqa: E731
    if plan.uses_gpu:
        record.telemetry = Telemetry()
        after_round = partial(observe, record.telemetry)
    series = [one for attempt in attempts for one in attempt.series.values()]
    record.stopped_by = sample_in_rounds(series, plan.settings.sampling, record.seed, after_round)

    for attempt in attempts:
        attempt.verify_again()


class _Attempt:
    """One implementation's way through a case. A failure under any timer voids all its times."""

    def __init__(self, impl: Implementation) -> None:
        self.impl = impl
        self.series: dict[TimerName, Series] = {}
        self.failure: dict[str, str] = {}
        self._subject: Subject | None = None

    def prepare(self, originals: Originals, timers: Mapping[str, Timer]) -> None:
        try:
            self._subject = Subject(self.impl, originals)
            for name in self.impl.timers:
                timer = timers[name]
                self.series[name] = Series(timer.bind(self._subject), timer.resolution_us)
            self._subject.verify()
        except Exception as error:
            self.fail(error)

    def verify_again(self) -> None:
        for series in self.series.values():
            if series.failure:
                return self.fail(series.failure)
        try:
            if self._subject:
                self._subject.verify()
        except WrongResult as error:
            self.fail(WrongResult(f"after timing, {error}"))
        except Exception as error:
            self.fail(error)

    def fail(self, error: Exception) -> None:
        # Only text is kept: an exception's traceback would hold the case's tensors alive.
        self.series, self._subject = {}, None
        if isinstance(error, Skipped):
            self.failure = {"status": "skipped", "reason": str(error), "missing": error.missing}
        elif isinstance(error, WrongResult):
            self.failure = {"status": "wrong", "reason": str(error)}
        else:
            first_line = str(error).partition("\n")[0]
            self.failure = {"status": "error", "reason": f"{type(error).__name__}: {first_line}"}

    def measurements(self) -> list[Measurement]:
        if self.failure:
            return [
                msgspec.convert(
                    {"impl": self.impl.name, "timer": timer, **self.failure}, Measurement
                )
                for timer in self.impl.timers
            ]
        return [
            Measurement(
                impl=self.impl.name,
                timer=timer,
                status="ok",
                resolution_us=series.resolution_us,
                launches=series.rounds[0][0].launches,
                rounds=[[round(sample.us, 3) for sample in burst] for burst in series.rounds],
                parts={
                    part: [[round(one.parts[part], 3) for one in burst] for burst in series.rounds]
                    for part in series.rounds[0][0].parts
                },
            )
            for timer, series in self.series.items()
        ]
