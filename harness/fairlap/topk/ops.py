"""The two public ops. Each is a signature: the work is in call.py and backends.py."""

from collections.abc import Callable

import torch

from fairlap.op import Op, Tensor
from fairlap.topk.backends import bind
from fairlap.topk.call import TieBreak, describe
from fairlap.topk.padding import OutputPadding


@Op
def batched_topk(
    keys: Tensor,
    k: int | Tensor,
    *,
    lengths: Tensor | None = None,
    values: Tensor | None = None,
    largest: bool = True,
    sorted: bool = False,
    tie_break: TieBreak | None = None,
    padding: OutputPadding | None = None,
    out: tuple[Tensor, Tensor] | None = None,
    impl: str | None = None,
) -> Callable[[], tuple[torch.Tensor, torch.Tensor]]:
    """The best `k` of the first `lengths` keys of each row, and their values or column indices.

    A row with fewer than `k` keys leaves the rest of its `k` slots untouched, or fills them with
    `padding`.
    """
    call = describe(
        keys, k, lengths, values, largest, sorted, tie_break, padding, out, keys_only=False
    )
    launch = bind(call, impl)
    keys_out, values_out = call.outputs

    def run() -> tuple[torch.Tensor, torch.Tensor]:
        launch()
        return keys_out, values_out

    return run


@Op
def batched_topk_keys(
    keys: Tensor,
    k: int | Tensor,
    *,
    lengths: Tensor | None = None,
    largest: bool = True,
    sorted: bool = False,
    padding: OutputPadding | None = None,
    out: Tensor | None = None,
    impl: str | None = None,
) -> Callable[[], torch.Tensor]:
    """As `batched_topk`, for the keys alone."""
    call = describe(keys, k, lengths, None, largest, sorted, None, padding, out, keys_only=True)
    launch = bind(call, impl)

    def run() -> torch.Tensor:
        launch()
        return call.outputs[0]

    return run
