import doctest
import inspect
import re
import runpy

import pytest

from fairlap import ngram, topk
from fairlap.benchmarks.catalog import FAMILIES
from fairlap.common.paths import CHECKOUT, KERNELS
from fairlap.measure.provenance import compiled_sha256
from fairlap.results.folder import read_run
from fairlap.run.experiment import load_experiments

PAGES = [*sorted(CHECKOUT.glob("*.md")), *sorted((CHECKOUT / "docs").glob("*.md"))]


def examples(language):
    fence = re.compile(rf"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [
        pytest.param(code, id=page.stem)
        for page in PAGES
        for code in fence.findall(page.read_text())
    ]


@pytest.mark.parametrize("code", examples("python"))
def test_a_python_example_passes_its_own_assertions(code):
    assert "assert " in code
    exec(code, {})


OPS = [op for package in (ngram, topk) for op in vars(package).values() if hasattr(op, "prepare")]
OPS += topk.topk, ngram.Corpus


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.__name__)
def test_an_ops_docstring_has_an_example_that_works(op):
    example = doctest.DocTestParser().get_doctest(
        op.__doc__, dict(vars(inspect.getmodule(op))), "", None, 0
    )
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


@pytest.mark.parametrize("text", examples("toml"))
def test_an_example_experiment_loads(text, tmp_path):
    (tmp_path / "example.toml").write_text(text)
    assert load_experiments([str(tmp_path / "example.toml")], FAMILIES)[0].cases


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        text = "" if target.is_dir() else target.read_text()
        headings = re.findall(r"^#+ (.+)$", text, re.MULTILINE)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings
        ]


@pytest.mark.slow
def test_the_generated_parts_are_the_reference_runs():
    pages = runpy.run_path(CHECKOUT / "docs/generate.py")["generated_pages"]()
    readme = pages[CHECKOUT / "README.md"]
    assert "| vllm_suffix |" in readme and len(readme.splitlines()) <= 100
    for page, text in pages.items():
        assert page.read_text() == text, "run `make report`"


@pytest.mark.parametrize(
    ("run", "source"),
    [("h100", "ngram/gpu_fused.cu"), ("h100-tuned/lead", "baselines/cub_tuned.cu")],
)
def test_the_readmes_runs_measured_these_kernels(run, source):
    measured = read_run(CHECKOUT / "results" / run).header.provenance.kernel_sha256
    assert {"topk/native.cu", source} <= measured.keys()
    now = {name: compiled_sha256(KERNELS / name) for name in measured}
    assert now == measured, f"replace results/{run}, as docs/runs.md says"


def test_only_what_is_compiled_outdates_it(tmp_path):
    def digest(text):
        (tmp_path / "a.cu").write_text(text)
        return compiled_sha256(tmp_path / "a.cu")

    plain = digest('f(\'"\', "a // b");')
    assert plain == digest('// It\'s "new.\nf(\'"\', /* b */\n  "a // b");  // c')
    assert plain not in (digest('f(\'"\', "a // c");'), digest('g(\'"\', "a // b");'))


@pytest.mark.parametrize(
    "workflow", sorted(CHECKOUT.glob(".github/workflows/*")), ids=lambda p: p.stem
)
def test_no_push_to_main_shares_a_concurrency_group(workflow):
    (group,) = re.findall(r"^  group: (.*)", workflow.read_text(), re.MULTILINE)
    assert group.endswith("== 'pull_request' && github.ref || github.run_id }}")
