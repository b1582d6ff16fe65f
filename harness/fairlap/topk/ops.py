"""The public ops. call.py validates a call, and backends.py runs it."""

from collections.abc import Callable

import torch

from fairlap.binding.op import Op
from fairlap.common.arguments import Tensor
from fairlap.launch import returning
from fairlap.topk.backends import bind
from fairlap.topk.call import TieBreak, describe, page_table_call, ragged_call, with_ties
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
    deterministic: bool = False,
    padding: OutputPadding | None = None,
    out: tuple[Tensor, Tensor] | None = None,
    impl: str | None = None,
) -> Callable[[], tuple[torch.Tensor, torch.Tensor]]:
    """The best `k` keys of each row, with their column indices or values.

    A row with fewer than `k` keys fills its remaining slots with `padding`, in the same launch.
    Without `padding` those slots are not written. docs/topk.md gives the limits.

    Args:
        keys: [rows, width], of float16, bfloat16, float32, float64, or int8 to int64.
        k: An int, or int32 or int64 [rows] for a k per row. The tensor form needs `out`.
        lengths: int32 or int64 [rows]. The keys in each row. Default: full rows.
        values: [rows, width], of any of the keys' dtypes. Default: int32 column indices.
        largest: Whether the largest keys are the best, or the smallest.
        sorted: Whether to write the best key first. Default: any order.
        tie_break: "smaller_index" or "larger_index". Default: any of the tied keys.
        deterministic: Whether every call must put the same items in the same slots, whatever else
            is in the batch. The smaller index then wins a tie, unless `tie_break` says otherwise.
            `torch.use_deterministic_algorithms(True)` turns it on.
        padding: OutputPadding(key, value).
        out: (keys_out, values_out) to write into, each with at least k columns.
        impl: Default: "cpu" on the CPU. On CUDA, "native" if it applies, else "cub_fused", or
            "torch_topk" for a deterministic call. One row of over 2^21 keys gets "cub_device_topk"
            if that applies, else "torch_topk".

    Returns:
        keys_out: [rows, k], of the dtype of `keys`.
        values_out: [rows, k], of the dtype of `values`, or int32.

    Example:
        >>> keys = torch.tensor([[5.0, 1, 9, 7], [2, 8, 0, 0]])
        >>> lengths = torch.tensor([4, 2], dtype=torch.int32)
        >>> padding = OutputPadding(-torch.inf, -1)
        >>> top, indices = batched_topk(keys, 3, lengths=lengths, sorted=True, padding=padding)
        >>> top.tolist(), indices.tolist()
        ([[9.0, 7.0, 5.0], [8.0, 2.0, -inf]], [[2, 3, 0], [1, 0, -1]])
    """
    given = keys, k, lengths, values, largest, sorted, tie_break, padding, out
    call = describe(*given, keys_only=False, deterministic=deterministic)
    keys_out, values_out = call.outputs
    return returning((keys_out, values_out), bind(call, impl))


@Op
def batched_topk_keys(
    keys: Tensor,
    k: int | Tensor,
    *,
    lengths: Tensor | None = None,
    largest: bool = True,
    sorted: bool = False,
    deterministic: bool = False,
    padding: OutputPadding | None = None,
    out: Tensor | None = None,
    impl: str | None = None,
) -> Callable[[], torch.Tensor]:
    """The best `k` keys of each row, without indices.

    Args:
        keys: [rows, width], of float16, bfloat16, float32, float64, or int8 to int64.
        k: An int, or int32 or int64 [rows] for a k per row. The tensor form needs `out`.
        lengths: int32 or int64 [rows]. The keys in each row. Default: full rows.
        padding: OutputPadding(key).
        out: A tensor to write into, with at least k columns.
        largest, sorted, deterministic, impl: As in `batched_topk`.

    Returns:
        [rows, k], of the dtype of `keys`.

    Example:
        >>> batched_topk_keys(torch.tensor([[5, 1, 9, 7]]), 2, largest=False, sorted=True).tolist()
        [[1, 5]]
    """
    given = keys, k, lengths, None, largest, sorted, None, padding, out
    call = describe(*given, keys_only=True, deterministic=deterministic)
    return returning(call.outputs[0], bind(call, impl))


