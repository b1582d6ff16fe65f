import re
import shlex
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from markupsafe import escape

from fairlap.common.paths import CHECKOUT
from fairlap.report.export import to_csv
from fairlap.report.figures.svg import compact
from fairlap.report.numbers import speedup_range, speedup_with_interval, with_interval
from fairlap.report.sections import write_report
from fairlap.results.folder import read_run
from fairlap.results.records import Telemetry
from fairlap.run.plan import make_plan
from fairlap.run.request import RunRequest
from fairlap.run.runner import execute
from fakes import doubler, doubling_experiment
from processes import run_script
from stored import make_run, pages_in

REFERENCE_RUN = CHECKOUT / "results/h100"


@pytest.fixture
def measure(tmp_path, fake_timer):
    def run(**changes):
        experiment = doubling_experiment(
            doubler("new", 5), doubler("old", 20), baselines=("old",), sizes=(4, 8)
        )
        return execute(make_plan([replace(experiment, **changes)], RunRequest()), tmp_path / "run")

    return run


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


def test_times_and_speedups_come_with_interval_and_timer(measure, tmp_path):
    write_report(measure(), tmp_path / "report")
    for suffix in ("md", "html"):
        text = (tmp_path / f"report/experiments/doubling.{suffix}").read_text()
        assert "Time in µs" in text and "5.00 (4.99–5.01)" in text
        assert "The wall timer is" in text and "4.00× (3.99–4.01)" in text
    assert ElementTree.parse(tmp_path / "report/figures/doubling.svg").getroot().tag.endswith("svg")


def test_one_process_and_several_give_the_same_bytes(measure, tmp_path):
    run = measure()
    for processes, name in enumerate("ab", 1):
        write_report(run, tmp_path / name, processes=processes)
    assert files_in(tmp_path / "a") == files_in(tmp_path / "b")


def test_a_figure_does_not_depend_on_the_hashes_of_its_clip_paths():
    svg = '<style></style><path clip-path="url(#{0})"/><clipPath id="{0}"></clipPath>'
    one, other = (compact(svg.format(name).encode()) for name in ("pa8dd5e08a9", "p6f6f3af949"))
    assert one == other and b"url(#c0)" in one and b'id="c0"' in one


def test_users_text_stays_text(measure, tmp_path):
    text = r"1. <script>x</script> | *a* _b_ [c](d) `e` $\bad{$ --> &amp;"
    run = measure(name="=cmd|../x", title=text, description=text)
    first, _ = write_report(run, tmp_path / "report")
    html, markdown = sorted((tmp_path / "report/experiments").iterdir())
    link = f'<a href="experiments/{markdown.name}">{escape(text)}</a>'
    assert link in MarkdownIt().render(first.read_text())
    assert f"<p>{escape(text)}</p>" in html.read_text()
    assert f"<p>{escape(text)}</p>" in MarkdownIt().render(markdown.read_text())
    (figure,) = (tmp_path / "report/figures").glob("*.svg")
    assert text in [label.text for label in ElementTree.parse(figure).iterfind(".//{*}text")]
    assert ",'=cmd|../x," in to_csv(run)


def test_a_disturbed_case_is_flagged(measure, tmp_path):
    run = measure()
    run.cases[1].telemetry = Telemetry(
        sm_clocks_mhz=[1400, 1980], throttled_by=["power cap"], other_processes=1
    )
    text = report_of(run, tmp_path)
    assert (
        "The GPU was throttled or shared." in (tmp_path / "report/figures/doubling.svg").read_text()
    )
    for warning in ("Another process used the GPU", "The GPU was throttled", "The SM clock moved"):
        assert f"{warning} during doubling (size=8)." in text


def report_of(run, tmp_path):
    write_report(run, tmp_path / "report")
    return pages_in(tmp_path / "report")


def test_the_findings_are_computed_from_the_run(tmp_path):
    run = make_run(noise=0)
    for one in run.cases[0].measurements:
        if one.impl == "host":
            one.rounds = [[15.0]] * 15
    findings = report_of(run, tmp_path).split("\n## Speedups over every baseline")[1]
    for expected in [
        "\n| old | cold | 3.00× | 3.00× | 3.00× | 0 of 3 |",
        "\n| host | wall | 4.46× | 2.00× slower | 13.3× | 1 of 3 |",
        "host wins 1 of 3 cases (wall timer), by up to 2.00× in sweep (size=1).",
        "wall timer, the GPU first wins at 2 MB of input that must be read, and wins every larger",
        "fast takes 1.50× the time of read_floor",
        "On the largest, 3 MB, it reads 100 GB/s against 150.",
    ]:
        assert expected in findings


def test_a_case_that_need_not_read_its_input_has_no_bandwidth(tmp_path):
    run = make_run(noise=0)
    run.cases[2].needed_bytes = 100
    assert "On the largest, 2 MB" in report_of(run, tmp_path)


def test_noise_is_a_warning(tmp_path):
    assert "Noise: 12 of 12 cold times" in report_of(make_run(noise=0.5), tmp_path)


