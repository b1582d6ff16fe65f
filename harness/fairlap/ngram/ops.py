"""The public ops. kernels/ngram/op.cpp checks a call, and backends.py chooses its kernel."""

from collections.abc import Collection
from functools import partial
from typing import Any, Literal, get_args

import torch

from fairlap.binding.binding import Binding
from fairlap.binding.op import SET_BY_OP, Op, Run, Tensor, op
from fairlap.binding.registration import new_matrix
from fairlap.binding.schema import as_pair, int_or_tensor
from fairlap.ngram.backends import BACKENDS, LOOKUP_BACKENDS, OP_LIBRARY, Variant, binder_among
from fairlap.ngram.corpus import CorpusStorage, storage_of

Occurrence = Literal["first", "last"]
WRITTEN = ("draft_tokens", "seq_lens_this_time")  # by FastDeploy's ops


def _fastdeploy_op(name: str, own_parameters: str) -> Binding[Variant]:
    schema = (
        f"{own_parameters}, Tensor step_idx, Tensor draft_token_num, Tensor(a!) draft_tokens, "
        "Tensor(b!) seq_lens_this_time, Tensor seq_lens_decoder, Tensor max_dec_len, "
        "SymInt max_ngram_size, SymInt max_draft_tokens, SymInt? threshold, bool pad_to_max, "
        "str? impl"
    )
    binder = partial(binder_among, BACKENDS)
    return Binding(
        OP_LIBRARY, name, schema, variant=Variant, binder=binder, choices={"impl": BACKENDS}
    )


_OWN_TOKENS = "Tensor token_ids_all, Tensor prompt_lens, Tensor seq_lens_encoder"
_PROMPTS = "Tensor input_ids, Tensor input_ids_len"


@op(_fastdeploy_op("ngram_match", _OWN_TOKENS))
def ngram_match(
    token_ids_all: Tensor,
    prompt_lens: Tensor,
    step_idx: Tensor,
    draft_token_num: Tensor,
    draft_tokens: Tensor,
    seq_lens_this_time: Tensor,
    seq_lens_encoder: Tensor,
    seq_lens_decoder: Tensor,
    max_dec_len: Tensor,
    max_ngram_size: int,
    max_draft_tokens: int,
    *,
    threshold: int | None = None,
    pad_to_max: bool = False,
    impl: str | None = None,
    _run: Run[None] = SET_BY_OP,
) -> None:
    """FastDeploy's n-gram drafter, for rows that hold the prompt and then the generated tokens.

    Finds each row's newest tokens earlier in the row, and drafts the tokens that followed them.
    All rows share a budget of `threshold` tokens. docs/ngram.md gives the exact rule.

    Args:
        token_ids_all: int64 [batch, width].
        prompt_lens: int64 [batch]. The prompt tokens in each row.
        step_idx: int64 [batch]. The tokens generated so far.
        draft_token_num: int32 [batch]. The drafts that each row asks for.
        draft_tokens: int64 [batch, slots]. Receives the drafts, from column 1.
        seq_lens_this_time: int32 [batch]. Receives 1 + the number of drafts, for a decoding row.
        seq_lens_encoder: int32 [batch]. Positive for a row in prefill.
        seq_lens_decoder: int32 [batch]. Zero for an idle row.
        max_dec_len: int64 [batch]. The most tokens that each row may generate.
        max_ngram_size: The longest pattern.
        max_draft_tokens: Used only by `pad_to_max`.
        threshold: The budget. Default: $INFER_WITH_REFERENCE_TOKENUM_THRESHOLD, or 128.
        pad_to_max: Whether to give every decoding row `max_draft_tokens + 1` tokens, as a CUDA
            graph needs. Its empty slots repeat its last token.
        impl: Default: "gpu_fused" on CUDA, and "cpu_tuned" on the CPU.

    Example:
        >>> tokens = torch.tensor([[5, 6, 7, 8, 5, 6]])
        >>> prompt_lens, steps, max_dec_len = torch.tensor([[4], [2], [99]])
        >>> asked, lengths, encoder, decoder = torch.tensor([[2], [0], [0], [6]]).int()
        >>> drafts = torch.zeros(1, 3, dtype=torch.int64)
        >>> ngram_match(
        ...     tokens, prompt_lens, steps, asked, drafts, lengths, encoder, decoder, max_dec_len,
        ...     max_ngram_size=3, max_draft_tokens=2,
        ... )
        >>> drafts.tolist(), lengths.tolist()
        ([[0, 7, 8]], [3])
    """
    return _run(
        token_ids_all, prompt_lens, seq_lens_encoder,
        step_idx, draft_token_num, draft_tokens, seq_lens_this_time, seq_lens_decoder, max_dec_len,
        max_ngram_size, max_draft_tokens, threshold, pad_to_max, impl,
    )  # fmt: skip


