"""vLLM's n-gram speculator as a peer, loaded from the user's copy without the rest of vLLM."""

import importlib.util
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from fairlap.benchmarks.peers import Peer
from fairlap.errors import Skipped
from fairlap.family import Inputs
from fairlap.launch import Launch

VLLM = Peer("vllm", "vllm", "0.33", "v1/worker/gpu/spec_decode/ngram/speculator.py")


def prepare(inputs: Inputs) -> Launch:
    if (inputs["op"], inputs.get("match")) != ("prompt_lookup", "last"):
        raise Skipped('vLLM has only prompt_lookup with match = "last"')
    tokens, lengths = inputs["tokens"], inputs["lengths"]
    batch, width = tokens.shape
    if tokens.dtype != torch.int32 or lengths.max() > width or not inputs["k"]:
        raise Skipped("vLLM takes int32 tokens, lengths within the row and a k")
    speculator = _speculator_class(VLLM.folder() / VLLM.files)(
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
def _speculator_class(file: Path) -> Any:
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
    spec = importlib.util.spec_from_file_location("fairlap_vllm_speculator", file)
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