@Op
def top_k_ragged_transform(
    input: Tensor,
    offsets: Tensor,
    lengths: Tensor,
    k: int,
    *,
    row_starts: Tensor | None = None,
    tie_break: TieBreak | None = None,
    deterministic: bool = False,
    out: Tensor | None = None,
    impl: str | None = None,
) -> Callable[[], torch.Tensor]:
    """Sparse attention's top-k over a ragged KV cache: the best indices, plus each row's offset.

    Row i selects from its window, `input[i, row_starts[i] : row_starts[i] + lengths[i]]`, and
    indices count from the window's start.

    Args:
        input: float32, float16 or bfloat16 [rows, width]. The scores; the largest are selected.
        offsets: int32 or int64 [rows]. Added to each selected index, modulo 2^32.
        lengths: int32 or int64 [rows]. The scores in each window.
        k: The output slots per row.
        row_starts: int32 or int64 [rows]. Default: zeros.
        out: int32 [rows, at least k] to write into. Default: a new tensor.
        tie_break, deterministic, impl: As in `batched_topk`.

    Returns:
        int32 [rows, k], in any order. Slots that a short window cannot fill hold -1.

    Example:
        >>> scores = torch.tensor([[1.0, 7, 3, 9]])
        >>> offsets, lengths = torch.tensor([[100], [3]], dtype=torch.int32)
        >>> top_k_ragged_transform(scores, offsets, lengths, 1).tolist()
        [[101]]
    """
    call = ragged_call(input, offsets, lengths, k, row_starts, out)
    return returning(call.outputs[0], bind(with_ties(call, tie_break, deterministic), impl))


@Op
def top_k_page_table_transform(
    input: Tensor,
    src_page_table: Tensor,
    lengths: Tensor,
    k: int,
    row_to_batch: Tensor | None = None,
    *,
    row_starts: Tensor | None = None,
    page_size: int = 1,
    page_table_row_starts: Tensor | None = None,
    tie_break: TieBreak | None = None,
    deterministic: bool = False,
    out: Tensor | None = None,
    out_raw_indices: Tensor | None = None,
    impl: str | None = None,
) -> Callable[[], torch.Tensor]:
    """Sparse attention's top-k over a paged KV cache: where the best scores' tokens are stored.

    Row r selects from its window, as in `top_k_ragged_transform`. For an index i within the window
    it writes `src_page_table[batch, start + i // page_size] * page_size + i % page_size`.

    Args:
        input: float32, float16 or bfloat16 [rows, width]. The scores; the largest are selected.
        src_page_table: int32 [batch, pages].
        lengths: int32 or int64 [rows]. The scores in each window.
        k: The output slots per row.
        row_to_batch: int32 or int64 [rows]. Each row's `batch`. Default: its own number.
        row_starts: int32 or int64 [rows]. Default: zeros.
        page_size: The tokens in a page, a power of two.
        page_table_row_starts: int32 or int64 [rows]. Each row's `start`. Default: `row_starts`,
            which is allowed only with pages of one token.
        out: int32 [rows, at least k] to write into. Default: a new tensor.
        out_raw_indices: int32 [rows, at least k]. Receives each i, in the same slot.
        tie_break, deterministic, impl: As in `batched_topk`.

    Returns:
        int32 [rows, k], in any order. Slots that a short window cannot fill hold -1.

    Example:
        >>> scores, lengths = torch.arange(128.0)[None], torch.tensor([128])
        >>> pages = torch.tensor([[3, 9]], dtype=torch.int32)
        >>> top_k_page_table_transform(scores, pages, lengths, 1, page_size=64).tolist()
        [[639]]
    """
    call = page_table_call(
        *(input, src_page_table, lengths, k, row_to_batch, row_starts, out),
        page_size=page_size,
        page_table_row_starts=page_table_row_starts,
        out_raw_indices=out_raw_indices,
    )
    return returning(call.outputs[0], bind(with_ties(call, tie_break, deterministic), impl))
