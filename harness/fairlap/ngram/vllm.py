"""vLLM's n-gram speculator as a peer, loaded from the user's copy without the rest of vLLM."""

import hashlib
import importlib.metadata
import importlib.util
import os
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from fairlap.errors import Skipped
from fairlap.family import Inputs
from fairlap.launch import Launch

VARIABLE = "FAIRLAP_VLLM"
_FILE = "vllm/v1/worker/gpu/spec_decode/ngram/speculator.py"


def _home() -> Path | None:
    """The folder that holds vllm/."""
    if folder := os.environ.get(VARIABLE):
        return Path(folder)
    spec = importlib.util.find_spec("vllm")
    return Path(spec.origin).parents[1] if spec and spec.origin else None


def version() -> str | None:
    home = _home()
    if not home or not (home / _FILE).is_file():
        return None
    wheels = importlib.metadata.distributions(name="vllm", path=[str(home)])
    number = next((wheel.version for wheel in wheels), "of unknown version")
    return f"{number} (speculator {hashlib.sha256((home / _FILE).read_bytes()).hexdigest()[:12]})"


def prepare(inputs: Inputs) -> Launch:
    if (inputs["op"], inputs.get("match")) != ("prompt_lookup", "last"):
        raise Skipped('vLLM has only prompt_lookup with match = "last"', missing="support")
    tokens, lengths = inputs["tokens"], inputs["lengths"]
    batch, width = tokens.shape
    if tokens.dtype != torch.int32 or lengths.max() > width or not inputs["k"]:
        raise Skipped("vLLM takes int32 tokens, lengths within the row and a k", missing="support")
    speculator = _speculator_class(_home())(
        SimpleNamespace(
            speculative_config=SimpleNamespace(
                prompt_lookup_min=inputs["min_n"],
                prompt_lookup_max=inputs["max_n"],
                num_speculative_tokens=inputs["k"],
            ),
            scheduler_config=SimpleNamespace(max_num_seqs=batch),
            model_config=SimpleNamespace(max_model_len=width),
        ),
        inputs.device,
        SimpleNamespace(
            all_token_ids=SimpleNamespace(gpu=tokens), total_len=SimpleNamespace(gpu=lengths)
        ),
    )
    speculator.drafts = inputs["drafts"]  # so that no copy is timed
    rows = torch.arange(batch, device=inputs.device)
    unused = (
        *("attn_metadata", "slot_mappings", "last_hidden_states", "aux_hidden_states"),
        *("num_rejected", "next_prefill_tokens", "temperature", "seeds"),
    )
    arguments = dict.fromkeys(unused) | {
        "input_batch": SimpleNamespace(num_reqs=batch, idx_mapping=rows),
        "num_sampled": torch.ones_like(lengths),
        "last_sampled": tokens[rows, (lengths - 1).clamp(0)].long(),
    }
    return lambda: speculator.propose(**arguments)


@cache
def _speculator_class(home: Path | None) -> Any:
    if not home or not (home / _FILE).is_file():
        raise Skipped(
            f"it needs vLLM 0.33, installed or as a wheel unpacked in ${VARIABLE}", missing="vllm"
        )
    try:
        import triton
    except ImportError:
        raise Skipped("vLLM's kernels need Triton", missing="vllm") from None
    engine = {
        "vllm.config": SimpleNamespace(VllmConfig=object),
        "vllm.triton_utils": SimpleNamespace(HAS_TRITON=True, triton=triton, tl=triton.language),
        "vllm.v1.worker.gpu.input_batch": SimpleNamespace(InputBatch=object),
        "vllm.v1.worker.gpu.spec_decode.speculator": SimpleNamespace(BaseSpeculator=object),
    }
    spec = importlib.util.spec_from_file_location("fairlap_vllm_speculator", home / _FILE)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    displaced = {name: sys.modules[name] for name in engine if name in sys.modules}
    sys.modules.update(engine)  # type: ignore[arg-type]
    try:
        spec.loader.exec_module(module)
        return module.NgramGPUSpeculator
    except (ImportError, AttributeError) as error:
        raise Skipped(f"this vLLM is not laid out as 0.33 is ({error})", missing="vllm") from None
    finally:
        for name in engine:
            del sys.modules[name]
        sys.modules.update(displaced)
