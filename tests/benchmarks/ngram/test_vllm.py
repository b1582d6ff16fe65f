import sys

import pytest
import torch

from fairlap.benchmarks.catalog import FAMILIES
from fairlap.benchmarks.ngram import vllm
from fairlap.benchmarks.ngram.axes import Axes
from fairlap.benchmarks.ngram.oracle import look_up
from fairlap.errors import Skipped
from fairlap.family import Inputs

AXES = Axes(
    batch=9, seq_len=99, source="generated", op="prompt_lookup", dtype="int32", match="last"
)
WORKLOAD = FAMILIES["ngram"].generate(AXES, 0, {})


def prepare():
    values = {**WORKLOAD.inputs, **WORKLOAD.outputs, **WORKLOAD.params}
    return vllm.prepare(Inputs(values, torch.device("cpu"), 0))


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
    with pytest.raises(Skipped, match=r"not laid out as 0\.33 is .*Other"):
        prepare()
    assert "vllm.config" not in sys.modules and "unknown version" in vllm.VLLM.version()


def test_its_drafts_are_held_to_the_oracle_up_to_the_count():
    options = {name: value for name, value in WORKLOAD.params.items() if name != "op"}
    right = look_up(*(tensor.numpy() for tensor in WORKLOAD.inputs.values()), **options)
    drafts, check = torch.tensor(right.drafts), WORKLOAD.peer_checks["vllm"]
    assert (drafts == -1).any() and check({"drafts": drafts.masked_fill(drafts == -1, 5)}) is None
    drafts[right.counts.argmax(), 0] += 1
    assert "1 of 90 slots differ" in check({"drafts": drafts})


@pytest.mark.gpu
@pytest.mark.skipif(not vllm.VLLM.version(), reason="needs vLLM")
def test_the_real_one_passes(cli):
    code, out, _ = cli("check", "vllm", "--case", "prompt_lookup/int32/last/chunk-edges")
    assert code == 0 and "1 passed" in out
