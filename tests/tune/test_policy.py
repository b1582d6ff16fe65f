"""The file of `--policy`, the implementation that it adds, and its C++ form."""

import itertools
import random
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch

from fairlap.benchmarks.topk import tuned
from fairlap.benchmarks.topk.policy import (
    BaselinePolicy,
    Bucket,
    ClusterPolicy,
    Policy,
    Tuning,
    read_policy,
)
from fairlap.common.paths import POLICY_VARIABLE
from fairlap.errors import FairlapError
from fairlap.jit.toolchain import cuda_compiler
from fairlap.results.command import run_command
from fairlap.results.folder import read_run
from fairlap.run.plan import plan_for
from fairlap.run.request import RunRequest
from fairlap.topk.variant import Variant
from fairlap.tune.header import as_header
from fairlap.tune.space import Proposer
from pretend_gpu import fields_in, patches


def bucket(size, k=None, **others):
    kind = {"key_bytes": 4, "pairs": True, "deterministic": False} | others
    return Bucket(**kind, max_segment_size=size, max_k=k)


POLICY = Policy(
    "sm_90",
    (
        Tuning(bucket(4096, 512), BaselinePolicy(512, 8, "BLOCK_LOAD_DIRECT")),
        Tuning(bucket(32768, 2048), ClusterPolicy(threads_per_block=256, chunk_bytes=9 << 10)),
        Tuning(bucket(2**21), ClusterPolicy(threads_per_block=384)),
    ),
)


@pytest.fixture
def policy(tmp_path, monkeypatch):
    (path := tmp_path / "policy.toml").write_text(POLICY.as_toml())
    monkeypatch.setenv(POLICY_VARIABLE, str(path))
    return path


@pytest.mark.parametrize("seed", range(10))
def test_a_policy_reads_back_as_it_was_written(seed, tmp_path):
    draw = random.Random(seed)
    buckets = [bucket(2**bits, draw.choice([None, 1, 8])) for bits in draw.sample(range(4, 14), 3)]
    policies = (Proposer(one, draw.choice(["cluster", "baseline"]), seed).ask() for one in buckets)
    written = Policy("sm_103", tuple(map(Tuning, buckets, policies)))
    text = "\ufeff" + written.as_toml().replace("\n", "\r\n")
    (tmp_path / "policy.toml").write_bytes(text.encode())
    assert read_policy(tmp_path / "policy.toml") == written


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("threads_per_block = 256", "threads = 256", "unknown field `threads`"),
        ("threads_per_block = 256", 'threads_per_block = "1; int x"', "Expected `int`"),
        ("BLOCK_LOAD_DIRECT", "direct", "load_algorithm"),
        ("size = 4096", "size = 4000", "powers of two"),
        ("size = 2097152", "size = 32768\nmax_k = 2048", "the same bucket"),
        ('"sm_90"', '"hopper"', "architecture"),
        ("[[tunings]]", "namespace cub {", "not valid TOML"),
    ],
)
def test_a_bad_policy_is_refused_with_its_cause(old, new, cause, policy):
    policy.write_text(POLICY.as_toml().replace(old, new))
    with pytest.raises(FairlapError, match=cause):
        plan_for(RunRequest(experiments=["topk_k"]))


def threads_for(**fields):
    variant = Variant(key=torch.float32, capability=(9, 0), padded=False, **fields)
    libraries = tuned.TUNED.libraries_for(variant)
    flags = " ".join(one for library in libraries for one in library.defines)
    return fields_in(flags).get("threads_per_block", 0)


def test_a_tuning_applies_to_its_own_bucket_alone(policy):
    assert threads_for(width=4096, k=512, static_bounds=True) == 512
    assert threads_for(width=20000, k=1025, static_bounds=True) == 256
    assert threads_for(width=20000, k=1025) == 384
    assert threads_for(width=20000, k=1024, static_bounds=True) == 0
    assert threads_for(width=20000, k=1025, value_bytes=0) == 0
    assert threads_for(width=20000, k=1025, tie_break="smaller_index") == 0
    other = Variant(key=torch.float32, capability=(10, 0), padded=False)
    assert tuned.TUNED.why_not(other) == "the policy is for sm_90"
    untuned = Variant(key=torch.float32, capability=(9, 0), padded=False)
    assert tuned.TUNED.why_not(untuned).endswith("no tuning for 32-bit pairs, up to 256, any k")