@op(_fastdeploy_op("ngram_match_split", f"{_PROMPTS}, {_OWN_TOKENS}"))
def ngram_match_split(
    input_ids: Tensor,
    input_ids_len: Tensor,
    token_ids_all: Tensor,
    prompt_lens: Tensor,
    step_idx: Tensor,
    draft_token_num: Tensor,
    draft_tokens: Tensor,
    seq_lens_this_time: Tensor,
    seq_lens_encoder: Tensor,
    seq_lens_decoder: Tensor,
    max_dec_len: Tensor,
    max_ngram_size: int,
    max_draft_tokens: int,
    *,
    threshold: int | None = None,
    pad_to_max: bool = False,
    impl: str | None = None,
    _run: Run[None] = SET_BY_OP,
) -> None:
    """`ngram_match` for an engine that keeps the prompts in a tensor of their own.

    The newest token is the generated token at index `step_idx`, one later than in `ngram_match`.

    Args:
        input_ids: int64 [batch, prompt width]. The prompts that are searched.
        input_ids_len: int64 [batch]. Their lengths.
        token_ids_all: int64 [batch, width]. The generated tokens start at column `prompt_lens`.
        prompt_lens, step_idx, max_dec_len: int64 [batch], as in `ngram_match`.
        draft_tokens: int64 [batch, slots]. Receives the drafts, from column 1.
        draft_token_num, seq_lens_this_time, seq_lens_encoder, seq_lens_decoder: int32 [batch], as
            in `ngram_match`. So are the remaining arguments.

    Example:
        >>> prompts, tokens = torch.tensor([[5, 6, 7, 8]]), torch.tensor([[0, 0, 0, 0, 9, 6]])
        >>> prompt_lens, steps, max_dec_len = torch.tensor([[4], [1], [99]])
        >>> asked, lengths, encoder, decoder = torch.tensor([[2], [0], [0], [6]]).int()
        >>> drafts = torch.zeros(1, 3, dtype=torch.int64)
        >>> ngram_match_split(
        ...     prompts, prompt_lens, tokens, prompt_lens, steps, asked, drafts, lengths, encoder,
        ...     decoder, max_dec_len, max_ngram_size=3, max_draft_tokens=2,
        ... )
        >>> drafts.tolist(), lengths.tolist()
        ([[0, 7, 8]], [3])
    """
    return _run(
        input_ids, input_ids_len, token_ids_all, prompt_lens, seq_lens_encoder,
        step_idx, draft_token_num, draft_tokens, seq_lens_this_time, seq_lens_decoder, max_dec_len,
        max_ngram_size, max_draft_tokens, threshold, pad_to_max, impl,
    )  # fmt: skip


@op(_fastdeploy_op("hybrid_mtp_ngram", f"{_PROMPTS}, Tensor pre_ids, SymInt min_ngram_size"))
def hybrid_mtp_ngram(
    input_ids: Tensor,
    input_ids_len: Tensor,
    pre_ids: Tensor,
    step_idx: Tensor,
    draft_token_num: Tensor,
    draft_tokens: Tensor,
    seq_lens_this_time: Tensor,
    seq_lens_decoder: Tensor,
    max_dec_len: Tensor,
    max_ngram_size: int,
    min_ngram_size: int,
    max_draft_tokens: int,
    *,
    threshold: int | None = None,
    pad_to_max: bool = False,
    impl: str | None = None,
    _run: Run[None] = SET_BY_OP,
) -> None:
    """Appends n-gram drafts to those that a multi-token prediction (MTP) head has already made.

    Calling it again appends again. docs/ngram.md gives the exact rule.

    Args:
        input_ids: int64 [batch, prompt width]. The prompts.
        input_ids_len: int64 [batch]. Their lengths.
        pre_ids: int64 [batch, width]. The generated tokens.
        step_idx: int64 [batch]. The column of the newest token in `pre_ids`.
        draft_token_num: int32 [batch]. Ignored, as in FastDeploy.
        draft_tokens: int64 [batch, slots]. Receives the drafts, after the tokens that it holds.
        seq_lens_this_time: int32 [batch]. How many tokens each row of `draft_tokens` holds. It
            grows by the number of new drafts.
        seq_lens_decoder: int32 [batch]. Positive for a row that is decoding.
        max_dec_len: int64 [batch]. The most tokens that each row may generate.
        max_ngram_size, min_ngram_size: The longest and the shortest pattern.
        max_draft_tokens: The most drafts per row, those of the MTP head included.
        threshold: The batch's budget of tokens. Default: $SPEC_TOKENUM_THRESHOLD, or 1024.
        pad_to_max: As in `ngram_match`.
        impl: Default: "gpu_fused" on CUDA, and "cpu_tuned" on the CPU.

    Example:
        >>> prompts, generated = torch.tensor([[5, 6, 7, 8]]), torch.tensor([[9, 6]])
        >>> prompt_lens, steps, max_dec_len = torch.tensor([[4], [1], [99]])
        >>> ignored, lengths, decoder = torch.tensor([[0], [2], [6]]).int()
        >>> drafts = torch.tensor([[9, 6, 0, 0]])
        >>> hybrid_mtp_ngram(
        ...     prompts, prompt_lens, generated, steps, ignored, drafts, lengths, decoder,
        ...     max_dec_len, max_ngram_size=3, min_ngram_size=1, max_draft_tokens=3,
        ... )
        >>> drafts.tolist(), lengths.tolist()
        ([[9, 6, 7, 8]], [4])
    """
    return _run(
        input_ids, input_ids_len, pre_ids, min_ngram_size,
        step_idx, draft_token_num, draft_tokens, seq_lens_this_time, seq_lens_decoder, max_dec_len,
        max_ngram_size, max_draft_tokens, threshold, pad_to_max, impl,
    )  # fmt: skip


