"""The C++ interface. The cases themselves are in header/."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from fairlap.common.paths import KERNELS
from fairlap.jit import Library
from fairlap.jit.cache import LOG, build
from fairlap.jit.toolchain import cuda_compiler

FOLDER = Path(__file__).with_name("header")
CASES = {
    source: names
    for source in sorted(FOLDER.glob("*.cu"))
    if (names := re.findall(r"^TEST\((\w+)\)", source.read_text(), re.MULTILINE))
}
ONE_BLOCK, CLUSTERS = "WIDTH=64", "WIDTH=40000"


@pytest.mark.gpu
@pytest.mark.sm90
@pytest.mark.sanitize
@pytest.mark.parametrize("width", [ONE_BLOCK, CLUSTERS])
@pytest.mark.parametrize(
    ("source", "name"),
    [pytest.param(source, name, id=name) for source, names in CASES.items() for name in names],
)
def test_case(source, name, width):
    assert Library(source, (width,)).entry(f"test_{name}")(None, None) is None


@pytest.mark.slow
def test_the_cases_compile():
    with ThreadPoolExecutor() as pool:
        built = pool.map(lambda source: build(source, cuda_compiler("sm_90"), (ONE_BLOCK,)), CASES)
    for library, names in zip(built, CASES.values(), strict=True):
        assert all(f"test_{name}".encode() in library.read_bytes() for name in names)


@pytest.mark.slow
def test_padding_adds_little_to_the_name_of_cubs_kernel():
    """Each character costs the host time in every launch, as padding/agents.cuh explains."""

    def longest_name(source):
        log = build(KERNELS / source, cuda_compiler("sm_90")).with_name(LOG).read_text()
        return max(map(len, re.findall(r"entry function '(\w+)'", log)))

    assert 0 < longest_name("topk/cub_fused.cu") - longest_name("baselines/cub_stock.cu") <= 30


def nvcc(*arguments):
    command = [*cuda_compiler("sm_90").command, "-std=c++20", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.mark.parametrize(
    ("defines", "message"),
    [
        (["-DPADS=0"], "MinPairs and MaxPairs take OutputPadding(key_pad, value_pad)"),
        ([r"-DPADS=0\,0", "-DWITHOUT_VALUES"], "MinKeys and MaxKeys take OutputPadding(key_pad)"),
        ([r"-DPADS=0\,0.5"], "an integer output needs an integer pad"),
    ],
)
@pytest.mark.slow
def test_a_misuse_gives_one_readable_error(defines, message, tmp_path):
    flags = f"-D{ONE_BLOCK}", *defines, "-arch=sm_90", "-ptx", "-o", tmp_path / "unused"
    result = nvcc(FOLDER / "misuse.cu", *flags)
    (error,) = re.findall(r": error.*", result.stdout)
    assert result.returncode and message in error


@pytest.mark.parametrize("version", [300500, 300000])
def test_an_older_cccl_gets_one_error_that_names_the_version(version, tmp_path):
    (tmp_path / "cub").mkdir()
    (tmp_path / "cub/version.cuh").write_text(f"#define CUB_VERSION {version}\n")
    (tmp_path / "user.cu").write_text('#include "topk/device_batched_topk.cuh"\n')
    # The toolkit's own CCCL, if it has one, lacks the top-k header altogether.
    command = [cuda_compiler("sm_90").command[0], "-I", tmp_path, "-I", KERNELS, "-ptx", "user.cu"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    (error,) = re.findall(r": (?:fatal )?error.*", result.stderr)
    assert result.returncode and "needs CCCL 3.6" in error


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    program = tmp_path_factory.mktemp("example") / "example"
    capability = torch.cuda.get_device_capability() if torch.cuda.is_available() else (9, 0)
    architecture = "-arch=sm_{}{}".format(*capability)
    result = nvcc(architecture, KERNELS / "topk/example.cu", "-o", program)
    return program, result


@pytest.mark.slow
def test_the_example_builds_with_one_line_and_no_warning(example):
    _, result = example
    assert (result.returncode, result.stdout) == (0, "")


@pytest.mark.gpu
def test_the_example_prints_padded_rows(example):
    program, _ = example
    assert subprocess.check_output(program, text=True).splitlines() == [
        "9 at 2, 7 at 3, 5 at 0",
        "8 at 1, 2 at 0, -inf at -1",
        "-inf at -1, -inf at -1, -inf at -1",
    ]
