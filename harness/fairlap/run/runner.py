"""For each case: prepare, verify, time and verify each sample, and verify on other inputs."""

import resource
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import TypeVar, get_args

import msgspec

from fairlap.benchmarks.catalog import is_built_in
from fairlap.errors import Missing, Skipped, WrongResult, one_line
from fairlap.family import Case, Implementation, Workload
from fairlap.jit import Library, build_all
from fairlap.measure.isolation import NO_CULPRIT, Guard, unguarded
from fairlap.measure.kept_answers import refuse_kept_answers
from fairlap.measure.timing.host_load import HostLoad
from fairlap.measure.timing.sampling import Sampler, Series, sample_in_rounds
from fairlap.measure.timing.telemetry import observe
from fairlap.measure.timing.timers import Timer, make_timers
from fairlap.measure.verify import Originals, Subject
from fairlap.results.records import CaseRecord, Header, Measurement, Run, Telemetry, TimerName
from fairlap.run.failure import Failure
from fairlap.run.kernel_inventory import KernelInventory
from fairlap.run.plan import Plan
from fairlap.run.recording import record_run

T = TypeVar("T")


def execute(plan: Plan, folder: Path) -> Run:
    """Measures without a child process, for a debugger. A crash ends the run."""
    return record_run(Bench(plan), folder, lambda step, done, cases: None)[0]


class Bench:
    """Measures the cases of a plan. `fairlap run` keeps it in a child process."""

    def __init__(self, plan: Plan, guard: Guard = unguarded) -> None:
        self.plan, self._guard = plan, guard
        self._cases = {(one.name, case.name): (one, case) for one, case in plan.cases}
        self._inventory = KernelInventory()
        self._timers: Mapping[str, Timer] = {}
        self._unbuilt: Mapping[Library, str] = {}

    def header(self) -> Header:
        return msgspec.structs.replace(self.plan.header(), kernels=self._inventory.by_hash)

    def set_up(self) -> None:
        self.plan.refuse_oversized()
        self._unbuilt = build_all(self.plan.libraries)
        self._inventory.read(self.plan, self._unbuilt)
        self._timers = make_timers(self.plan.uses_gpu)

    def measure(
        self, experiment: str, case: str, lost: Mapping[str, Failure] | None = None
    ) -> CaseRecord:
        """`lost` says which implementations not to try, and why. NO_CULPRIT stands for all."""
        study, point = self._cases[experiment, case]
        kinds = study.family.data_kinds
        record = CaseRecord(
            family=study.family.name,
            experiment=experiment,
            case=case,
            axes=msgspec.structs.asdict(point.axes),
            seed=self.plan.settings.seed,
            data=[name for name, kind in kinds.items() if kind.is_used_by(point.axes)],
            machine_code=self._inventory.hashes(self.plan.runnable(study), point.axes),
            measurements=[],
        )
        attempts = [
            _Attempt(
                impl,
                self.plan.timers(study, impl),
                self._guard,
                self._excuse(impl, point, lost or {}),
            )
            for impl in self.plan.chosen(study)
        ]
        if live := [attempt for attempt in attempts if not attempt.failure]:
            try:
                workload = study.family.workload(point.axes, record.seed, self.plan.data)
                originals = Originals(workload)
            except Exception as error:
                fault = f"in making the workload, {one_line(error)}"
                for attempt in live:
                    attempt.fail(error if isinstance(error, Skipped) else fault)
            else:
                seeded = partial(study.family.workload, point.axes, data=self.plan.data)
                self._time_together(live, originals, record, seeded)
        record.measurements = [one for attempt in attempts for one in attempt.measurements()]
        for one in record.measurements:
            if one.missing not in ("", *get_args(Missing), *kinds):
                _explain_own_word(one.impl, one.missing)
        return record

    def peak_host_bytes(self) -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    def _excuse(
        self, impl: Implementation, case: Case, lost: Mapping[str, Failure]
    ) -> Failure | None:
        """Why the implementation is not tried at all, if it is not."""
        if self.plan.no_gpu and impl.device == "cuda":
            return Failure.of(Skipped(self.plan.no_gpu, missing="gpu"))
        for library in impl.builds(case.axes):
            if error := self._unbuilt.get(library):
                return Failure.of(Skipped(error, missing="build"))
        return lost.get(impl.name) or lost.get(NO_CULPRIT)

    def _time_together(
        self,
        attempts: list["_Attempt"],
        originals: Originals,
        record: CaseRecord,
        workload_of_seed: Callable[[int], Workload],
    ) -> None:
        record.valid_bytes = int(originals.workload.valid_bytes)
        record.needed_bytes = int(originals.workload.needed_bytes)
        # These take seconds on a large input. They finish before any timing starts.
        with ThreadPoolExecutor(2) as pool:
            digest, making_changed = pool.submit(originals.sha256), pool.submit(originals.changed)
            for attempt in attempts:
                attempt.prepare(originals, self._timers)
        record.input_sha256 = digest.result()

        record.telemetry = Telemetry() if self.plan.uses_gpu else None
        after_round = partial(observe, record.telemetry) if record.telemetry else lambda: None
        series = [one for attempt in attempts for one in attempt.series.values()]
        sampling, load = self.plan.settings.sampling, HostLoad()
        # The step timer's long waits would let the others' threads fall asleep, so it goes last.
        others, steps = ([one for one in series if one.is_slow == slow] for slow in (False, True))
        record.stopped_by = sample_in_rounds(others, sampling, record.seed, after_round)
        if steps:
            shorter = msgspec.structs.replace(sampling, budget_s=sampling.budget_s / 2)
            sample_in_rounds(steps, shorter, record.seed, after_round)

        try:
            changed = making_changed.result()
        except Exception as error:
            for attempt in attempts:
                attempt.fail(f"in making the changed workload, {one_line(error)}")
            return
        if not changed:
            _explain_unchanged(record.experiment)

        @cache
        def unseen(trial: int) -> Originals | None:  # the next seed may be that of `changed`
            return originals.replaced_by(workload_of_seed(record.seed + 2 + trial))

        for attempt in attempts:
            attempt.verify_again(changed, unseen)
        record.host_load = load.share()


