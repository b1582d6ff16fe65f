"""Turns the chosen experiments into a test for each case, implementation and timer."""

from pathlib import Path

import pytest

from fairlap.benchmarks.catalog import FAMILIES
from fairlap.errors import FairlapError
from fairlap.jit import build_all
from fairlap.measure.timing.timers import Timer, make_timers
from fairlap.run.experiment import load_experiments
from fairlap.run.plan import Plan, make_plan
from fairlap.run.request import RunRequest

_PLAN = pytest.StashKey[Plan]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("fairlap")
    for flag, metavar, meaning in [
        (
            "--experiment",
            "NAME",
            "a shipped experiment or a TOML path; default: as for `fairlap run`",
        ),
        ("--trace-file", "FILE", "as --trace of fairlap run; pytest has a --trace of its own"),
        ("--scores-file", "FILE.npz", "as --scores of fairlap run"),
    ]:
        group.addoption(flag, action="append", default=[], metavar=metavar, help=meaning)


def pytest_configure(config: pytest.Config) -> None:
    files = {
        kind: [Path(name) for name in config.getoption(f"--{kind}-file")]
        for kind in ("trace", "scores")
    }
    try:
        experiments = load_experiments(config.getoption("--experiment"), FAMILIES)
        config.stash[_PLAN] = make_plan(experiments, RunRequest(files=files))
        config.stash[_PLAN].refuse_oversized()
    except FairlapError as error:
        raise pytest.UsageError(str(error)) from None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    plan = metafunc.config.stash[_PLAN]
    jobs = {
        f"{experiment.name}/{case.name}/{impl.name}/{timer}": (experiment, case, impl, timer)
        for experiment in plan.experiments
        for case in experiment.cases
        for impl in plan.chosen(experiment)
        for timer in plan.timers(experiment, impl)
    }
    metafunc.parametrize("job", jobs.values(), ids=list(jobs))


@pytest.fixture(scope="session")
def plan(pytestconfig: pytest.Config) -> Plan:
    return pytestconfig.stash[_PLAN]


@pytest.fixture(scope="session")
def timers(plan: Plan) -> dict[str, Timer]:
    build_all(plan.libraries)
    return make_timers(plan.uses_gpu)
