"""Two faults that shipped kernels have had, for `fairlap check` to find."""

import torch

from fairlap.benchmarks.ngram.oracle import solve
from fairlap.errors import Skipped
from fairlap.family import Implementation
from fairlap.topk import batched_topk

BIN_CAPACITY = 4096


def gpu_budget(inputs):
    """FastDeploy's GPU rule: a budget_left of 1 is granted, and a prefill row is counted once."""
    if inputs["op"] not in ("ngram_match", "ngram_match_split"):
        raise Skipped("it has the plain ops alone")

    def launch():
        arrays = {name: v.numpy() if torch.is_tensor(v) else v for name, v in inputs.items()}
        requested = solve(inputs["op"], arrays, 10**9)
        prefill = arrays["seq_lens_encoder"] > 0
        budget_left = inputs["threshold"] - (prefill | (arrays["seq_lens_decoder"] > 0)).sum()
        for row, length in enumerate(requested.seq_lens_this_time):
            if prefill[row]:
                budget_left -= length - 1
                continue
            granted = max(min(length - 1, budget_left), 0)
            arrays["draft_tokens"][row, 1 : 1 + granted] = requested.draft_tokens[
                row, 1 : 1 + granted
            ]
            arrays["seq_lens_this_time"][row] = min(length, 1 + granted)
            budget_left -= granted

    return launch


def small_bins(inputs):
    """A radix select whose buffer holds only the first 4,096 keys of a bin."""
    keys = inputs["keys"]
    if "transform" in inputs or keys.dtype != torch.float32 or not inputs["largest"]:
        raise Skipped("it takes the largest float32 keys")

    def launch():
        kept = keys.clone()
        for row, bins in zip(kept, keys.view(torch.int32) >> 21, strict=True):
            crowded = bins == bins.mode().values
            dropped = crowded & (crowded.cumsum(0) > BIN_CAPACITY)
            row[dropped] = -torch.inf
        options = {name: inputs[name] for name in ("lengths", "sorted", "tie_break", "padding")}
        batched_topk(kept, inputs["k"], out=(inputs["keys_out"], inputs["values_out"]), **options)

    return launch


IMPLEMENTATIONS = {
    family: [Implementation(name=one.__name__, summary=one.__doc__, prepare=one, device="cpu")]
    for family, one in (("ngram", gpu_budget), ("topk", small_bins))
}
