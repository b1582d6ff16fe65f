import re
from pathlib import Path

import pytest

from fairlap.analysis.tables import speedup_table
from fairlap.common.paths import CHECKOUT
from fairlap.results.folder import read_run
from processes import PLUGINS, fairlap
from stored import pages_in

EXAMPLES = CHECKOUT / "docs/examples"
ROW_MAX = (EXAMPLES / "row_max.py").read_text()
HEAD = "from fairlap.family import Implementation\n"
IMPL = 'Implementation(name="{}", summary="", prepare=print, device="cpu")'
SMALL_ROWS = "--plugin", PLUGINS / "flawed.py", "topk_k", "--set", "width=300", "--set", "k=8"


def test_an_added_implementation_leads_the_report_and_is_gated(cli, fake_timer):
    assert cli("run", *SMALL_ROWS, "--out", "a", "--report")[0] == 0
    report = pages_in("reports/a")
    assert "### topk: small_bins" in report and "--plugin flawed.py --set width=300" in report
    assert "cub_fused" in read_run(Path("a")).header.families[0].baselines
    assert str(PLUGINS) not in Path("a/run.json").read_text()
    cli("run", *SMALL_ROWS[2:], "--out", "b")
    code, out, _ = cli("compare", "a", "b")
    assert code == 1 and "small_bins" in out


def test_an_added_implementation_is_verified(cli, fake_timer):
    arguments = "topk_pattern", "--set", "rows=1", "--only", "small_bins"
    code, out, _ = cli("run", *SMALL_ROWS[:2], *arguments)
    assert code == 1 and re.search("WRONG.*small_bins in .*pattern=narrow", out)


@pytest.mark.slow
def test_a_new_family_runs_with_its_own_experiment(cli, fake_timer):
    plugin = "--plugin", EXAMPLES / "row_max.py"
    assert "row_max_width" in cli("list", *plugin)[1]
    assert cli("run", *plugin, "row_max_width", "--set", "rows=2", "--out", "a", "--report")[0] == 0
    assert [case.axes["width"] for case in read_run(Path("a")).cases] == [100, 4096, 65536]
    assert "torch_cpu: 3 passed" in cli("check", "torch_cpu", *plugin)[1]


def test_a_library_binds_tensors_and_numbers_and_a_family_reads_its_data(cli, fake_timer):
    Path("scale.cpp").write_text(
        "struct A { const long* x; long* y; long size; double factor; };\n"
        'extern "C" const char* scale(A* a, void*) {\n'
        "  for (long i = 0; i < a->size; ++i) a->y[i] = a->x[i] * a->factor;\n"
        "  return nullptr;\n}"
    )
    Path("seed.txt").write_text("5")
    Path("my plugin.py").write_text(
        f"""{HEAD}
import dataclasses, pathlib, fakes
from fairlap.family import DataKind
from fairlap.jit import Library
SCALE = Library(pathlib.Path(__file__).with_name("scale.cpp"))
prepare = lambda i: SCALE.bind("scale", i["x"], i["y"], len(i["x"]), 2.0)
scale = Implementation(name="scale", summary="", prepare=prepare, device="cpu")
FAMILIES = [dataclasses.replace(
    fakes.doubling_experiment(scale).family,
    data_kinds={{"seeds": DataKind(lambda path: int(path.read_text()), lambda axes: True)}},
    generate=lambda axes, _, data: fakes.doubling_workload(axes, data["seeds"]["seed.txt"], data),
    experiments={{"e": {{"axes": {{"size": 9}}}}}},
)]"""
    )
    arguments = "e", "--plugin", "my plugin.py", "--data", "seeds=seed.txt", "--out", "a"
    assert cli("run", *arguments, "--report")[0] == 0
    assert "--plugin 'my plugin.py' --data seeds=seed.txt" in pages_in("reports/a")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "it adds nothing"),
        ("\nimport absent_module", "ModuleNotFoundError.*p.py:2"),
        ("def f(:", "SyntaxError.*line 1"),
        ("raise SystemExit", "SystemExit.*p.py:1"),
        (f"{HEAD}IMPLEMENTATIONS = [{IMPL.format('a')}]", "must be like"),
        ("FAMILIES = [1]", "must be a list of Family"),
        (f"{HEAD}IMPLEMENTATIONS = {{'top': [{IMPL.format('a')}]}}", "Did you mean 'topk'"),
        (f"{HEAD}IMPLEMENTATIONS = {{'topk': [{IMPL.format('CPU')}]}}", "'cpu' is taken"),
        (f"{HEAD}IMPLEMENTATIONS = {{'topk': [{IMPL.format('a,b')}]}}", "needs a name of letters"),
        (HEAD + IMPL.format("a").replace("cpu", "gpu"), "unknown device 'gpu'"),
        (HEAD + IMPL.format("a")[:-1] + ', covers="Compute")', "Did you mean 'compute'"),
        (ROW_MAX.replace('name="row_max"', 'name="topk"'), "'topk' is taken"),
        (ROW_MAX.replace("row_max_width", "topk_k"), "'topk_k' is taken"),
        (
            ROW_MAX.replace("rows: Annotated[int", "rows: Annotated[list[int]").replace(
                "ge=1", "", 1
            ),
            "axis rows must",
        ),
    ],
    ids=lambda value: value[-20:],
)
def test_a_faulty_plug_in_is_named(cli, text, message):
    Path("p.py").write_text(text)
    code, _, err = cli("run", "--plugin", "p.py")
    assert code == 2 and re.search(message, err) and "p.py" in err


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ('dim=1, out=inputs["y"]', 'dim=1, out=inputs["z"]', r"KeyError: 'z' \(p.py:\d+\)"),
        ("return lambda: torch", "lambda: torch", "must return the function to be timed"),
        ("torch.from_numpy(x)}", "x}", "in making the workload, .*x must be a torch tensor"),
        ("check=equal_to", "check=lambda y: False and equal_to", "check must return None"),
    ],
)
def test_a_newcomers_mistake_is_named(cli, fake_timer, right, wrong, message):
    Path("p.py").write_text(ROW_MAX.replace(right, wrong))
    code, out, _ = cli("run", "row_max_width", "--plugin", "p.py", "--set", "width=3")
    assert code == 1 and re.search(message, out)


