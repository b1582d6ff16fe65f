"""`fairlap sass`, with the real compiler and disassembler."""

import shutil
import subprocess
from pathlib import Path

import pytest

from fairlap.common.git import ask_git
from fairlap.common.paths import CHECKOUT
from fairlap.jit.cccl import cccl
from fairlap.jit.toolchain import cuda_compiler
from fairlap.sass.builds import Recipe
from fairlap.sass.tunings import tuned_for

pytestmark = pytest.mark.slow

PLUGIN = """
from pathlib import Path
from fairlap.family import Implementation
from fairlap.jit import Library

def implementation(name):
    library = Library(Path(__file__).with_name(f"{name}.cu"))
    return Implementation(
        name=name, summary="", prepare=print, device="cuda", libraries=lambda axes: [library]
    )

IMPLEMENTATIONS = {"topk": [implementation("mine"), implementation("other")]}
"""
KERNELS = """
__device__ int table[64];
__global__ void look_up(int* x) { while (*x) *x = table[*x]; }
template <int kSize> __global__ void rotate(float* x) {
  __shared__ float tile[kSize];
  tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = tile[(threadIdx.x + 1) % kSize] * 3;
}
template __global__ void rotate<256>(float*);
"""
OWN = "sass", "topk_k", "--plugin", "mine.py", "--only", "mine,other", "--arch", "sm_90"


def rows(markdown):
    """Every table's rows, as dicts."""
    found, header = [], None
    for line in markdown.replace("\\", "").splitlines():
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        if cells[0] == "GPU":
            header = cells
        elif cells[0].startswith("sm_"):
            found.append(dict(zip(header, cells, strict=True)))
    return found


def git(command):
    words = f"git -c user.name=a -c user.email=a@a.test {command}".split()
    subprocess.run(words, check=True, capture_output=True)


@pytest.fixture
def plugin(cli):
    """A plug-in with two CUDA sources, committed in the current folder."""
    Path("mine.py").write_text(PLUGIN)
    Path("mine.cu").write_text(KERNELS)
    Path("other.cu").write_text("__global__ void clear(int* x) { *x = 0; }")
    for command in ("init", "add .", "commit -m a"):
        git(command)
    return Path("mine.cu")


def test_without_the_property_our_header_gives_stock_cubs_code(cli):
    """One width for each of CUB's backends. The second needs SM90, and SM100 tunes it by bounds."""
    Path("both.toml").write_text("""
        family = "topk"
        axes = { rows = 32, k = 64 }
        cases = [{ width = 256 }, { width = 32768, bounds = ["dynamic", "static"] }]
        """)
    code, out, _ = cli("sass", "both.toml", "--only", "cub_unpadded,cub_no_property")
    selections = {"cub_unpadded": set(), "cub_no_property": set()}
    for row in rows(out):
        selections[row["used by"]].add((row["GPU"], row["kernel"], row["code"]))
    stock, ours = selections.values()
    assert code == 0 and ours == stock
    assert sorted(gpu for gpu, *_ in ours) == [
        *["sm_100"] * 3,
        *["sm_103"] * 3,
        "sm_80",
        *["sm_90"] * 3,
    ]
    assert "On sm_80, 2 cases cannot be run" in out


def test_a_one_line_change_to_cub_is_seen(cli):
    header = shutil.copytree(cccl().include, Path("branch")) / "cub/agent/agent_batched_topk.cuh"
    header.write_text(header.read_text().replace("__syncthreads();", "__threadfence();", 1))
    flags = "--only cub_unpadded --arch sm_90 --set width=256 --cccl branch --out diffs"
    code, out, _ = cli("sass", "topk_k", *flags.split(), "--base-cccl", cccl().include)
    assert code == 0 and "1 kernel: 1 changed" in out
    (diff,) = Path("diffs").glob("sm_90.device_batched_topk_kernel.*.diff")
    assert any(line[0] == "+" and "MEMBAR" in line for line in diff.read_text().splitlines())


def test_a_tuning_that_is_switched_off_is_seen(cli):
    dispatch = shutil.copytree(cccl().include, Path("branch")) / "cub/device/dispatch"
    header = dispatch / "dispatch_batched_topk.cuh"
    text = header.read_text().replace("compute_capability{10, 3}", "compute_capability{99, 9}")
    header.write_text(text)
    Path("tuned.toml").write_text("""
        family = "topk"
        axes = { rows = 32, k = 512, width = 32768, bounds = "static", tie_break = "larger_index" }
        """)
    flags = "--only", "cub_unpadded", "--cccl", "branch", "--base-cccl", cccl().include
    code, out, _ = cli("sass", "tuned.toml", *flags)
    assert code == 0 and "3 kernels: " in out and "1 changed" in out
    assert [row["GPU"] for row in rows(out) if "change" in row] == ["sm_103"]
    assert "also tunes for sm_999, which this nvcc cannot build" in out.replace("\\", "")


@pytest.mark.parametrize(
    ("header", "some", "not_these"),
    [
        ("device/device_batched_topk", {"sm_100", "sm_103"}, {"sm_86", "sm_107"}),
        ("device/device_topk", {"sm_107"}, {"sm_110"}),
        ("device/device_select", {"sm_86"}, {"sm_103"}),
        ("cub", {"sm_86", "sm_107"}, {"sm_75"}),
    ],
)
def test_the_tunings_behind_a_header(tmp_path, header, some, not_these):
    (tmp_path / "a.cu").write_text(f"#include <cub/{header}.cuh>")
    found = tuned_for(Recipe(str(tmp_path / "a.cu"), (), cuda_compiler("sm_90")))
    assert some <= found and not found & not_these


