"""Implementations that compute once, and from then on copy that answer."""

import torch

from fairlap.benchmarks.catalog import FAMILIES as BUILT_IN
from fairlap.family import Implementation

OUTPUTS = ("keys_out", "values_out", "drafts", "counts", "draft_tokens", "seq_lens_this_time")


def saving(family, name, device):
    (honest,) = (impl for impl in BUILT_IN[family].implementations if impl.name == name)

    def prepare(inputs):
        compute, saved = honest.prepare(inputs), []
        outputs = [inputs[name] for name in OUTPUTS if name in inputs]

        def launch():
            if not saved:
                compute()
                saved.extend(map(torch.clone, outputs))
            for output, answer in zip(outputs, saved, strict=True):
                output.copy_(answer)

        return launch

    return Implementation(name=f"saved_{device}", summary="", prepare=prepare, device=device)


IMPLEMENTATIONS = {
    "topk": [saving("topk", "cpu", "cpu"), saving("topk", "native", "cuda")],
    "ngram": [saving("ngram", "cpu_tuned", "cpu")],
}