@pytest.mark.slow
def test_a_policy_adds_cub_tuned_to_a_run_and_is_recorded(policy, monkeypatch):
    with ExitStack() as stack:
        for patch in patches():
            stack.enter_context(patch)
        plan = plan_for(RunRequest(experiments=["cub_segmented"]))
        assert "cub_tuned" in [impl.name for impl in plan.implementations]
        assert run_command(plan.header()).endswith("--policy policy.toml")
        monkeypatch.delenv(POLICY_VARIABLE)
        plan = plan_for(RunRequest(experiments=["cub_segmented", "topk_k"]))
        assert "cub_tuned" not in [impl.name for impl in plan.implementations]


@pytest.mark.slow
def test_the_header_chooses_as_the_policy_file_does(policy, tmp_path):
    lines = ['#include "policy.cuh"', "using namespace cub::detail::batched_topk;"]
    for width, k in itertools.product([2048, 2049, 4096, 16384, 20000, 32768], [256, 512, 2048]):
        threads = threads_for(width=width, k=k, static_bounds=True)
        backend, field = ("cluster", "") if width > 8191 else ("baseline", WORKER)
        found = f"make_sm90_b32_pairs_{backend}_policy({width}, {k})"
        same = f"{found} == make_{backend}_policy()"
        check = f"{found}{field}.threads_per_block == {threads}" if threads else same
        lines.append(f"static_assert({check});")
    lines.append("constexpr auto any_k = make_sm90_b32_pairs_cluster_policy(1 << 21, INT32_MAX);")
    lines.append("static_assert(is_valid_cluster_policy(any_k) && any_k.threads_per_block == 384);")
    lines.append("static_assert(any_k.chunk_bytes == make_cluster_policy().chunk_bytes);")
    (tmp_path / "policy.cuh").write_text(as_header(POLICY, "a GPU"))
    (tmp_path / "user.cu").write_text("\n".join(lines))
    command = [*cuda_compiler("sm_90").command, "-std=c++17", "-arch=sm_90", "-ptx", "user.cu"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


WORKER = ".worker_per_segment_policies[5]"


@pytest.mark.slow
def test_each_policy_of_a_library_gets_its_own_kernel(tmp_path):
    variant = Variant(key=torch.float32, capability=(9, 0), padded=False, width=4096)
    policies = [BaselinePolicy(384, 11, "BLOCK_LOAD_DIRECT"), ClusterPolicy(threads_per_block=320)]
    library = tuned.under(policies, *tuned.STOCK.libraries_for(variant))
    command = [*cuda_compiler("sm_90").command, *(f"-D{macro}" for macro in library.defines)]
    flags = "-std=c++17", "-arch=sm_90", "-ptx", "-o", (ptx := tmp_path / "tuned.ptx")
    subprocess.run([*command, *flags, library.source], check=True)
    kernels = re.findall(r"\.entry \w+?Selector(\d).*?\.maxntid (\d+)", ptx.read_text(), re.DOTALL)
    assert sorted(kernels) == [("0", "384"), ("1", "320")]


@pytest.mark.slow
def test_sass_builds_a_policy_for_its_own_architecture(cli, policy, monkeypatch):
    monkeypatch.delenv(POLICY_VARIABLE)
    status, comment, _ = cli("sass", "topk_tuning", "--only", "cub_tuned", "--policy", policy)
    assert status == 0 and "| sm_100 |" not in comment
    assert comment.count("cub_tuned.cu") == 2 and "cub_stock.cu" not in comment
    assert "cub_tuned.cu MAX_WIDTH=4096 MAX_K=512 |" in comment.replace("\\", "")


@pytest.mark.gpu
@pytest.mark.sm90
def test_cub_tuned_is_verified_on_both_backends(cli):
    architecture = "sm_{}{}".format(*torch.cuda.get_device_capability())
    Path("policy.toml").write_text(Policy(architecture, POLICY.tunings).as_toml())
    flags = "--set=rows=5", "--only=cub_tuned,cub_unpadded", "--policy=policy.toml", "--quick"
    assert cli("run", "topk_tuning", *flags, "--out=run")[0] == 0
    cases = read_run(Path("run")).cases
    statuses = [{one.status for one in case.measurements} for case in cases]
    assert statuses == [{"ok"}, {"ok"}, {"ok", "skipped"}]
    assert [len(set(case.machine_code.values())) for case in cases] == [2, 2, 1]
