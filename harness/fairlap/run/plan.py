"""Turns a request into a plan, refusing what cannot be done before anything is allocated."""

import hashlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from fairlap.benchmarks.catalog import is_built_in
from fairlap.benchmarks.topk.policy import policy_file, read_policy
from fairlap.common.git import commit_of_file
from fairlap.common.spelling import resolve
from fairlap.errors import FairlapError
from fairlap.family import Case, Data, Family, Implementation
from fairlap.jit import Library
from fairlap.jit.cccl import chosen_cccl, own_tree
from fairlap.measure.provenance import collect_provenance
from fairlap.measure.timing.device import refuse_blocking_launches, why_no_gpu
from fairlap.measure.timing.sampling import FULL, QUICK
from fairlap.measure.timing.timers import timer_libraries
from fairlap.results import records
from fairlap.run.experiment import Experiment, load_experiments, refuse_too_many
from fairlap.run.memory import refuse_oversized
from fairlap.run.plugins import load_catalog
from fairlap.run.request import RunRequest


@dataclass(frozen=True)
class Plan:
    experiments: Sequence[Experiment]
    settings: records.Settings
    data: Data
    no_gpu: str | None  # why GPU implementations are skipped, if they are
    plugin_commits: dict[str, str] = field(default_factory=dict)

    def chosen(self, experiment: Experiment) -> list[Implementation]:
        return _chosen(experiment, self.settings.only)

    def runnable(self, experiment: Experiment) -> list[Implementation]:
        return [impl for impl in self.chosen(experiment) if impl.device == "cpu" or not self.no_gpu]

    def timers(self, experiment: Experiment, impl: Implementation) -> tuple[records.TimerName, ...]:
        is_drafter = impl.covers == "compute" and not (impl.reference or impl.back_to_back)
        has_step = experiment.step and is_drafter and self.uses_gpu
        return (*impl.timers, "step") if has_step else impl.timers

    @property
    def implementations(self) -> list[Implementation]:
        return [impl for experiment in self.experiments for impl in self.runnable(experiment)]

    @cached_property
    def uses_gpu(self) -> bool:
        return any(impl.device == "cuda" for impl in self.implementations)

    @property
    def cases(self) -> list[tuple[Experiment, Case]]:
        """The cases of this shard."""
        cases = [(experiment, case) for experiment in self.experiments for case in experiment.cases]
        return records.share_of(cases, self.settings.shard)

    @property
    def libraries(self) -> list[Library]:
        own = [
            library
            for experiment, case in self.cases
            for impl in self.runnable(experiment)
            for library in impl.builds(case.axes)
        ]
        # A peer's library, the only kind with flags, takes longest. So it starts first.
        own.sort(key=lambda library: not library.flags)
        return list(dict.fromkeys([*own, *timer_libraries(self.uses_gpu)]))

    def refuse_oversized(self) -> None:
        for experiment in self.experiments:
            refuse_oversized(experiment, self.runnable(experiment))

    def header(self) -> records.Header:
        whole = replace(self, settings=msgspec.structs.replace(self.settings, shard=None))
        provenance = collect_provenance(whole.libraries, self.uses_gpu)
        provenance.plugin_commits = self.plugin_commits
        for impl in {impl.name: impl for impl in self.implementations}.values():
            if version := impl.version():
                provenance.software[impl.name] = version
        return records.Header(
            provenance=provenance,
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
                    sha256=experiment.sha256(),
                )
                for experiment in self.experiments
            ],
        )


def plan_for(request: RunRequest) -> Plan:
    if own_tree():
        chosen_cccl()  # refuses a wrong folder, whether or not a kernel needs it
    if policy := policy_file():
        read_policy(policy)
    if request.device is not None and (no_gpu := why_no_gpu()):
        raise FairlapError(f"--device {request.device}: {no_gpu}. GPUs count from 0.")
    catalog = load_catalog(request.plugins)
    families = catalog.families
    for kind in request.files:
        resolve("kind of data", kind, (one for f in families.values() for one in f.data_kinds))
    plan = make_plan(load_experiments(request.experiments, families, request.overrides), request)
    for kind, paths in request.files.items():
        if paths and kind not in plan.data:
            print(f"fairlap: --{kind} is ignored, because no case here reads it.", file=sys.stderr)
    if request.plugins and all(map(is_built_in, plan.implementations)):
        print("fairlap: --plugin adds nothing to these experiments.", file=sys.stderr)
    if policy and any(impl.name == records.TUNED_CUB for impl in plan.implementations):
        plan.settings.data.append(_describe_file("policy", policy))
    elif policy:
        print(f"fairlap: --policy is ignored: nothing runs {records.TUNED_CUB}.", file=sys.stderr)
    plan.settings.plugins = catalog.plugins
    commits = {path.name: one for path in request.plugins if (one := commit_of_file(path))}
    return replace(plan, plugin_commits=commits)


def make_plan(experiments: Sequence[Experiment], request: RunRequest) -> Plan:
    families = _families(experiments)
    known = dict.fromkeys(impl.name for family in families for impl in family.implementations)
    only = [resolve("implementation for --only", name, known) for name in request.only]
    no_gpu = why_no_gpu()
    if no_gpu and request.require_gpu:
        raise FairlapError(f"--require-gpu: {no_gpu}. Use a GPU machine, or drop the flag.")

    experiments = [experiment for experiment in experiments if _chosen(experiment, only)]
    readers = {
        name: kind.read
        for experiment in experiments
        for name, kind in experiment.family.data_kinds.items()
        if any(kind.is_used_by(case.axes) for case in experiment.cases)
    }
    used = {kind: paths for kind, paths in request.files.items() if paths and kind in readers}
    data = {kind: _read_files(paths, readers[kind]) for kind, paths in used.items()}
    plan = Plan(
        experiments=[experiment.with_data(data) for experiment in experiments],
        data=data,
        settings=records.Settings(
            seed=request.seed,
            quick=request.quick,
            sampling=QUICK if request.quick else FULL,
            experiments=[Path(name).name for name in request.experiments],
            only=only,
            data=[_describe_file(kind, path) for kind, paths in used.items() for path in paths],
            note=request.note,
            overrides=request.overrides,
            shard=request.shard,
            cccl=tree.name if (tree := own_tree()) else None,
        ),
        no_gpu=no_gpu,
    )
    if not plan.implementations:
        raise FairlapError(f"nothing to measure: {no_gpu}. Choose a CPU implementation too.")
    if plan.uses_gpu:
        refuse_blocking_launches()
    refuse_too_many(sum(len(experiment.cases) for experiment in plan.experiments))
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
                optional=impl.runs_if is not None,
                group=impl.group,
                backend=impl.backend,
            )
            for impl in family.implementations
        ],
        baselines=list(family.baselines),
        units=dict(family.units),
        defaults={
            axis.name: axis.default
            for axis in msgspec.structs.fields(family.axes)
            if axis.default is not msgspec.NODEFAULT
        },
    )
