"""The public ops. problem.py and lookup.py validate a call, and backends.py runs it."""

from collections.abc import Callable, Collection
from typing import ParamSpec

import torch

from fairlap.binding.op import Op
from fairlap.common.arguments import Tensor
from fairlap.launch import Launch, returning
from fairlap.ngram.backends import LOOKUP_BACKENDS, bind
from fairlap.ngram.corpus import CorpusStorage
from fairlap.ngram.lookup import Occurrence, lookup_call, outputs_of
from fairlap.ngram.options import GivenOptions
from fairlap.ngram.problem import (
    HYBRID_THRESHOLD,
    MATCH_THRESHOLD,
    Step,
    hybrid_call,
    match_call,
    split_call,
)

P = ParamSpec("P")


def _reading(variable: str) -> Callable[[Callable[P, Launch]], Op[P, object]]:
    return lambda prepare: Op(prepare, environment=(variable,))


@_reading(MATCH_THRESHOLD)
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
    impl: str | None = None,
) -> Launch:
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
        max_draft_tokens: Ignored, as in FastDeploy.
        threshold: The budget. Default: $INFER_WITH_REFERENCE_TOKENUM_THRESHOLD, or 128.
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
    step = Step(
        step_idx,
        draft_token_num,
        draft_tokens,
        seq_lens_this_time,
        seq_lens_decoder,
        max_dec_len,
        max_ngram_size,
        max_draft_tokens,
        threshold,
    )
    return bind(match_call(token_ids_all, prompt_lens, seq_lens_encoder, step), impl)


@_reading(MATCH_THRESHOLD)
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
    impl: str | None = None,
) -> Launch:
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
    step = Step(
        step_idx,
        draft_token_num,
        draft_tokens,
        seq_lens_this_time,
        seq_lens_decoder,
        max_dec_len,
        max_ngram_size,
        max_draft_tokens,
        threshold,
    )
    call = split_call(input_ids, input_ids_len, token_ids_all, prompt_lens, seq_lens_encoder, step)
    return bind(call, impl)


@_reading(HYBRID_THRESHOLD)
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
    impl: str | None = None,
) -> Launch:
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
    step = Step(
        step_idx,
        draft_token_num,
        draft_tokens,
        seq_lens_this_time,
        seq_lens_decoder,
        max_dec_len,
        max_ngram_size,
        max_draft_tokens,
        threshold,
    )
    return bind(hybrid_call(input_ids, input_ids_len, pre_ids, min_ngram_size, step), impl)


@Op
def prompt_lookup(
    tokens: Tensor,
    lengths: Tensor,
    *,
    min_n: int,
    max_n: int,
    k: int,
    match: Occurrence = "first",
    pad: int = -1,
    rows: Tensor | None = None,
    max_counts: Tensor | None = None,
    stop_tokens: Collection[int] | None = None,
    vocab_size: int | None = None,
    corpus: CorpusStorage | None = None,
    match_factor: float | None = None,
    out: tuple[Tensor, Tensor] | None = None,
    out_match_lengths: Tensor | None = None,
    impl: str | None = None,
) -> Callable[[], tuple[torch.Tensor, torch.Tensor]]:
    """Drafts up to `k` tokens per row, by the rule of vLLM and Hugging Face.

    Finds an earlier occurrence of the row's last n tokens, for the largest n that has one, and
    drafts the tokens that followed it. The limits shorten that draft, and never choose another.

    Args:
        tokens: int32 or int64 [batch, width]. One history per row.
        lengths: int32 [batch]. The tokens in each history.
        min_n, max_n: The shortest and the longest pattern.
        k: The most drafts per row.
        match: Whether the "first" occurrence wins (Hugging Face) or the "last" (vLLM V2).
        pad: What fills the slots past a row's count.
        rows: int32 or int64 [batch]. Item b is row rows[b] of `tokens` and `lengths`, which may
            then have any number of rows. A row out of range drafts nothing.
        max_counts: int32 or int64 [batch]. The most drafts for each item.
        stop_tokens: Up to 16 ids. A draft ends before the first of them.
        vocab_size: A draft ends before the first id outside [0, vocab_size).
        corpus: A `Corpus` to search too. At equal length the item's own history wins.
        match_factor: A match of n tokens drafts at most floor(match_factor * n).
        out: (drafts, counts) to write into. Default: new tensors.
        out_match_lengths: int32 [batch]. Receives n, or 0 for no match.
        impl: Default: "gpu_fused" on CUDA, and "cpu_tuned" on the CPU.

    Returns:
        drafts: [batch, k], of the dtype of `tokens`.
        counts: int32 [batch]. The drafts in each row.

    Example:
        >>> tokens, lengths = torch.tensor([[1, 8, 9, 1]]), torch.tensor([4], dtype=torch.int32)
        >>> drafts, counts = prompt_lookup(tokens, lengths, min_n=1, max_n=3, k=4)
        >>> drafts.tolist(), counts.tolist()
        ([[8, 9, 1, -1]], [3])
    """
    options = GivenOptions(
        rows, max_counts, stop_tokens, vocab_size, corpus, match_factor, out_match_lengths
    )
    call = lookup_call(
        tokens,
        lengths,
        min_n=min_n,
        max_n=max_n,
        k=k,
        match=match,
        pad=pad,
        out=out,
        options=options,
    )
    return returning(outputs_of(call), bind(call, impl, LOOKUP_BACKENDS))


# FastDeploy's ops, by name.
OPS: dict[str, Op[..., object]] = {
    "ngram_match": ngram_match,
    "ngram_match_split": ngram_match_split,
    "hybrid_mtp_ngram": hybrid_mtp_ngram,
}
