"""Building ahead of time, running without a compiler, and being interrupted."""

import glob
import os
import shutil
import signal
import subprocess
import sys
from unittest import mock

import psutil
import pytest
import torch

from fairlap.cli.build import jobs_for
from fairlap.errors import FairlapError
from fairlap.jit import Library, library
from fairlap.measure.timing.device import DeviceTimer
from fairlap.topk import native
from fairlap.topk.backends import OP_LIBRARY
from fairlap.topk.limits import FLOATS
from fairlap.topk.variant import Variant
from op_calls import NAMES
from processes import fairlap, finish, start, wait_until

EVERY_OP = """
import sys, op_calls
for name in op_calls.NAMES:
    op, arguments = op_calls.calls(sys.argv[1])[name]
    op(**arguments), op(**arguments)
    print(name)
"""


def without_compiler(cache, device):
    path = os.pathsep.join(sys.path)
    env = os.environ | {"FAIRLAP_CACHE": str(cache), "CXX": "no-such-g++", "PYTHONPATH": path}
    command = [sys.executable, "-W", "error::UserWarning", "-c", EVERY_OP, device]
    return subprocess.run(command, env=env, capture_output=True, text=True)


@pytest.mark.slow
def test_a_built_cache_runs_every_op_without_a_compiler(tmp_path):
    cold = without_compiler(tmp_path / "built", "cpu")
    assert cold.returncode and "fairlap build" in cold.stderr
    env = {"FAIRLAP_CACHE": str(tmp_path / "built"), "CUDA_VISIBLE_DEVICES": ""}
    code, out, _ = fairlap("build", env=env)
    assert code == 0 and "add --arch" in out
    moved = shutil.move(tmp_path / "built", tmp_path / "image")
    warm = without_compiler(moved, "cpu")
    assert warm.returncode == 0, warm.stderr
    assert warm.stdout.split() == NAMES


def test_a_read_only_cache_serves_a_machine_with_another_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRLAP_CACHE", str(tmp_path))
    (tmp_path / "answer.cpp").write_text('extern "C" int f() { return 7; }')
    answer = Library(tmp_path / "answer.cpp")
    library.build_for([(answer, library.PORTABLE)])
    monkeypatch.setattr("pathlib.Path.mkdir", mock.Mock(side_effect=PermissionError))
    assert answer.load().f() == 7


@pytest.mark.gpu
@pytest.mark.slow
def test_a_cache_built_without_a_gpu_serves_one():
    from fairlap.common.paths import cache_folder

    architecture = "sm_{}{}".format(*torch.cuda.get_device_capability())
    assert fairlap("build", "--arch", architecture, env={"CUDA_VISIBLE_DEVICES": ""})[0] == 0
    warm = without_compiler(cache_folder(), "cuda")
    assert warm.returncode == 0, warm.stderr


def test_build_covers_every_native_variant_on_each_architecture():
    jobs = jobs_for(["sm_80", "9.0"], [])
    derived = {"transform": True, "derives_lengths": True}
    for key in FLOATS:
        for fields in ({}, {"value_bytes": 0}, {"indices": False, "value_bytes": 8}, derived):
            needed = native.native_library(Variant(key=key, **fields))
            assert {(needed, "sm_80"), (needed, "sm_90")} <= set(jobs)
    sorting = set(jobs_for(["sm_90"], ["width=151936", "k=50,500", "sorted=true"])) - set(jobs)
    assert len(sorting) == 4 and all("TOPK_ORDER=sorted" in one.defines for one, _ in sorting)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--arch", "h100"], "write a name such as sm_90"),
        (["--arch", "sm_75"], "need sm_80 or later"),
        (["--arch", "sm_90", "--cub", "k=5"], "width need values"),
        (["--arch", "sm_80", "--cub", "k=5", "--cub", "width=20000"], "needs SM90"),
    ],
)
def test_build_refuses(cli, flags, message):
    code, _, error = cli("build", *flags)
    assert code == 2 and message in error


def test_missing_python_headers_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRLAP_CACHE", str(tmp_path))
    monkeypatch.setattr(library.sysconfig, "get_path", lambda name: tmp_path)
    with pytest.raises(FairlapError, match=r"Python's headers are missing.*python3-dev"):
        OP_LIBRARY.file()


def test_an_old_gpu_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: (7, 5))
    monkeypatch.setattr(library, "refuse_old_driver", lambda: None)
    with pytest.raises(FairlapError, match="this GPU is SM75, and fairlap's kernels need SM80"):
        native.native_library(Variant(key=torch.float32)).load()


def test_blocking_launches_are_named_by_the_timers(monkeypatch):
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", "1")
    with pytest.raises(FairlapError, match="CUDA_LAUNCH_BLOCKING"):
        DeviceTimer()


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_build_leaves_nothing_behind(tmp_path, stop):
    cache, temporary = tmp_path / "cache", tmp_path / "tmp"
    temporary.mkdir()
    build = start("build", "--arch", "sm_90", env={"FAIRLAP_CACHE": cache, "TMPDIR": temporary})

    def compilers():
        found = psutil.process_iter(["cmdline"])
        return [one for one in found if str(cache) in " ".join(one.info["cmdline"] or ())]

    # Path.glob would raise if a finished build removed its folder meanwhile.
    wait_until(lambda: glob.glob("*/tmp*/tmpxft*", root_dir=cache))  # noqa: PTH207
    assert compilers()
    build.send_signal(stop)
    assert finish(build)[0] != 0
    wait_until(lambda: not compilers())
    assert not any(cache.glob("*/tmp*")) and not any(temporary.glob("tmpxft*"))
