"""Turns a request into a plan, refusing what cannot be done before anything is allocated."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairlap.errors import FairlapError, unknown
from fairlap.experiment import Experiment
from fairlap.family import Data, Family, Implementation
from fairlap.jit import Library
from fairlap.memory import refuse_oversized
from fairlap.results import records
from fairlap.results.provenance import collect_provenance
from fairlap.timing.device import why_no_gpu
from fairlap.timing.sampling import FULL, QUICK
from fairlap.timing.timers import timer_libraries


@dataclass(frozen=True)
class Plan:
    experiments: Sequence[Experiment]
    settings: records.Settings
    data: Data
    no_gpu: str | None  # why GPU implementations are skipped, if they are

    def chosen(self, experiment: Experiment) -> list[Implementation]:
        return _chosen(experiment, self.settings.only)

    def runnable(self, experiment: Experiment) -> list[Implementation]:
        return [impl for impl in self.chosen(experiment) if impl.device == "cpu" or not self.no_gpu]

    @property
    def implementations(self) -> list[Implementation]:
        return [impl for experiment in self.experiments for impl in self.runnable(experiment)]

    @property
    def uses_gpu(self) -> bool:
        return any(impl.device == "cuda" for impl in self.implementations)

    @property
    def libraries(self) -> list[Library]:
        own = [
            library
            for experiment in self.experiments
            for impl in self.runnable(experiment)
            for case in experiment.cases
            for library in impl.libraries(case.axes)
        ]
        return list(dict.fromkeys([*own, *timer_libraries(self.uses_gpu)]))

    def header(self) -> records.Header:
        return records.Header(
            provenance=collect_provenance(self.libraries, self.uses_gpu),
            settings=self.settings,
            families=[_describe_family(family) for family in _families(self.experiments)],
            experiments=[
                records.ExperimentInfo(
                    name=experiment.name,
                    family=experiment.family.name,
                    title=experiment.title,
                    description=experiment.description,
                    swept=list(experiment.swept),
                    overhead=experiment.overhead,
                    cases=[case.name for case in experiment.cases],
                )
                for experiment in self.experiments
            ],
        )


def make_plan(
    experiments: Sequence[Experiment],
    *,
    named: Sequence[str] = (),
    only: Sequence[str] = (),
    files: Mapping[str, Sequence[Path]] | None = None,
    quick: bool = False,
    require_gpu: bool = False,
    seed: int = 0,
    note: str = "",
) -> Plan:
    families = _families(experiments)
    known = dict.fromkeys(impl.name for family in families for impl in family.implementations)
    for name in only:
        if name not in known:
            raise FairlapError(f"--only: {unknown('implementation', name, known)}")
    no_gpu = why_no_gpu()
    if no_gpu and require_gpu:
        raise FairlapError(f"--require-gpu: {no_gpu}. Use a GPU machine, or drop the flag.")

    experiments = [experiment for experiment in experiments if _chosen(experiment, only)]
    readers = {
        name: kind.read
        for experiment in experiments
        for name, kind in experiment.family.data_kinds.items()
        if any(kind.is_used_by(case.axes) for case in experiment.cases)
    }
    used = {kind: paths for kind, paths in (files or {}).items() if paths and kind in readers}
    data = {kind: _read_files(paths, readers[kind]) for kind, paths in used.items()}
    plan = Plan(
        experiments=[experiment.with_data(data) for experiment in experiments],
        data=data,
        settings=records.Settings(
            seed=seed,
            quick=quick,
            sampling=QUICK if quick else FULL,
            experiments=[Path(name).name for name in named],
            only=list(only),
            data=[_describe_file(kind, path) for kind, paths in used.items() for path in paths],
            note=note,
        ),
        no_gpu=no_gpu,
    )
    if not plan.implementations:
        raise FairlapError(f"nothing to measure: {no_gpu}. Choose a CPU implementation too.")
    for experiment in plan.experiments:
        refuse_oversized(experiment, plan.runnable(experiment))
    return plan


def _chosen(experiment: Experiment, only: Sequence[str]) -> list[Implementation]:
    names = only or experiment.implementations
    return [impl for impl in experiment.family.implementations if impl.name in names]


def _families(experiments: Sequence[Experiment]) -> list[Family[Any]]:
    return list({experiment.family.name: experiment.family for experiment in experiments}.values())


def _read_files(paths: Sequence[Path], read: Callable[[Path], Any]) -> dict[str, Any]:
    contents = {}
    for path in paths:
        if path.name in contents:
            raise FairlapError(f"two files are named {path.name}. Rename one, or give it once.")
        contents[path.name] = read(path)
    return contents


def _describe_file(kind: str, path: Path) -> records.DataFile:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return records.DataFile(kind=kind, name=path.name, sha256=digest)


def _describe_family(family: Family[Any]) -> records.FamilyInfo:
    return records.FamilyInfo(
        name=family.name,
        implementations=[
            records.ImplementationInfo(
                name=impl.name,
                summary=impl.summary,
                device=impl.device,
                covers=impl.covers,
                reference=impl.reference,
                peer=impl.peer,
            )
            for impl in family.implementations
        ],
        baselines=list(family.baselines),
        units=dict(family.units),
    )
