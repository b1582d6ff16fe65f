"""A deterministic transform for a k past native's: CUB with a tie-break, and then a sort."""

from dataclasses import replace
from functools import partial

import torch

from fairlap.binding.backend import Backend, Call
from fairlap.launch import Launch
from fairlap.topk.cub import CUB_BACKENDS
from fairlap.topk.variant import Variant

_CUB = CUB_BACKENDS["cub_fused"]


def _in_any_order(variant: Variant) -> Variant:
    return replace(variant, deterministic=False)


def _bind(variant: Variant, call: Call[Variant]) -> Launch:
    select, given = _CUB.binder(_in_any_order(variant))(call), call.arguments
    passed = given.get("out_raw_indices"), given["out"]
    outputs = [output[:, : given["k"]] for output in passed if output is not None]

    def launch() -> None:
        select()
        # In unsigned order, the pads of -1 stay last.
        order = (outputs[0] ^ torch.iinfo(torch.int32).min).argsort()
        for output in outputs:
            output.copy_(output.gather(1, order))

    return launch


ORDERED_TRANSFORM = Backend[Variant](
    ("cuda",),
    lambda variant: partial(_bind, variant),
    why_not=lambda variant: _CUB.why_not(_in_any_order(variant)),
)
