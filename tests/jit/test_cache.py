import ctypes
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from fairlap.common.paths import KERNELS
from fairlap.errors import FairlapError
from fairlap.jit import Library, build_all
from fairlap.jit.cache import build
from fairlap.jit.toolchain import cuda_compiler, host_compiler


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRLAP_CACHE", str(tmp_path / "build cache"))
    (tmp_path / "value.h").write_text("#define VALUE 1\n")
    (tmp_path / "answer.cpp").write_text('#include "value.h"\nextern "C" int f() { return VALUE; }')
    return tmp_path / "answer.cpp"


def answer(library):
    return ctypes.CDLL(str(library)).f()


def test_a_second_build_needs_no_compiler(source):
    built = build(source, host_compiler())
    assert build(source, replace(host_compiler(), command=("false",))) == built


def test_a_process_loads_what_it_built(source):
    build_all([Library(source)])
    source.with_name("value.h").write_text("#define VALUE 2\n")
    assert Library(source).load().f() == 1


def test_a_changed_header_is_rebuilt(source):
    assert answer(build(source, host_compiler())) == 1
    source.with_name("value.h").write_text("#define VALUE 2\n")
    assert answer(build(source, host_compiler())) == 2


@pytest.mark.parametrize(
    "change", [{"flags": ("-shared", "-fPIC")}, {"version": "next"}, {"fingerprint": "other CPU"}]
)
def test_another_toolchain_has_its_own_entry(source, change):
    entries = {
        build(source, one).parent for one in (host_compiler(), replace(host_compiler(), **change))
    }
    assert len(entries) == 2


@pytest.mark.parametrize("suffix", [".cpp", ".cu"])
def test_two_builds_of_one_source_have_their_own_static_variables(source, suffix):
    source = source.with_suffix(suffix)
    source.write_text("""
        inline int first(int value) { static const int kept = value; return kept; }
        extern "C" int f() { return first(VALUE); }
    """)
    compiler = cuda_compiler("sm_90") if suffix == ".cu" else host_compiler()
    assert [answer(build(source, compiler, (f"VALUE={value}",))) for value in (1, 2)] == [1, 2]


def test_a_damaged_entry_is_a_miss(source):
    built = build(source, host_compiler())
    built.write_bytes(built.read_bytes()[:999])
    assert answer(build(source, host_compiler())) == 1


def test_racing_builds_compile_once(source):
    log = source.with_name("calls")
    logging = ("sh", "-c", f'echo >> "{log}"; exec "$0" "$@"', *host_compiler().command)
    with ThreadPoolExecutor(4) as pool:
        built = set(pool.map(build, [source] * 4, [replace(host_compiler(), command=logging)] * 4))
    assert len(built) == len(log.read_text()) == 1


def test_a_failed_build_gives_the_first_error(source):
    source.write_text("int f() { return first; }\nint g() { return second; }")
    with pytest.raises(FairlapError, match=r"answer\.cpp does not build: .*first") as failed:
        build(source, host_compiler())
    assert "second" not in str(failed.value)


def test_an_unwritable_cache_names_the_remedy(source, monkeypatch):
    monkeypatch.setenv("FAIRLAP_CACHE", str(source))
    with pytest.raises(FairlapError, match="Set FAIRLAP_CACHE"):
        build(source, host_compiler())


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90", "sm_100"])
@pytest.mark.slow
def test_the_cuda_sources_compile(architecture):
    # The first is a program, and the others need headers that fairlap does not install.
    apart = {"example.cu", "cub_upstream.cu", "peers"}
    sources = [one for one in KERNELS.rglob("*.cu") if not apart & {one.name, one.parent.name}]
    compiler = cuda_compiler(architecture)
    with ThreadPoolExecutor(4) as pool:
        built = list(pool.map(build, sources, [compiler] * len(sources)))
    assert built and all(b"fairlap_" in library.read_bytes() for library in built)
