import os
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.compiler.config

from fairlap.common.git import environment_without_git
from fairlap.measure.timing.device import why_no_gpu
from fakes import FakeTimer, InProcess


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail where GPU tests would skip")


def pytest_configure():
    # In a git hook, these would point the tests' own git commands at the developer's repository.
    for name in os.environ.keys() - environment_without_git().keys():
        del os.environ[name]
    # An earlier test's graph, if collected during a capture, would invalidate it.
    torch.compiler.config.force_cudagraph_gc = True


def pytest_collection_modifyitems(config, items):
    if reason := why_no_gpu():
        if config.getoption("--require-gpu"):
            raise pytest.UsageError(reason)
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason=reason))
    elif torch.cuda.get_device_capability() < (9, 0):
        for item in items:
            if item.get_closest_marker("sm90") and item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs SM90 or later"))


@pytest.fixture(scope="session")
def test_data():
    if not os.environ.get("FAIRLAP_TEST_DATA"):
        pytest.skip("FAIRLAP_TEST_DATA is not set")
    return Path(os.environ["FAIRLAP_TEST_DATA"])


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr("fairlap.run.plan.why_no_gpu", lambda: "no GPU: none in this test")


@pytest.fixture
def fake_timer(monkeypatch, no_gpu):
    timer = FakeTimer()
    timers = {"wall": timer, "call": FakeTimer(unprepared=True), "host": FakeTimer(unprepared=True)}
    monkeypatch.setattr("fairlap.run.runner.make_timers", lambda gpu: timers)
    monkeypatch.setattr("fairlap.run.runner.HostLoad", lambda: mock.Mock(share=lambda: 0.0))
    return timer


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs the command line in a scratch folder, and returns (exit code, stdout, stderr)."""
    from fairlap.cli import main

    monkeypatch.chdir(tmp_path)
    for user in ("run.supervisor", "check.report"):
        monkeypatch.setattr(f"fairlap.{user}.Isolated", InProcess)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["fairlap", *map(str, arguments)])
        streams = mock.patch.multiple(sys, stdout=sys.stdout, stderr=sys.stderr)
        with mock.patch.dict(os.environ), streams, pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture
def deterministic_torch():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)
