"""`fairlap tune`. All but the last tests use a pretend GPU and compiler."""

import itertools
import json
import re
import shutil
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import pytest
from msgspec.structs import asdict

from fairlap.benchmarks.topk.axes import Axes
from fairlap.benchmarks.topk.policy import BaselinePolicy, Bucket, ClusterPolicy, read_policy
from fairlap.common.paths import KERNELS
from fairlap.measure.isolation import Isolated
from fairlap.results.folder import read_run
from fairlap.tune import builds, search, space
from fairlap.tune.cases import unseen_cases
from fairlap.tune.journal import Candidate
from fakes import InProcess
from pretend_gpu import FAULTY_STAGES, PretendBench, PretendTrials, patches

pytestmark = pytest.mark.slow

WIDE = 'family = "topk"\n[axes]\nrows = [4, 64]\nwidth = "32K"\nk = 512\n'
BATCH = 4
MORE_THREADS_ARE_BETTER = "0.5 + threads_per_block / 1024"


@pytest.fixture
def tune(cli, monkeypatch):
    """Runs it on wide.toml until it has tried so many candidates, or these ones."""
    Path("wide.toml").write_text(WIDE)
    monkeypatch.setattr("fairlap.tune.tuning.Trials", PretendTrials)
    monkeypatch.setattr("fairlap.tune.tuning.Isolated", InProcess)
    monkeypatch.setattr("fairlap.tune.tuning.Supervisor", PretendBench)
    monkeypatch.setattr(search, "_POLICIES_PER_BUILD", BATCH)
    batches = search.Search._batches

    def run(speedup, *arguments, candidates=20):
        def limited(self):
            if isinstance(candidates, int):
                return itertools.islice(batches(self), candidates // BATCH)
            return iter([builds.Batch(self._survey.groups[0], candidates)] * bool(candidates))

        monkeypatch.setenv("SPEEDUP", speedup)
        monkeypatch.setattr(search.Search, "_batches", limited)
        read_policy.cache_clear()
        return cli("tune", "wide.toml", "--out", "out", *arguments)

    with ExitStack() as stack:
        for patch in patches():
            stack.enter_context(patch)
        yield run


def journal():
    return list(map(json.loads, Path("out/candidates.jsonl").read_text().splitlines()))


def test_the_winner_is_written_three_ways(tune):
    status, comment, error = tune(MORE_THREADS_ARE_BETTER)
    assert status == 0, error
    threads = max(one["policy"]["threads_per_block"] for one in journal())
    (tuning,) = read_policy(Path("out/policy.toml")).tunings
    assert (len(journal()), tuning.policy.threads_per_block) == (20, threads)
    assert f"/*threads_per_block=*/{threads}," in Path("out/policy.cuh").read_text()
    assert comment == Path("out/comment.md").read_text()
    assert f"### fairlap tune: {0.5 + threads / 1024:.2f}× faster than CUB's default" in comment
    assert "cub_tuned over cub_unpadded" in comment and "No case got slower" in comment
    assert "(speedups.svg)" in comment and Path("out/speedups.png").is_file()


def test_only_the_figure_on_unseen_cases_is_reported(tune):
    _, comment, _ = tune("2 if rows in (4, 64) else 1.25")
    assert "1.25× faster" in comment and "2.00×" not in comment
    cases = read_run(Path("out/run")).cases
    assert [(one.experiment, one.axes["rows"], one.seed) for one in cases] == [
        *(("searched", 4, 1), ("searched", 64, 1), ("unseen", 3, 1), ("unseen", 48, 1))
    ]


def test_every_case_that_got_slower_is_listed(tune):
    _, comment, _ = tune("{3: 0.9, 4: 0.98}.get(rows, 2)")
    assert sorted(re.findall(r"^- (\d) rows \((\w+)\), (\w+) timer: ([\d.]+)", comment, re.M)) == [
        *(("3", "unseen", timer, "1.11") for timer in ("cold", "warm")),
        *(("4", "searched", timer, "1.02") for timer in ("cold", "warm")),
    ]


@pytest.mark.parametrize(
    "speedup",
    ["1.01", "3 if rows == 64 else 0.9", "2 if rows in (4, 64) else 1"],
    ids=["within noise", "at the cost of a case", "only where it searched"],
)
def test_it_says_so_if_nothing_beats_the_default(tune, speedup):
    status, comment, _ = tune(speedup)
    assert status == 0 and comment.startswith("### fairlap tune: nothing beats CUB's default")
    assert not list(Path("out").glob("policy.*"))


@pytest.mark.parametrize(("again", "outcome"), [(0, "wrong"), (0.7, "did not hold up")])
def test_a_winner_that_fails_when_measured_again_is_dropped(tune, again, outcome):
    speedup = f"4 if clusters or not again else {again}"
    status, comment, _ = tune(speedup, "--set", "width=1024,32K")
    (tuning,) = read_policy(Path("out/policy.toml")).tunings
    assert (status, tuning.policy.backend) == (0, "cluster")
    assert "tune: 2.00× faster" in comment and "the default in 2 of them" in comment
    # Each runner-up of that group fails in its turn.
    outcomes = {(one["policy"]["backend"], one.get("dropped")) for one in journal()}
    assert outcomes == {("baseline", outcome), ("cluster", None)}


@pytest.mark.parametrize("has_time", [True, False])
def test_the_runner_up_follows_a_winner_that_fails(tune, monkeypatch, has_time):
    speedup = "1.3 if pipeline_stages == 7 else 0.9 if again else 1.4"
    # The first measurement ends after 200 or 300 s of the budget's 450.
    times = itertools.count(time.monotonic(), 200 if has_time else 300)
    monkeypatch.setattr("fairlap.tune.tuning.time", mock.Mock(monotonic=lambda: next(times)))
    policies = [ClusterPolicy(), ClusterPolicy(pipeline_stages=7)]
    status, comment, error = tune(speedup, candidates=policies)
    if not has_time:
        assert (status, comment) == (2, "") and "no time to measure the next best" in error
        status, comment, _ = tune(speedup, "--resume", candidates=[])
    assert status == 0 and "tune: 1.30× faster" in comment and "no time" not in comment


def test_a_lucky_quick_measurement_does_not_win(tune):
    policies = [ClusterPolicy(pipeline_stages=stages) for stages in (7, 8, 9)]
    tune("{7: 1.3, 8: 2 if quick else 1.2, 9: 1.1 * quick}[pipeline_stages]", candidates=policies)
    assert [one["speedups"][0] for one in journal()] == [1.3, 1.2, 1.1]
    assert read_policy(Path("out/policy.toml")).tunings[0].policy == policies[0]


def test_an_unlucky_quick_measurement_does_not_lose(tune):
    status, comment, _ = tune(
        "4 if rows > 4 else 0.96 if quick else 1", candidates=[ClusterPolicy()]
    )
    assert status == 0 and "tune: 2.00× faster" in comment


def test_the_libraries_of_a_batch_are_built_side_by_side(tune, monkeypatch):
    all_have_begun, build = threading.Barrier(3), builds.build

    def together(*arguments):
        all_have_begun.wait(60)
        return build(*arguments)

    monkeypatch.setattr(builds, "core_count", lambda: 4)
    monkeypatch.setattr(builds, "build", together)
    flags = "--set", "bounds=static", "--set", "k=300,400,512"
    assert tune("2", *flags, candidates=BATCH)[0] == 0
    assert [one["speedups"] for one in journal()] == [[2] * 6] * BATCH


def test_a_wrong_candidate_is_followed_by_new_inputs(tune, monkeypatch):
    monkeypatch.setenv("FAULTS", "yes")
    monkeypatch.setattr(PretendTrials, "set_up", set_up := mock.Mock(return_value=0))
    tune("2", candidates=[ClusterPolicy(pipeline_stages=stages) for stages in (4, 7, 8)])
    assert set_up.call_count == 2


def test_a_resumption_keeps_the_policy_that_was_confirmed(tune, monkeypatch):
    speedup = "2 if pipeline_stages == 7 else 3 * (not again)"
    tune(speedup, candidates=[ClusterPolicy(pipeline_stages=7)])
    policy = Path("out/policy.toml").read_text()
    assert tune(speedup, "--resume", candidates=[ClusterPolicy()])[0] == 0
    assert Path("out/policy.toml").read_text() == policy

    before = {path: path.read_bytes() for path in Path("out").rglob("*.*")}
    monkeypatch.setattr(PretendBench, "measure", mock.Mock(side_effect=KeyboardInterrupt))
    status, _, error = tune(speedup, "--resume", candidates=[])
    assert status == 130 and re.findall(r"--out \S+", error) == ["--out out"]
    assert {path: path.read_bytes() for path in Path("out").rglob("*.*")} == before


def test_a_group_with_no_time_is_named(tune):
    flags = "--set", "width=1024,32K"
    status, _, error = tune("1", *flags, candidates=BATCH)
    assert status == 2 and "no candidate could be timed for 32-bit pairs, up to 2,097,152" in error
    shutil.rmtree("out")
    assert "No candidate could be timed for 32-bit pairs" in tune("2", *flags, candidates=BATCH)[1]


def test_the_copy_is_tuned_only_where_it_is_measured(tune):
    for lengths, is_tuned in [("full", False), ("ragged", True)]:
        tune("2", "--set", f"lengths={lengths}", candidates=60)
        assert ({one["policy"]["copy_items_per_thread"] for one in journal()} != {8}) == is_tuned
        shutil.rmtree("out")


def test_a_faulty_candidate_is_recorded_and_dropped(tune, monkeypatch):
    monkeypatch.setenv("FAULTS", "yes")
    monkeypatch.setattr("fairlap.tune.tuning.Isolated", Isolated)
    policies = [ClusterPolicy(pipeline_stages=stages) for stages in (*FAULTY_STAGES, 7)]
    status, comment, _ = tune("9 / pipeline_stages", "--timeout", 1, candidates=policies)
    outcomes = {one["policy"]["pipeline_stages"]: one.get("dropped") for one in journal()}
    assert (status, outcomes) == (0, FAULTY_STAGES | {7: None})
    assert all(one["reason"] for one in journal() if "dropped" in one)
    assert "dropped 4: " in comment and "1 crashed" in comment
    assert read_policy(Path("out/policy.toml")).tunings[0].policy == policies[-1]


def test_builds_that_all_fail_are_no_verdict(tune, monkeypatch):
    monkeypatch.setenv("FAULTS", "yes")
    status, comment, error = tune("2", candidates=[ClusterPolicy(pipeline_stages=3)])
    assert (status, comment) == (2, "") and "too few stages" in error


def test_it_resumes_without_repeating_a_candidate(tune):
    tune(MORE_THREADS_ARE_BETTER, candidates=12)
    first = journal()
    assert "add --resume" in tune("1")[2]
    assert "differs from it in the experiments" in tune("1", "--resume", "--set", "k=8")[2]
    assert journal() == first and Path("out/policy.toml").is_file()
    status, comment, _ = tune(MORE_THREADS_ARE_BETTER, "--resume", candidates=12)
    assert status == 0 and journal()[:12] == first and "24 candidates" in comment
    assert len({str(one["policy"]) for one in journal()}) == 24


def test_it_stops_in_time_for_the_last_measurement(tune, monkeypatch):
    """Each candidate takes ten seconds of a pretend clock."""
    clock = type("Clock", (), {"monotonic": lambda: 10 * len(journal()) if _has_begun() else 0})
    monkeypatch.setattr(search, "time", clock)
    monkeypatch.setattr("fairlap.cli.tune.time", clock)
    monkeypatch.setattr(search.Search, "_final_s", lambda self: 25)
    assert tune("2", "--budget", 100, candidates=1000)[0] == 0 and len(journal()) == 8


def _has_begun():
    return Path("out/candidates.jsonl").is_file()


def test_a_budget_that_is_too_short_is_no_verdict(tune):
    status, comment, error = tune("2", "--budget", 1)
    assert (status, comment) == (2, "") and "too short" in error and "--resume --out out" in error


def test_each_bucket_gets_its_own_tuning(tune):
    tune("2", "--set", "width=1024,8191,8192,32K", "--set", "bounds=static")
    tunings = read_policy(Path("out/policy.toml")).tunings
    assert sorted((one.bucket.max_segment_size, one.policy.backend) for one in tunings) == [
        *((1024, "baseline"), (8192, "baseline"), (8192, "cluster"), (32768, "cluster"))
    ]


def test_cases_that_stock_cub_cannot_run_are_named(tune, cli):
    assert "no case to tune on: cub_unpadded has no transforms" in cli("tune", "topk_decode")[2]
    assert "leaving out 2 cases" in tune("2", "--set", "k=16K", "--set", "sorted=true,false")[2]


def test_no_unseen_case_was_searched():
    searched = [Axes(rows=rows, width=64, k=8) for rows in (1, 2, 3, 4, 1000)]
    assert [one.rows for one in unseen_cases(searched)] == [5, 6, 7, 8, 750]


def bucket(size):
    return Bucket(key_bytes=4, pairs=True, deterministic=False, max_segment_size=size)


@pytest.mark.parametrize(("size", "tiles"), [(1, 1), (256, 2), (1024, 8), (8192, 17)])
def test_each_baseline_policy_covers_its_bucket_until_there_are_no_more(size, tiles):
    policies = list(iter(space.Proposer(bucket(size), "baseline", 0).ask, None))
    assert len(set(policies)) == len(policies) == 3 * tiles
    for one in policies:
        assert isinstance(one, BaselinePolicy) and one.threads_per_block in range(128, 1025, 32)
        assert one.threads_per_block * one.items_per_thread >= size


def test_the_search_tries_each_field_of_the_best_policy_so_far():
    def changed(policy, best):
        return [name for name, value in asdict(policy).items() if value != getattr(best, name)]

    proposer, best = space.Proposer(bucket(2**15), "cluster", 0, copies=True), ClusterPolicy()
    for speedup in (1.1, 1.2):
        asked = [proposer.ask() for _ in range(39)]
        fields = [changed(one, best) for one in asked]
        assert len(set(asked)) == len(asked) and {len(one) for one in fields} == {1}
        assert {name for (name,) in fields} == set(space.CLUSTER_SPACE)
        proposer.tell(Candidate(bucket(2**15), best := asked[6], [speedup]))
        proposer.tell(Candidate(bucket(2**15), asked[0], [9, 0.5]))


def test_the_search_climbs_a_peak_that_is_one_value_wide():
    proposer = space.Proposer(bucket(2**15), "cluster", 0)
    peak = {"min_blocks_per_sm": 2, "chunk_bytes": 32 << 10, "tie_break_items_per_thread": 4}
    hits = []
    for _ in range(100):
        policy = proposer.ask()
        hits.append(sum(getattr(policy, name) == value for name, value in peak.items()))
        proposer.tell(Candidate(bucket(2**15), policy, [1 + hits[-1] / 10]))
    assert max(hits) == len(peak)


def test_after_the_climb_policies_are_drawn_from_the_whole_space():
    proposer = space.Proposer(bucket(2**15), "cluster", 0, copies=True)
    asked = [proposer.ask() for _ in range(500)]
    assert len(set(asked)) == len(asked)
    for name, allowed in space.CLUSTER_SPACE.items():
        assert {getattr(one, name) for one in asked} == set(allowed)


@pytest.mark.parametrize("backend", ["cluster", "baseline"])
def test_a_resumed_search_goes_on_where_it_stopped(backend):
    first, resumed = (space.Proposer(bucket(4096), backend, 0) for _ in range(2))
    for policy in [first.ask() for _ in range(50)]:
        resumed.tell(Candidate(bucket(4096), policy, [0.9]))
    assert resumed.ask() == first.ask() is not None


def test_a_candidate_from_outside_the_space_is_taken():
    proposer, odd = space.Proposer(bucket(2**15), "cluster", 0), ClusterPolicy(100)
    proposer.tell(Candidate(bucket(2**15), odd, dropped="did not build"))
    assert proposer.ask() == ClusterPolicy(256)


def test_without_a_gpu_it_writes_nothing(cli, monkeypatch):
    monkeypatch.setattr("fairlap.tune.tuning.Isolated", InProcess)
    monkeypatch.setattr("fairlap.tune.trials.why_no_gpu", lambda: "no GPU")
    status, _, error = cli("tune", "topk_tuning")
    assert status == 2 and "Tune on a GPU machine" in error and not list(Path().iterdir())


# On the real GPU. The policy of 100 threads is not valid, and that of 384 is made wrong.
ON_A_GPU = """
import sys
from dataclasses import replace
from fairlap.benchmarks.topk.policy import ClusterPolicy
from fairlap.cli import main
from fairlap.tune import builds, search

def under(policies, stock, under=builds.under):
    if policies[0].threads_per_block == 384:
        reversed_order = [one.replace("LARGEST=1", "LARGEST=0") for one in stock.defines]
        stock = replace(stock, defines=reversed_order)
    return under(policies, stock)

if __name__ == "__main__":
    builds.under = under
    batches = [[ClusterPolicy(threads) for threads in one] for one in ([100], [384], [256, 320])]
    search.Search._batches = lambda self: (builds.Batch(self._survey.groups[0], b) for b in batches)
    main()
"""


@pytest.mark.gpu
@pytest.mark.sm90
def test_real_candidates_are_built_verified_and_timed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", ":".join([str(KERNELS.parent / "harness"), *sys.path]))
    Path("wide.toml").write_text(WIDE)
    Path("few.py").write_text(ON_A_GPU)
    command = [sys.executable, "few.py", "tune", "wide.toml", "--out=out", "--budget=3000"]
    subprocess.run([*command, "--timeout=120"], check=True)
    tried = {one["policy"]["threads_per_block"]: one for one in journal()}
    assert tried[100]["dropped"] == "did not build" and "static assertion" in tried[100]["reason"]
    assert tried[384]["dropped"] == "wrong"
    for valid in tried[256], tried[320]:
        # On a busy GPU one may win by luck, and lose its speedups when it is measured again.
        assert valid.get("dropped") == "did not hold up" or len(valid["speedups"]) == 2, valid
