"""Every ctypes struct and limit that mirrors C++ agrees with the compiler."""

import ctypes
import importlib
import pkgutil

import pytest
import torch

import fairlap
from fairlap.binding.schema import MAX_LIST_ITEMS
from fairlap.common.paths import KERNELS
from fairlap.jit.cache import build
from fairlap.jit.toolchain import cuda_compiler
from fairlap.measure.timing import device, host
from fairlap.ngram import backends, corpus, limits
from fairlap.topk import native

pytestmark = pytest.mark.slow

SOURCES = [
    *("ngram/lookup_options.h", "baselines/cpu_roundtrip.cu", "topk/problem.h"),
    *("timing/device.cu", "timing/host_clock.cpp"),
]
STRUCTS = {
    "ngram::RoundTrip": backends.RoundTrip,
    "timing::Read": device._Read,
    "timing::Stopwatch": host._Stopwatch,
}
CONSTANTS = {
    **{
        f"offsetof({problem}, scratch)": 0
        for problem in ("ngram::Problem", "ngram::LookupCall<int64_t>", "topk::Problem")
    },
    "sizeof(ngram::LookupCall<int32_t>) - sizeof(ngram::LookupCall<int64_t>)": 0,
    "topk::kMaxNativeK": native.MAX_K,
    "ngram::kMaxStopTokens": MAX_LIST_ITEMS,
    "ngram::Corpus<int32_t>::kHeaderWords": corpus.HEADER_WORDS,
    "ngram::Corpus<int32_t>::kMarginWords": corpus.MARGIN_WORDS,
    "ngram::Corpus<int32_t>::kBreak": corpus.BREAK,
    "(1 << ngram::kPositionBits) - 1": limits.MAX_ROW_TOKENS,
}


def as_python_has_them():
    """By C++ expression."""
    facts = dict(CONSTANTS)
    for name, struct in STRUCTS.items():
        facts[f"sizeof({name})"] = ctypes.sizeof(struct)
        for field, kind in struct._fields_:
            member = f"decltype({name}::{field})"
            facts[f"offsetof({name}, {field})"] = getattr(struct, field).offset
            facts[f"sizeof({member})"] = ctypes.sizeof(kind)
            facts[f"std::is_pointer_v<{member}>"] = kind is ctypes.c_void_p
            facts[f"std::is_floating_point_v<{member}>"] = kind is ctypes.c_double
    return facts


def test_the_compiler_agrees(tmp_path):
    facts = as_python_has_them()
    # A structured binding compiles only if it names every member, even one that hides in padding.
    bindings = [
        f"{{ auto [{', '.join(field for field, _ in struct._fields_)}] = {name}{{}}; }}"
        for name, struct in STRUCTS.items()
    ]
    lines = [
        *(f'#include "{KERNELS / source}"' for source in SOURCES),
        'namespace fairlap { extern "C" void facts(int64_t* found) {',
        *bindings,
        *(f"*found++ = static_cast<int64_t>({expression});" for expression in facts),
        "}}",
    ]
    (tmp_path / "layouts.cu").write_text("\n".join(lines))
    found = torch.empty(len(facts), dtype=torch.int64)
    library = ctypes.CDLL(str(build(tmp_path / "layouts.cu", cuda_compiler("sm_90"))))
    library.facts(ctypes.c_void_p(found.data_ptr()))
    assert dict(zip(facts, found.tolist(), strict=True)) == facts


def test_no_struct_is_left_out():
    for module in pkgutil.walk_packages(fairlap.__path__, "fairlap."):
        if module.name != "fairlap.__main__":
            importlib.import_module(module.name)
    ours = {
        struct
        for struct in ctypes.Structure.__subclasses__()
        if struct.__module__.startswith("fairlap.")
        # The heartbeat never reaches C++, and Library.bind makes a plug-in's Arguments.
        # _Tensor mirrors the CuTe DSL's, which is checked only by GVR's answers being right.
        and struct.__name__ not in ("_Heartbeat", "Arguments", "_Tensor")
    }
    assert ours == set(STRUCTS.values())