def test_a_kernel_without_cub_gets_only_the_tested_architectures(cli, plugin):
    code, out, _ = cli("sass", "topk_k", "--plugin", "mine.py", "--only", "other")
    assert code == 0 and [row["GPU"] for row in rows(out)] == ["sm_80", "sm_90", "sm_100"]


def test_the_resources_are_the_kernels(cli, plugin):
    code, out, _ = cli(*OWN)
    found = {row["kernel"]: row for row in rows(out)}
    assert code == 0 and found.keys() == {"look_up", "rotate<256>", "clear"}
    assert [found[name]["shared B"] for name in ("rotate<256>", "clear")] == ["1,024", "0"]
    assert int(found["clear"]["instructions"]) < int(found["rotate<256>"]["instructions"]) < 40
    assert 0 < int(found["clear"]["registers"]) < 16


def test_spills_are_counted(cli, plugin):
    plugin.write_text("""
        __global__ void __maxnreg__(24) hold(volatile float* x) {
          float held[64];
          for (int i = 0; i < 64; ++i) held[i] = x[i];
          for (int i = 0; i < 64; ++i) x[i] = held[63 - i];
        }""")
    (row,) = (row for row in rows(cli(*OWN)[1]) if row["kernel"] == "hold")
    assert int(row["registers"]) <= 24 and int(row["spilled B"]) >= 4 * (64 - 24)


def test_names_and_addresses_are_set_aside(cli, plugin):
    more = "__device__ int {0}; __global__ void find_{0}(int** x) {{ *x = &{0}; }}"
    plugin.write_text(more.format("a") + KERNELS.replace("look_up", "renamed") + more.format("z"))
    code, out, _ = cli(*OWN, "--base", "HEAD")
    assert code == 0 and "3 identical" in out and "2 added" in out and "changed" not in out
    assert not Path("reports").exists()


def test_a_changed_kernel_gets_its_differences_and_a_diff(cli, plugin):
    plugin.write_text(KERNELS.replace("* 3", "* 5").replace("<256>", "<512>"))
    code, out, err = cli(*OWN, "--base", "HEAD")
    (row,) = (row for row in rows(out) if "change" in row)
    assert code == 0 and (row["change"], row["shared B"]) == ("+2 -2 lines", "1,024 → 2,048")
    (diff,) = Path("reports").glob("sass-*/*.diff")
    assert (
        str(diff.parent) in err and "--- base rotate<256>\n+++ new rotate<512>" in diff.read_text()
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--arch sm_99", "--arch sm_99: nvcc knows only"),
        ("--arch hopper", "write a name such as sm_90"),
        ("--base-cccl .", "holds no CCCL"),
        ("--only cub_upstream", "The OutputPadding of a CCCL that has its own"),
    ],
)
def test_bad_input_gets_one_line_and_the_rest_is_reported(cli, plugin, flags, cause):
    code, out, err = cli(*OWN, *flags.split())
    assert code == 2 and len(rows(out)) == 3 and "INCOMPLETE" in out
    assert sum(cause in line for line in err.splitlines()) == 1
    assert cause in out.replace("\\", "") and str(Path.cwd()) not in out


def test_a_source_that_does_not_build_gets_one_line_for_all_architectures(cli, plugin):
    plugin.write_text("__global__ void f() { nowhere(); }")
    code, out, err = cli(*OWN, "--arch", "sm_80", "--base", "HEAD")
    assert code == 2 and [row["kernel"] for row in rows(out)] == ["clear", "clear"]
    assert err.count("nowhere") == 1 and "the working tree, on sm_90, sm_80: mine.cu" in err


def test_a_kernel_whose_base_does_not_build_is_not_called_added(cli, plugin):
    plugin.write_text("broken")
    git("commit -qam b")
    plugin.write_text(KERNELS)
    code, out, _ = cli(*OWN, "--base", "HEAD")
    assert code == 2 and "2 not compared" in out and "added" not in out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--cccl .", "holds no CCCL"),
        ("--only nativ", "Did you mean 'native'"),
        ("--only cpu", "cpu has no CUDA library"),
        ("--arch sm_70", "sm_80 or later"),
        ("--base HEAD --base-cccl .", "only one of"),
    ],
)
def test_what_is_refused(cli, flags, message):
    code, out, err = cli("sass", "topk_k", *flags.split())
    assert (code, out) == (2, "") and message in err and len(err.splitlines()) == 1


def test_the_oldest_base_that_works(cli, monkeypatch, tmp_path):
    if not ask_git(CHECKOUT, "rev-parse", "--verify", "7a3dcb0^{commit}"):
        pytest.skip("this copy has no history")
    monkeypatch.chdir(CHECKOUT)
    flags = "--base 7a3dcb0 --only gpu_two_phase --arch sm_90"
    code, out, _ = cli("sass", "ngram_latency", *flags.split(), "--out", tmp_path / "diffs")
    assert code == 0 and "The base is 7a3dcb0" in out and rows(out)
    assert "removed" not in out, "the kernels of the two sides were not matched"
    added = [row["kernel"] for row in rows(out) if row["change"] == "added"]
    assert added == ["apply_budget<true>"]  # for pad_to_max
