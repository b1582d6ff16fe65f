"""vLLM's two GPU drafters as peers, loaded from the user's copy without the rest of vLLM."""

import importlib.util
import logging
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from fairlap.benchmarks.ngram.workloads import AS_VLLM
from fairlap.benchmarks.peers import Peer
from fairlap.errors import Skipped
from fairlap.family import Inputs
from fairlap.launch import Launch
from fairlap.ngram.corpus import HEADER_WORDS, RING_START

VLLM = Peer("vllm", "vllm", "0.36", "v1/worker/gpu/spec_decode/ngram/speculator.py", form="source")
SUFFIX = replace(VLLM, files="v1/worker/gpu/spec_decode/suffix/speculator.py")
FEATURES = "rows", "row_pads", "draft_dtype"


def prepare_ngram(inputs: Inputs) -> Launch:
    settings = {"prompt_lookup_min": inputs.get("min_n"), "prompt_lookup_max": inputs.get("max_n")}
    return _proposal(_speculator(VLLM, "NgramGPUSpeculator", inputs, settings), inputs)


def prepare_suffix(inputs: Inputs) -> Launch:
    """It indexes the corpus here, untimed, as it does in an engine when requests finish."""
    if AS_VLLM not in inputs.known or inputs["min_n"] > 1:
        raise Skipped("it is timed only with as_vllm = true, and n from 1")
    documents = _documents(inputs["corpus"]) if "corpus" in inputs else []
    settings = {
        "suffix_decoding_max_tree_depth": inputs["max_n"],
        "suffix_decoding_corpus_tokens": sum(len(one) + 1 for one in documents),
        "suffix_decoding_max_cached_requests": len(documents),
        "enable_adaptive_verification": False,
    }
    speculator = _speculator(SUFFIX, "SuffixSpeculator", inputs, settings)
    speculator.num_valid = inputs["counts"]
    if documents:
        _ingest(speculator, documents, inputs.device)
    return _proposal(speculator, inputs)


def _speculator(peer: Peer, name: str, inputs: Inputs, settings: dict[str, Any]) -> Any:
    if (inputs["op"], inputs.get("match")) != ("prompt_lookup", "last"):
        raise Skipped('vLLM has only prompt_lookup with match = "last"')
    tokens, lengths, rows = inputs["tokens"], inputs["lengths"], inputs.get("rows")
    batch, width = tokens.shape
    is_outside = lengths.max() > width or (
        rows is not None and ((rows < 0) | (rows >= batch)).any()
    )
    if tokens.dtype != torch.int32 or is_outside or not inputs["k"]:
        raise Skipped("vLLM takes int32 tokens, lengths and rows that are in range, and a k")
    config = SimpleNamespace(
        speculative_config=SimpleNamespace(num_speculative_tokens=inputs["k"], **settings),
        scheduler_config=SimpleNamespace(max_num_seqs=len(inputs["drafts"])),
        model_config=SimpleNamespace(max_model_len=width),
    )
    speculator_class = _load(peer.folder() / peer.files, name)
    speculator = speculator_class(config, inputs.device, _requests(tokens, lengths))
    speculator.drafts = inputs["drafts"]  # so that no copy is timed
    return speculator


def _requests(tokens: torch.Tensor, lengths: torch.Tensor, **more: Any) -> SimpleNamespace:
    on_gpu = {"all_token_ids": tokens, "total_len": lengths}
    return SimpleNamespace(**{name: SimpleNamespace(gpu=v) for name, v in on_gpu.items()}, **more)


def _proposal(speculator: Any, inputs: Inputs) -> Launch:
    tokens, lengths = inputs["tokens"], inputs["lengths"]
    slots = torch.arange(len(tokens), device=inputs.device)
    rows = inputs.get("rows", slots)
    unused = (
        *("attn_metadata", "slot_mappings", "last_hidden_states", "aux_hidden_states"),
        *("num_rejected", "next_prefill_tokens", "temperature", "seeds"),
    )
    arguments = dict.fromkeys(unused) | {
        "input_batch": SimpleNamespace(num_reqs=len(rows), idx_mapping=rows),
        "num_sampled": torch.ones_like(inputs["counts"]),
        "last_sampled": tokens[slots, (lengths - 1).clamp(0)].long(),
    }
    return lambda: speculator.propose(**arguments)


def _documents(storage: torch.Tensor) -> list[torch.Tensor]:
    """Those of a Corpus, oldest first. kernels/ngram/corpus.h has its layout."""
    oldest, length = storage[:HEADER_WORDS].tolist()
    text = storage[RING_START:].roll(-oldest)[:length].cpu()
    pieces = text.tensor_split((text < 0).nonzero().ravel())
    return [piece[piece >= 0] for piece in pieces if (piece >= 0).any()]


def _ingest(speculator: Any, documents: list[torch.Tensor], device: torch.device) -> None:
    """Shows it the documents as finished requests."""
    live = speculator.req_states, speculator.max_model_len
    tokens = pad_sequence(documents, batch_first=True).to(device)
    speculator.req_states, speculator.max_model_len = (
        _requests(
            tokens,
            torch.tensor(list(map(len, documents)), dtype=torch.int32, device=device),
            req_id_to_index={slot: slot for slot in range(len(documents))},
            prompt_len=SimpleNamespace(np=np.zeros(len(documents))),
        ),
        tokens.shape[1],
    )
    speculator.on_requests_finished(range(len(documents)))
    speculator.req_states, speculator.max_model_len = live


@cache
def _load(file: Path, name: str) -> Any:
    try:
        import triton
    except ImportError:
        raise Skipped("vLLM's kernels need Triton", missing="vllm") from None

    def to_device(values: list[int], device: torch.device, dtype: torch.dtype) -> torch.Tensor:
        return torch.tensor(values, dtype=dtype, device=device)

    engine = {
        "vllm.config": SimpleNamespace(VllmConfig=object),
        "vllm.logger": SimpleNamespace(init_logger=logging.getLogger),
        "vllm.triton_utils": SimpleNamespace(HAS_TRITON=True, triton=triton, tl=triton.language),
        "vllm.utils.torch_utils": SimpleNamespace(async_tensor_h2d=to_device),
        "vllm.v1.worker.gpu.input_batch": SimpleNamespace(InputBatch=object),
        "vllm.v1.worker.gpu.spec_decode.speculator": SimpleNamespace(BaseSpeculator=object),
    }
    spec = importlib.util.spec_from_file_location(f"fairlap_vllm_{name}", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    displaced = {part: sys.modules[part] for part in engine if part in sys.modules}
    sys.modules.update(engine)  # type: ignore[arg-type]
    try:
        spec.loader.exec_module(module)
        return getattr(module, name)
    except (ImportError, AttributeError) as error:
        reason = f"this vLLM is not laid out as {VLLM.release} is ({error})"
        raise Skipped(reason, missing="vllm") from None
    finally:
        for part in engine:
            del sys.modules[part]
        sys.modules.update(displaced)