def _new_drafts(tokens: Tensor, rows: Tensor | None, k: int, *_: Any) -> tuple[Tensor, Tensor]:
    items = tokens if rows is None else rows
    return new_matrix(items, k, tokens.dtype), items.new_empty(items.shape[:1], dtype=torch.int32)


_LOOKUP = Binding(
    OP_LIBRARY,
    "prompt_lookup",
    # Inductor fails on a parameter that is named `match`.
    "Tensor tokens, Tensor? rows, SymInt k, Tensor lengths, SymInt min_n, SymInt max_n, "
    "str occurrence, SymInt? pad, Tensor? pads, Tensor? max_counts, SymInt[]? stop_tokens, "
    "SymInt? vocab_size, Tensor? corpus, float? match_factor, Tensor(c!)? out_match_lengths, "
    "str? impl, Tensor(a!) drafts, Tensor(b!) counts",
    variant=Variant,
    binder=partial(binder_among, LOOKUP_BACKENDS),
    choices={"occurrence": get_args(Occurrence), "impl": LOOKUP_BACKENDS},
    labels={"occurrence": "match", "pads": "pad", "drafts": "out[0]", "counts": "out[1]"},
)


@op(_LOOKUP, _new_drafts)
def prompt_lookup(
    tokens: Tensor,
    lengths: Tensor,
    *,
    min_n: int,
    max_n: int,
    k: int,
    match: Occurrence = "first",
    pad: int | Tensor = -1,
    rows: Tensor | None = None,
    max_counts: Tensor | None = None,
    stop_tokens: Collection[int] | None = None,
    vocab_size: int | None = None,
    corpus: CorpusStorage | None = None,
    match_factor: float | None = None,
    out: tuple[Tensor, Tensor] | None = None,
    out_match_lengths: Tensor | None = None,
    impl: str | None = None,
    _run: Run[tuple[torch.Tensor, torch.Tensor]] = SET_BY_OP,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Drafts up to `k` tokens per row, by the rule of vLLM and Hugging Face.

    Finds an earlier occurrence of the row's last n tokens, for the largest n that has one, and
    drafts the tokens that followed it. The limits shorten that draft, and never choose another.

    Args:
        tokens: int32 or int64 [batch, width]. One history per row.
        lengths: int32 [batch]. The tokens in each history.
        min_n, max_n: The shortest and the longest pattern.
        k: The most drafts per row.
        match: Whether the "first" occurrence wins (Hugging Face) or the "last" (vLLM).
        pad: What fills the slots past a row's count. An int, or int32 or int64 [batch].
        rows: int32 or int64 [batch]. Item b is row rows[b] of `tokens` and `lengths`, which may
            then have any number of rows. A row out of range drafts nothing.
        max_counts: int32 or int64 [batch]. The most drafts for each item.
        stop_tokens: Up to 16 ids. A draft ends before the first of them.
        vocab_size: A draft ends before the first id outside [0, vocab_size).
        corpus: A `Corpus` to search too. At equal length the item's own history wins.
        match_factor: A match of n tokens drafts at most floor(match_factor * n).
        out: (drafts, counts) to write into. `drafts` may be int32 or int64. Default: new tensors.
        out_match_lengths: int32 [batch]. Receives n, or 0 for no match.
        impl: Default: "gpu_fused" on CUDA, and "cpu_tuned" on the CPU.

    Returns:
        drafts: [batch, k], by default of the dtype of `tokens`.
        counts: int32 [batch]. The drafts in each row.

    Example:
        >>> tokens, lengths = torch.tensor([[1, 8, 9, 1]]), torch.tensor([4], dtype=torch.int32)
        >>> drafts, counts = prompt_lookup(tokens, lengths, min_n=1, max_n=3, k=4)
        >>> drafts.tolist(), counts.tolist()
        ([[8, 9, 1, -1]], [3])
    """
    return _run(
        tokens, rows, k, lengths, min_n, max_n, match, *int_or_tensor("pad", pad), max_counts,
        stop_tokens, vocab_size, None if corpus is None else storage_of(corpus), match_factor,
        out_match_lengths, impl, *as_pair(out, "drafts, counts"),
    )  # fmt: skip


# FastDeploy's ops, by name.
OPS: dict[str, Op[..., None]] = {
    "ngram_match": ngram_match,
    "ngram_match_split": ngram_match_split,
    "hybrid_mtp_ngram": hybrid_mtp_ngram,
}