@pytest.mark.parametrize(
    ("missing", "code", "message"),
    [
        ("GPU", 1, r"missing='GPU'\): did you mean 'gpu'\? \(p.py:\d+\)"),
        ("suport", 1, "did you mean 'support'"),
        ("my_package", 0, "missing='my_package', which counts as an optional package"),
    ],
)
def test_an_unknown_kind_of_skip_is_named(cli, fake_timer, missing, code, message):
    skip = f"raise Skipped('why', missing={missing!r})  # "
    text = ROW_MAX.replace("return lambda: torch", skip)
    Path("p.py").write_text(f"from fairlap.errors import Skipped\n{text}")
    found, out, err = cli("run", "row_max_width", "--plugin", "p.py", "--set", "width=3")
    assert found == code and re.search(message, out + err)


def test_work_done_in_prepare_fails_the_check(cli):
    cheat = 'y = inputs["x"].amax(1); return lambda: inputs["y"].copy_(y)  # '
    Path("p.py").write_text(ROW_MAX.replace("return lambda: torch", cheat))
    code, out, _ = cli("check", "torch_cpu", "--plugin", "p.py")
    assert code == 1 and "held during prepare()" in out


@pytest.mark.parametrize("edited", ["helper.py", "kernel.cpp"])
@pytest.mark.slow
def test_what_a_plug_in_imports_or_binds_is_part_of_its_hash(tmp_path, edited):
    (tmp_path / "kernel.cpp").touch()
    (tmp_path / "helper.py").write_text(
        f"from fairlap.jit import Library\nKERNEL = Library({str(tmp_path / 'kernel.cpp')!r})\n"
    )
    (tmp_path / "p.py").write_text(f"import helper\n{ROW_MAX}")
    run = "run", "row_max_width", "--set", "width=3", "--quick", "--only", "torch_cpu"
    run += "--plugin", tmp_path / "p.py", "--resume", "--out", tmp_path / "run"
    assert fairlap(*run)[0] == 0
    with (tmp_path / edited).open("a") as file:
        file.write("\n")
    code, _, err = fairlap(*run)
    assert code == 2 and "differs from it in the plug-ins" in err


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("example", "experiment", "pair"),
    [
        ("row_max.py", ["row_max_width"], ("cub_block", "torch")),
        (
            "triton_topk.py",
            ["topk_segment_size", "--set", "width=256"],
            ("triton_maxima", "cub_fused"),
        ),
    ],
)
def test_an_example_is_checked_and_measured(cli, example, experiment, pair):
    plugin = "--plugin", EXAMPLES / example
    code, out, _ = cli("check", *plugin, "--cases", 50)
    assert code == 0 and re.search(rf"{pair[0]}: [1-9]\d* passed", out), out
    assert cli("run", *plugin, *experiment, "--quick", "--out", "run")[0] == 0
    speedups = speedup_table(read_run(Path("run")))[["impl", "baseline", "timer"]]
    assert [*pair, "warm"] in speedups.values.tolist()