@cache  # once per implementation
def _explain_own_word(impl: str, missing: str) -> None:
    print(
        f"fairlap: {impl} is skipped with missing={missing!r}, which counts as an optional "
        "package, so `compare` will pass without it. To make it fail, leave `missing` out.",
        file=sys.stderr,
    )


@cache  # once per experiment
def _explain_unchanged(experiment: str) -> None:
    print(
        f"fairlap: in {experiment}, the next seed gives no other inputs of the same shapes and "
        "params, so a launch that repeats a saved answer would pass. Set Workload.changed.",
        file=sys.stderr,
    )


def _guarded(guard: Guard, name: str, function: Callable[[], T]) -> T:
    """No method of _Attempt, since that cycle would keep a finished case's tensors alive."""
    with guard(name):
        return function()


def _verify_samples(subject: Subject, timer: TimerName) -> None:
    try:
        subject.verify_kept()
    except WrongResult as error:
        raise WrongResult(f"in a sample of the {timer} timer, {error}") from None


class _Attempt:
    """One implementation in one case. A failure under any timer discards all its times."""

    def __init__(
        self,
        impl: Implementation,
        timers: Sequence[TimerName],
        guard: Guard,
        failure: Failure | None,
    ) -> None:
        self.impl, self._timers, self._guard, self.failure = impl, timers, guard, failure
        self.series: dict[TimerName, Series] = {}
        self._subject: Subject | None = None
        self._samplers: list[Sampler] = []

    def prepare(self, originals: Originals, timers: Mapping[str, Timer]) -> None:
        guarded = partial(_guarded, self._guard, self.impl.name)
        try:
            with self._guard(self.impl.name):
                self._subject = Subject(self.impl, originals)
                for name in self._timers:
                    try:
                        self._samplers.append(timers[name].bind(self._subject))
                    except Skipped:
                        if name != "call":
                            raise
                        continue
                    _verify_samples(self._subject, name)  # those that the timer took as trials
                    self.series[name] = Series(
                        partial(guarded, self._samplers[-1]),
                        timers[name].resolution_us,
                        partial(guarded, partial(_verify_samples, self._subject, name)),
                        is_slow=name == "step",
                    )
                self._subject.verify()
        except Exception as error:
            self.fail(error)

    def verify_again(
        self, changed: Originals | None, unseen: Callable[[int], Originals | None]
    ) -> None:
        """`unseen` gives more inputs that are like the timed ones."""
        for series in self.series.values():
            if series.failure:
                return self.fail(series.failure)
        try:
            with self._guard(self.impl.name):
                if subject := self._subject:
                    subject.verify()
                    if changed:
                        # Through the samplers, so that a graph's replay is what gets verified.
                        subject.verify_on(changed, self._samplers)
                    if changed and not (self.impl.reference or is_built_in(self.impl)):
                        refuse_kept_answers(subject, self._samplers, unseen)
        except WrongResult as error:
            self.fail(WrongResult(f"after timing, {error}"))
        except Exception as error:
            self.fail(error)

    def fail(self, cause: Exception | str) -> None:
        self.series, self._samplers, self._subject = {}, [], None
        self.failure = Failure.of(cause)

    def measurements(self) -> list[Measurement]:
        if self.failure:
            return [self.failure.measurement(self.impl.name, timer) for timer in self._timers]
        return [
            Measurement(
                impl=self.impl.name,
                timer=timer,
                status="ok",
                resolution_us=series.resolution_us,
                launches=series.rounds[0][0].launches,
                with_python=series.rounds[0][0].with_python,
                serial_samples=sum(one.serial for burst in series.rounds for one in burst),
                rounds=[[round(sample.us, 3) for sample in burst] for burst in series.rounds],
                parts={
                    part: [[round(one.parts[part], 3) for one in burst] for burst in series.rounds]
                    for part in series.rounds[0][0].parts
                },
            )
            for timer, series in self.series.items()
        ]
