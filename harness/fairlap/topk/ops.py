"""The public ops. kernels/topk/op.cpp checks a call, and backends.py chooses its kernel."""

from typing import Any, get_args

import torch

from fairlap.binding.binding import Binding
from fairlap.binding.op import SET_BY_OP, Run, Tensor, op
from fairlap.binding.registration import new_matrix
from fairlap.binding.schema import as_pair, int_or_tensor
from fairlap.topk.backends import BACKENDS, OP_LIBRARY, binder_for
from fairlap.topk.gradient import register_gradient
from fairlap.topk.limits import TieBreak
from fairlap.topk.padding import OutputPadding, pads_of
from fairlap.topk.variant import Variant


def binding(name: str, schema: str, *, has_gradient: bool = False) -> Binding[Variant]:
    return Binding(
        OP_LIBRARY,
        name,
        schema,
        variant=Variant.reported,
        binder=binder_for,
        choices={"tie_break": get_args(TieBreak), "impl": BACKENDS},
        labels={"row_k": "k", "key_pad": "padding.key", "value_pad": "padding.value"}
        | {"keys_out": "out[0]", "values_out": "out[1]"},
        has_gradient=has_gradient,
    )


def _new_keys(keys: Tensor, k: int | None, *_: Any) -> tuple[Tensor]:
    return (new_matrix(keys, 0 if k is None else k, keys.dtype),)


def _new_pairs(
    keys: Tensor, k: int | None, row_k: Any, lengths: Any, values: Tensor | None, *_: Any
) -> tuple[Tensor, Tensor]:
    (top,) = _new_keys(keys, k)
    return top, torch.empty_like(top, dtype=torch.int32 if values is None else values.dtype)


def _new_indices(input: Tensor, k: int, *_: Any) -> tuple[Tensor]:
    return (new_matrix(input, k, torch.int32),)


_SELECTION = (
    "Tensor keys, SymInt? k, Tensor? row_k, Tensor? lengths, Tensor? values, bool largest, "
    "bool sorted, str? tie_break, bool deterministic, Scalar? key_pad, Scalar? value_pad, "
    "bool is_new, str? impl"
)
_PAIRS = binding(
    "batched_topk", f"{_SELECTION}, Tensor(a!) keys_out, Tensor(b!) values_out", has_gradient=True
)
_KEYS = binding("batched_topk_keys", f"{_SELECTION}, Tensor(a!) out", has_gradient=True)
_pairs_with_gradient = register_gradient(_PAIRS, _new_pairs)


def _keys_with_gradient(*args: Any) -> Any:
    *first, key_pad, value_pad, is_new, impl = args
    if value_pad is not None:
        raise ValueError("padding must be OutputPadding(key) for batched_topk_keys")
    return _pairs_with_gradient(*first, key_pad, None if key_pad is None else -1, is_new, impl)[0]


@op(_PAIRS, _new_pairs, _pairs_with_gradient)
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
    _run: Run[tuple[torch.Tensor, torch.Tensor]] = SET_BY_OP,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The best `k` keys of each row, with their column indices or values.

    A row with fewer than `k` keys fills its remaining slots with `padding`, in the same launch.
    Without `padding`, they hold the worst key and -1, or are left as they were in `out`.
    docs/topk.md gives the limits.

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
        impl: Default: "cpu" on the CPU. On CUDA, the first that can serve the call, of "native",
            "cub_fused", "cub_device_topk" (for one row of over 2^21 keys) and "torch_topk".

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
    return _run(
        keys, *int_or_tensor("k", k), lengths, values, largest, sorted, tie_break, deterministic,
        *pads_of(padding), out is None, impl, *as_pair(out, "keys_out, values_out"),
    )  # fmt: skip


@op(_KEYS, _new_keys, _keys_with_gradient)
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
    _run: Run[torch.Tensor] = SET_BY_OP,
) -> torch.Tensor:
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
    return _run(
        keys, *int_or_tensor("k", k), lengths, None, largest, sorted, None, deterministic,
        *pads_of(padding), out is None, impl, *() if out is None else (out,),
    )  # fmt: skip