@pytest.mark.usefixtures("fake_timer")
def test_the_command_at_the_end_reproduces_the_run(cli, tmp_path):
    (tmp_path / "my own.toml").write_text('family = "topk"\n[axes]\nrows = 2\nwidth = 9\nk = 3')
    flags = "--quick", "--seed", 7, "--only", "cpu", "--note", "it's $HOME `x`"
    cli("run", tmp_path / "my own.toml", *flags, "--out", "first")
    first = read_run(tmp_path / "first")
    (code,) = (t for t in MarkdownIt().parse(report_of(first, tmp_path)) if t.type == "code_block")
    assert cli(*shlex.split(code.content.splitlines()[-1])[1:], "--out", "second")[0] == 0
    second = read_run(tmp_path / "second")
    assert (first.header.settings, first.cases) == (second.header.settings, second.cases)


def test_a_run_with_no_finished_case_still_opens(measure, tmp_path):
    run = measure()
    run.cases.clear()
    assert "holds 0 of 2 cases" in write_report(run, tmp_path / "report")[0].read_text()
    assert len(to_csv(run).splitlines()) == 1


@pytest.mark.parametrize(
    ("interval", "text"),
    [
        ((3.136, 3.134, 3.141), "3.14 (3.13–3.15)"),
        ((65194.4, 65e3, 66e3), "65,194 (65,000–66,000)"),
    ],
)
def test_printing_never_narrows_an_interval(interval, text):
    assert with_interval(*interval) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (speedup_with_interval(0.0814, 0.08, 0.0833), "12.3× slower (12.0–12.5)"),
        (speedup_with_interval(0.998, 0.991, 1.011), "1.00× (0.99–1.02)"),
        (speedup_range(0.375, 0.937), "1.07× to 2.67× slower"),
        (speedup_range(0.5, 1.19), "from 2.00× slower to 1.19× faster"),
        (speedup_range(8, 52), "8.00× to 52.0× faster"),
    ],
)
def test_a_speedup_under_1_reads_slower(text, expected):
    assert text == expected


def test_the_first_page_is_short_and_every_link_leads_to_a_page():
    folder = CHECKOUT / "reports/h100"
    first = (folder / "report.md").read_text()
    assert len(first.splitlines()) <= 200
    assert first.index("The step timer is") < first.index("the step timer applies")
    assert {one.name for one in read_run(REFERENCE_RUN).header.experiments} == set(
        re.findall(r"\(experiments/(\w+)\.md\)", first)
    )
    for page in (*folder.rglob("*.md"), *folder.rglob("*.html")):
        for target in re.findall(r'(?:\]\(|href=")(?!https:|data:|#)([^)"]+)', page.read_text()):
            assert (page.parent / target).is_file()


@pytest.mark.slow
def test_the_committed_report_is_the_reference_runs_and_needs_no_torch(tmp_path):
    script = "import sys; sys.modules['torch'] = None; from fairlap.cli import main; main()"
    env = {"PATH": "", "MPLCONFIGDIR": str(tmp_path / "mpl")}
    run_script(script, "report", REFERENCE_RUN, "--out", tmp_path, env=env)
    assert pages_in(tmp_path) == pages_in(CHECKOUT / "reports/h100")
    claim = (tmp_path / "details/ngram_claim.md").read_text()
    assert "Published by others" in claim and "| step |" in claim and "| call |" not in claim
    assert not re.search(r"\b0\.\d+×(?! (to|what|the time))", pages_in(tmp_path))
    for svg in (tmp_path / "figures").glob("*.svg"):
        labels = " ".join(ElementTree.parse(svg).getroot().itertext())
        assert "H100" in labels and " timer" in labels and svg.with_suffix(".png").is_file()
        assert not re.search("high_pre|low_input|seq_len", labels)
    assert "cpu_tuned" in (tmp_path / "figures/ngram_seq_len.svg").read_text()
    for page in tmp_path.rglob("*.html"):
        assert not re.search(r'src="(?!data:)', page.read_text())


def test_the_reference_run_is_whole_and_right():
    run = read_run(REFERENCE_RUN)
    assert len(run.cases) == sum(len(one.cases) for one in run.header.experiments)
    untimed = {one.reason for case in run.cases for one in case.measurements if one.status != "ok"}
    assert untimed == {
        "like torch.topk, it has no prepared form",
        "a prepared launch has one shape",
        "its features do not include page_size",
        "it takes float32 in aligned rows, and a k of 512, 1,024 or 2,048",
        "it has no page table, and is timed on SM90 or SM100, on whole rows",
    }
    for folder in (REFERENCE_RUN, CHECKOUT / "reports/h100"):
        assert sum(map(len, files_in(folder).values())) < 5e6


@pytest.mark.slow
def test_the_sample_of_a_pull_request_is_small_right_and_reported(tmp_path):
    stored, reported = (CHECKOUT / kind / "cccl-10834" for kind in ("results", "reports"))
    run = read_run(stored)
    found = {(one.impl, one.status) for case in run.cases for one in case.measurements}
    assert ("cub_upstream", "ok") in found and {status for _, status in found} == {"ok"}
    assert write_report(run, tmp_path)[0].read_text() == (reported / "report.md").read_text()
    assert sum(len(data) for one in (stored, reported) for data in files_in(one).values()) < 1e6
