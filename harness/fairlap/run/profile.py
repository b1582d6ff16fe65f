"""Runs one case's verified launch under Nsight Compute.

As a script, this is the program that ncu profiles. Its argument is a file that holds its job,
because ncu may start it once for each pass.
"""

import pickle
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import torch

from fairlap.common.watchdog import watched
from fairlap.common.where import where
from fairlap.errors import FairlapError, Skipped, WrongResult
from fairlap.jit import build_all
from fairlap.measure.gpu_lock import gpu_lock
from fairlap.measure.timing.device import why_no_gpu
from fairlap.measure.timing.telemetry import describe_gpu
from fairlap.measure.verify import Originals, Subject
from fairlap.run.plan import Plan, plan_for
from fairlap.run.request import RunRequest

WRONG, CANNOT_DO = 3, 4  # exit codes of the script, which ncu passes on. Its own failures give 1
_LISTED_CASES = 12
# Each default gives way to any of the flags beside it. A run leaves the clocks alone too.
_DEFAULTS = {
    "--set=full": ("--set", "--section", "--metrics"),
    "--clock-control=none": ("--clock-control",),
}
_OWN_FLAGS = ("-o", "--export", "--profile-from-start")


def profile(
    request: RunRequest, conditions: Sequence[str], report: Path, flags: Sequence[str]
) -> int:
    """Returns ncu's exit code."""
    given = {flag.partition("=")[0] for flag in flags}
    if taken := given.intersection(_OWN_FLAGS):
        raise FairlapError(f"fairlap sets ncu's {min(taken)} itself. Name the report with --out.")
    if not (ncu := shutil.which("ncu")):
        raise FairlapError(
            "ncu was not found. It is part of the CUDA toolkit, and of Nsight Compute: "
            "https://developer.nvidia.com/nsight-compute. Install either, and add it to PATH."
        )
    if no_gpu := why_no_gpu():
        raise FairlapError(f"{no_gpu}. Profile on a GPU machine.")
    plan = _plan_of_one(request, conditions)
    defaults = [flag for flag, instead in _DEFAULTS.items() if given.isdisjoint(instead)]
    # To ncu, % begins a macro in a file name.
    export = "--export", str(report).replace("%", "%%")
    command = [ncu, "--profile-from-start=off", *export, *defaults, *flags]
    with gpu_lock(describe_gpu().card), watched() as watchdog:
        if errors := build_all(plan.libraries):
            raise FairlapError(next(iter(errors.values())))
        report.parent.mkdir(parents=True, exist_ok=True)
        job = watchdog.folder / "job"
        job.write_bytes(pickle.dumps((request, conditions)))
        return watchdog.run([*command, sys.executable, "-P", "-m", __name__, job]).returncode


def _plan_of_one(request: RunRequest, conditions: Sequence[str]) -> Plan:
    plan = plan_for(request)
    if not plan.uses_gpu:
        raise FairlapError(f"{request.only[0]} runs on the CPU, so ncu has nothing to profile.")
    (experiment,) = plan.experiments
    cases = where(list(experiment.cases), conditions, lambda one: msgspec.structs.asdict(one.axes))
    if len(cases) > 1:
        names = "; ".join(case.name.replace(" ", ",") for case in cases[:_LISTED_CASES])
        more = "; and more" * (len(cases) > _LISTED_CASES)
        raise FairlapError(f"that is {len(cases)} cases. Choose one with --where: {names}{more}.")
    return replace(plan, experiments=[replace(experiment, cases=tuple(cases))])


def launch_once(plan: Plan) -> None:
    """Only the second call is profiled. Both are verified."""
    ((experiment, case),), (impl,) = plan.cases, plan.implementations
    plan.refuse_oversized()
    workload = experiment.family.workload(case.axes, plan.settings.seed, plan.data)
    subject = Subject(impl, Originals(workload))
    instance = subject.new_instance()
    instance.reset()
    torch.cuda.synchronize()
    with torch.cuda.profiler.profile():
        instance.launch()
        torch.cuda.synchronize()
    subject.verify()


if __name__ == "__main__":
    try:
        launch_once(_plan_of_one(*pickle.loads(Path(sys.argv[1]).read_bytes())))
    except (WrongResult, Skipped, FairlapError) as error:
        is_wrong = isinstance(error, WrongResult)
        print(f"fairlap: {'wrong result' if is_wrong else 'not run'}: {error}", file=sys.stderr)
        sys.exit(WRONG if is_wrong else CANNOT_DO)
