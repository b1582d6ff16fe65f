"""The public ops. Each is a signature: the work is in call.py and backends.py."""

from collections.abc import Callable
from typing import TypeVar

import torch

from fairlap.common.op import Op, Tensor
from fairlap.launch import NativeLaunch
from fairlap.topk.backends import bind
from fairlap.topk.call import Call, TieBreak, describe, describe_transform
from fairlap.topk.padding import OutputPadding

T = TypeVar("T")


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
    keys_out, values_out = call.outputs
    return _returning((keys_out, values_out), call, impl)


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
    return _returning(call.outputs[0], call, impl)


@Op
def top_k_ragged_transform(
    input: Tensor,
    offsets: Tensor,
    lengths: Tensor,
    k: int,
    *,
    row_starts: Tensor | None = None,
    out: Tensor | None = None,
    impl: str | None = None,
) -> Callable[[], torch.Tensor]:
    """For the largest `k` scores in each row's window: the index within it, plus `offsets`.

    Row i's window is `lengths[i]` long, from `row_starts[i]`. Slots that it cannot fill hold -1.
    """
    call = describe_transform(locals())
    return _returning(call.outputs[0], call, impl)


@Op
def top_k_page_table_transform(
    input: Tensor,
    src_page_table: Tensor,
    lengths: Tensor,
    k: int,
    row_to_batch: Tensor | None = None,
    *,
    row_starts: Tensor | None = None,
    out: Tensor | None = None,
    impl: str | None = None,
) -> Callable[[], torch.Tensor]:
    """As `top_k_ragged_transform`, but `src_page_table[row_to_batch[i], row_starts[i] + index]`."""
    call = describe_transform(locals())
    return _returning(call.outputs[0], call, impl)


def _returning(result: T, call: Call, impl: str | None) -> Callable[[], T]:
    launch = bind(call, impl)
    if isinstance(launch, NativeLaunch):
        launch.result = result
        return launch

    def run() -> T:
        launch()
        return result

    return run
