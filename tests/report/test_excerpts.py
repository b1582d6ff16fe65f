"""`fairlap table` and `fairlap figure`."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from fairlap.common.paths import CHECKOUT
from fairlap.report.study import family_context
from fairlap.results.folder import read_run
from fairlap.results.records import Telemetry
from stored import make_run, save, void


@pytest.fixture
def run(cli):
    run = make_run(noise=0)
    run.cases[2].axes["size"] = 2048
    for one in (one for case in run.cases for one in case.measurements):
        one.with_python = (one.impl, one.timer) == ("theirs", "wall")
    return save(run, Path("run"))


def test_a_table_names_its_gpu_timer_and_commit(cli, run):
    code, out, _ = cli("table", run, "--only", "FAST", "--over", "old", "--where", "Size = 1, 2K")
    assert code == 0 and out.splitlines() == [
        *("**Sweep: µs, cold timer**", ""),
        "| size | fast | old | fast over old |",
        "| --- | ---: | ---: | ---: |",
        "| 1 | 30.0 | 90.0 | 3.00× (2.99–3.01) |",
        "| 2,048 | 30.0 | 90.0 | 3.00× (2.99–3.01) |",
        "| geometric mean |  |  | 3.00× |",
        *("", "A over B is B's time divided by A's, with its 95% interval in brackets."),
        *("", "H100 and Xeon (1 cores), commit commit01."),
    ]


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        ("--only fast,host", "wall timer"),
        ("--over host", "| 13.3×"),
        ("--over fastest --only fast", "fast over the fastest peer"),
        ("--over read_floor --only fast", "| fast ÷ read_floor |"),
        ("--over read_floor --only fast", "| 1.50× (1.49–1.51) |"),
        ("--timer wall", "200†"),
        ("--where size=1", "In every case: size 1."),
        ("--over fast --only old", "| 3.00× slower (2.99–3.01) |"),
        ("--title Mine", "**Mine: µs, cold timer**"),
    ],
)
def test_the_filters(cli, run, flags, shown):
    code, out, _ = cli("table", run, *flags.split())
    assert code == 0 and shown in out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("swep", "Did you mean 'sweep'? Choose from: sweep."),
        ("--only fsat", "Choose from: fast, old, theirs, host, read_floor."),
        ("--where sise=1", "Choose from: size."),
        ("--where size=7", "unknown value of size '7'. Choose from: 1, 2, 2048."),
        ("--where size", "write AXIS=VALUE"),
        ("--timer call", "timer call has no times here. Choose from: cold, warm, wall."),
        ("--only fast --over fast", "to set against a cold time of fast.\n"),
        ("--over none", "read_floor, fastest."),
        ("--only fast --over theirs --timer wall", "never divided by one without"),
    ],
)
def test_an_unknown_filter_lists_the_choices(cli, run, flags, message):
    code, _, err = cli("table", run, *flags.split())
    assert code == 2 and message in err


@pytest.mark.parametrize("flags", [[], ["--over", "old", "--only", "fast"]])
def test_a_figure_names_its_gpu_timer_and_commit(cli, run, flags):
    assert cli("figure", run, "sweep", "--timer", "warm", *flags, "--out", "new/f.svg")[0] == 0
    labels = " ".join(ElementTree.parse("new/f.svg").getroot().itertext())
    assert "H100" in labels and "warm timer" in labels and "commit01" in labels


def cut_short(run):
    del run.cases[2:]


def quick(run):
    run.header.settings.quick = True


def shared(run):
    run.cases[0].telemetry = Telemetry(other_processes=1)


@pytest.mark.parametrize(
    ("spoil", "caveat"),
    [
        (cut_short, "it holds 2 of these 11 cases"),
        (quick, "This is a --quick run"),
        (shared, "The GPU was throttled or shared"),
        (lambda run: void(run.cases[0], "old", "wrong"), "where wrong or in error: old"),
        (lambda run: void(run.cases[0], "theirs", "skipped", "vllm"), "or a package: theirs"),
    ],
)
def test_an_excerpt_carries_its_runs_caveats(cli, spoil, caveat):
    spoil(run := make_run(cases=11))
    flags = save(run, Path("run")), "sweep", "--over", "fastest", "--where", "size=1,2"
    assert caveat in cli("table", *flags)[1]
    assert cli("figure", *flags, "--out", "f.svg")[0] == 0
    assert caveat in " ".join(" ".join(ElementTree.parse("f.svg").getroot().itertext()).split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spoil", "caveat"),
    [(cut_short, "it holds 2 of"), (quick, "a --quick run"), (shared, "throttled or shared")],
)
def test_so_do_an_export_and_every_page_and_figure_of_a_report(cli, spoil, caveat):
    spoil(run := make_run(cases=11))
    assert caveat in cli("export", save(run, Path("run")))[2]
    assert cli("report", "run", "--out", "out")[0] == 0
    files = {*Path("out").rglob("*.md"), *Path("out").rglob("*.svg")} - {Path("out/details/run.md")}
    assert len(files) >= 5 and all(caveat in file.read_text() for file in files)


def test_an_experiment_with_no_case_counts_as_missing():
    run = read_run(CHECKOUT / "results/h100")
    run.cases[:] = [case for case in run.cases if case.experiment != "topk_routing"]
    assert "incomplete" in family_context(run, run.header.family("topk"), ["cold"])
    assert "incomplete" not in family_context(run, run.header.family("ngram"), ["cold"])


def test_a_peer_comes_with_what_is_not_like_for_like(cli):
    assert "Indexing is not timed" in cli("table", CHECKOUT / "results/h100", "ngram_suffix")[1]


def test_a_figure_takes_a_title_and_a_reference(cli, run):
    flags = "--over", "read_floor", "--title", "Against $a$ read", "--out", "f.svg"
    assert cli("figure", run, "sweep", *flags)[0] == 0
    labels = " ".join(ElementTree.parse("f.svg").getroot().itertext())
    assert "Against $a$ read" in labels and "time ÷ that of read_floor" in labels
    assert "speedup" not in labels and "Sweep" not in labels


def test_the_suffix_picks_the_format(cli, run):
    for name, magic in [("f.PNG", b"\x89PNG"), ("f.pdf", b"%PDF")]:
        assert cli("figure", run, "sweep", "--out", name)[0] == 0
        assert Path(name).read_bytes().startswith(magic)
    assert "end the name in" in cli("figure", run, "sweep", "--out", "f.gif")[2]


@pytest.mark.slow
def test_the_fastest_peer_is_named_and_cross_checks_are_in_no_mean(cli):
    table = "table", CHECKOUT / "results/h100"
    out = cli(*table, "ngram_prompt_lookup", "--only", "gpu_fused", "--over", "fastest")[1]
    assert out.count("| vllm |") == 14 and "× (7 cases not on data files) |" in out
    alone = save(make_run(only=["fast", "read_floor"]), Path("alone"))
    code, _, error = cli("table", alone, "sweep", "--over", "fastest")
    assert code == 2 and "no peer has a cold time here" in error


@pytest.mark.parametrize(
    ("tree", "name"),
    [
        ("3.6.0 (headers e4ba735c9b78, commit cec62dc0371fb861c5)", "commit cec62dc037"),
        (
            "3.6.0 (headers e4ba735c9b78, commit cec62dc0371fb861c5-dirty)",
            "commit cec62dc037-dirty",
        ),
        ("3.6.0 (headers e4ba735c9b78)", "headers e4ba735c9b"),
    ],
)
def test_a_table_names_the_users_cccl(cli, tree, name):
    run = make_run()
    run.header.settings.cccl, run.header.provenance.cccl = "branch", tree
    assert cli("table", save(run, Path("run")))[1].endswith(f", CCCL {name}.\n")