_WINDOWS = (
    "Tensor input, SymInt k, Tensor? lengths, Tensor? row_starts, Tensor? row_ends, SymInt next_n, "
    "SymInt compress_ratio, str? tie_break, bool deterministic"
)
_RAGGED = binding(
    "top_k_ragged_transform", f"{_WINDOWS}, Tensor? offsets, str? impl, Tensor(a!) out"
)
_PAGED = binding(
    "top_k_page_table_transform",
    f"{_WINDOWS}, Tensor src_page_table, Tensor? row_to_batch, SymInt page_size, "
    "Tensor? page_table_row_starts, Tensor(b!)? out_raw_indices, str? impl, Tensor(a!) out",
)


@op(_RAGGED, _new_indices)
def top_k_ragged_transform(
    input: Tensor,
    offsets: Tensor | None,
    lengths: Tensor | None,
    k: int,
    *,
    row_starts: Tensor | None = None,
    row_ends: Tensor | None = None,
    next_n: int = 1,
    compress_ratio: int = 1,
    tie_break: TieBreak | None = None,
    deterministic: bool = False,
    out: Tensor | None = None,
    impl: str | None = None,
    _run: Run[torch.Tensor] = SET_BY_OP,
) -> torch.Tensor:
    """Sparse attention's top-k over a ragged KV cache: the best indices, plus each row's offset.

    Row i selects from its window, `input[i, row_starts[i] : row_starts[i] + lengths[i]]`, and
    indices count from the window's start.

    Args:
        input: float32, float16 or bfloat16 [rows, width]. The scores; the largest are selected.
        offsets: int32 or int64 [rows]. Added to each selected index, modulo 2^32. None adds 0.
        lengths: int32 or int64 [rows]. The scores in each window. None is the rest of the row.
        k: The output slots per row.
        row_starts: int32 or int64 [rows]. Default: zeros.
        row_ends: int32 or int64 [rows]. The column after each window, in place of `lengths`.
        next_n: The rows of each request, in speculative decoding. `lengths` then has one entry
            for each request. Its last row sees that many tokens, and each row before it one fewer.
        compress_ratio: The tokens that one score stands for. A row's tokens are divided by it,
            rounding down.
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
    return _run(
        input, k, lengths, row_starts, row_ends, next_n, compress_ratio, tie_break, deterministic,
        offsets, impl, *() if out is None else (out,),
    )  # fmt: skip


@op(_PAGED, _new_indices)
def top_k_page_table_transform(
    input: Tensor,
    src_page_table: Tensor,
    lengths: Tensor | None,
    k: int,
    row_to_batch: Tensor | None = None,
    *,
    row_starts: Tensor | None = None,
    row_ends: Tensor | None = None,
    next_n: int = 1,
    compress_ratio: int = 1,
    page_size: int = 1,
    page_table_row_starts: Tensor | None = None,
    tie_break: TieBreak | None = None,
    deterministic: bool = False,
    out: Tensor | None = None,
    out_raw_indices: Tensor | None = None,
    impl: str | None = None,
    _run: Run[torch.Tensor] = SET_BY_OP,
) -> torch.Tensor:
    """Sparse attention's top-k over a paged KV cache: where the best scores' tokens are stored.

    Row r selects from its window, as in `top_k_ragged_transform`. For an index i within the window
    it writes `src_page_table[batch, start + i // page_size] * page_size + i % page_size`.

    Args:
        input: float32, float16 or bfloat16 [rows, width]. The scores; the largest are selected.
        src_page_table: int32 [batch, pages].
        lengths, row_starts, row_ends, next_n, compress_ratio: As in `top_k_ragged_transform`.
        k: The output slots per row.
        row_to_batch: int32 or int64 [rows]. Each row's `batch`. Default: `r // next_n`.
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
    return _run(
        input, k, lengths, row_starts, row_ends, next_n, compress_ratio, tie_break, deterministic,
        src_page_table, row_to_batch, page_size, page_table_row_starts, out_raw_indices,
        impl, *() if out is None else (out,),
    )  # fmt: skip
