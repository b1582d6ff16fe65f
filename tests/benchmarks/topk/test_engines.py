"""The engines' top-k kernels. Those tests that run one need `fairlap peers`."""

from functools import partial

import pytest

from fairlap.benchmarks.catalog import FAMILIES
from fairlap.benchmarks.topk.axes import Axes
from fairlap.benchmarks.topk.engines import engine
from fairlap.errors import Skipped
from fairlap.family import Inputs
from fairlap.jit import build_all
from fairlap.measure.verify import Originals, Subject

TOPK = FAMILIES["topk"]
ENGINES = {impl.name: impl for impl in TOPK.implementations if impl.peer and impl.group}


def fetched(name):
    if not ENGINES[name].version():
        pytest.skip("needs `fairlap peers`")
    return ENGINES[name]


def test_an_absent_flashinfer_is_skipped_with_the_remedy(monkeypatch, tmp_path):
    monkeypatch.setenv("FAIRLAP_FLASHINFER", str(tmp_path))
    axes = Axes(rows=1, width=99, k=4, transform="ragged")
    workload = TOPK.generate(axes, 0, {})
    monkeypatch.setattr(
        engine,
        "call_of",
        lambda inputs: type("Call", (), {"variant": engine.variant_of(axes, True)}),
    )
    with pytest.raises(Skipped, match=r"flashinfer-python 0\.7\.8.*FAIRLAP_FLASHINFER"):
        ENGINES["flashinfer"].prepare(Inputs(workload.inputs, None, 0))
    assert ENGINES["flashinfer"].builds(axes) == []


@pytest.mark.gpu
@pytest.mark.parametrize("transform", ["ragged", "page_table"])
def test_flashinfer_reads_windows_as_we_do(cli, transform):
    code, out, _ = cli("check", fetched("flashinfer").name, "--case", f"{transform}-windows-20001")
    assert code == 0 and "1 passed" in out, out


def wide(rows, transform, decode=True, **more):
    return Axes(rows=rows, width=131072, k=512, transform=transform, decode=decode, **more)


@pytest.mark.gpu
@pytest.mark.sm90
@pytest.mark.parametrize(
    ("name", "axes"),
    [
        *(
            (name, wide(rows, transform, decode))
            for name in ("sglang", "gvr", "deepselect", "vllm_topk")
            for transform in ("ragged", "page_table")[: 1 if name == "vllm_topk" else 2]
            for rows, decode in [(2, True), (40, True), (3, None)][: 3 if name == "sglang" else 2]
        ),
        ("deepselect", wide(3, "ragged", None)),
        *((name, wide(2, "ragged", dtype="bfloat16")) for name in ("deepselect", "vllm_topk")),
        ("sglang_route", Axes(rows=9, width=384, k=8, pattern="quantised")),
    ],
)
def test_every_kernel_that_may_be_chosen_is_right(monkeypatch, name, axes):
    """On new scores too, which SGLang takes under its old plan."""
    assert not build_all(fetched(name).builds(axes))  # one by one, DeepSelect's take minutes
    counts = []
    for choice in range(9):

        def choose(launches, is_warm, choice=choice):
            counts.append(len(launches))
            return launches[choice]

        monkeypatch.setattr(engine, "_fastest", choose)
        originals = Originals(TOPK.workload(axes, 0, {}))
        subject = Subject(fetched(name), originals)
        instance = subject.new_instance()
        subject.verify_on(originals.changed(), [partial(subject.call, instance)])
        assert (instance.outputs.tensors["values_out"] >= 0).all()
        if choice + 1 == counts[0]:
            break
    assert len(counts) == counts[0]
