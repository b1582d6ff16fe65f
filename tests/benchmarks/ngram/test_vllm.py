import sys

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from fairlap.benchmarks.catalog import FAMILIES
from fairlap.benchmarks.ngram import vllm
from fairlap.benchmarks.ngram.axes import Axes
from fairlap.benchmarks.ngram.oracle import false_draft, look_up
from fairlap.errors import Skipped
from fairlap.family import Inputs
from fairlap.measure.verify import Originals, Subject
from fairlap.ngram import Corpus

AXES = Axes(
    batch=9, seq_len=99, source="generated", op="prompt_lookup", dtype="int32", match="last"
)
WORKLOAD = FAMILIES["ngram"].generate(AXES, 0, {})


def prepare():
    values = {**WORKLOAD.inputs, **WORKLOAD.outputs, **WORKLOAD.params}
    return vllm.prepare_ngram(Inputs(values, torch.device("cpu"), 0))


def test_an_absent_vllm_is_skipped_with_the_remedy(monkeypatch, tmp_path):
    monkeypatch.setenv("FAIRLAP_VLLM", str(tmp_path))
    with pytest.raises(Skipped, match="FAIRLAP_VLLM") as skipped:
        prepare()
    assert skipped.value.missing == "vllm" and vllm.VLLM.version() is None


def test_another_layout_is_skipped_and_leaves_no_stand_ins(monkeypatch, tmp_path):
    file = tmp_path / "vllm/v1/worker/gpu/spec_decode/ngram/speculator.py"
    file.parent.mkdir(parents=True)
    file.write_text("from vllm.config import VllmConfig\nfrom vllm.config import Other\n")
    monkeypatch.setenv("FAIRLAP_VLLM", str(tmp_path))
    monkeypatch.setitem(sys.modules, "triton", type("Triton", (), {"language": None}))
    with pytest.raises(Skipped, match=r"not laid out as 0\.36 is .*Other"):
        prepare()
    assert "vllm.config" not in sys.modules and "unknown version" in vllm.VLLM.version()


def test_its_drafts_are_held_to_the_oracle_up_to_the_count():
    options = {name: value for name, value in WORKLOAD.params.items() if name != "op"}
    right = look_up(*(tensor.numpy() for tensor in WORKLOAD.inputs.values()), **options)
    drafts, check = torch.tensor(right.drafts), WORKLOAD.peer_checks["vllm"]
    assert (drafts == -1).any() and check({"drafts": drafts.masked_fill(drafts == -1, 5)}) is None
    drafts[right.counts.argmax(), 0] += 1
    assert "1 of 90 slots differ" in check({"drafts": drafts})


def as_vllm(**more):
    return FAMILIES["ngram"].workload(replace(AXES, as_vllm=True, max_ngram_size=6, **more), 0, {})


def test_ours_is_called_as_vllm_must_call_it():
    workload = as_vllm()
    tokens, rows, pad = (workload.inputs[name] for name in ("tokens", "rows", "pad"))
    assert (tokens.dtype, workload.outputs["drafts"].dtype) == (torch.int32, torch.int64)
    assert pad.tolist() == tokens[rows, -1].tolist() and list(workload.outputs) == [
        "drafts",
        "counts",
    ]


def test_the_suffix_drafter_gets_the_documents_that_the_corpus_holds():
    corpus = Corpus(7)
    for document in ([1, 2, 3], [4], [5, 6, 7], [8, 9], [10, 11], [12, 13, 14]):
        corpus.add(document)
    held = [one.tolist() for one in vllm._documents(corpus.storage)]
    assert held == [[8, 9], [10, 11], [12, 13, 14]]


@pytest.mark.parametrize(
    ("draft", "fault"),
    [
        ([3, 4], None),  # in its history
        ([7], None),  # in the corpus
        ([8], "continues no match"),  # after a shorter match than its history has
        ([7, 2], "continues no match"),  # across two documents
        ([3, 9], "continues no match"),
        ([], "has a count of 0"),
    ],
)
def test_a_suffix_draft_must_continue_a_real_match(draft, fault):
    arguments = {"tokens": np.array([[1, 2, 3, 4, 1, 2]]), "lengths": np.array([6]), "k": 2}
    arguments |= {"rows": np.array([0]), "pad": np.array([2]), "min_n": 1, "max_n": 4}
    arguments["corpus"] = [np.array([1, 2, 7]), np.array([2, 8])]
    drafts = np.array([[*draft, 2, 2][:2]])
    found = false_draft(arguments, look_up(**arguments), drafts, np.array([len(draft)]))
    assert found is None if fault is None else fault in found


@pytest.mark.gpu
@pytest.mark.skipif(not vllm.SUFFIX.version(), reason="needs vLLM")
def test_the_real_suffix_drafter_drafts_from_the_corpus():
    impl = next(one for one in FAMILIES["ngram"].implementations if one.name == "vllm_suffix")
    drafts = [
        Subject(impl, Originals(as_vllm(batch=64, corpus=size))).new_instance().outputs.tensors
        for size in (0, 200_000)
    ]
    assert drafts[1]["counts"].count_nonzero() > drafts[0]["counts"].count_nonzero() > 0


@pytest.mark.gpu
@pytest.mark.skipif(not vllm.VLLM.version(), reason="needs vLLM")
def test_the_real_one_passes(cli):
    code, out, _ = cli("check", "vllm", "--case", "prompt_lookup/int32/last/chunk-edges")
    assert code == 0 and "1 passed" in out
