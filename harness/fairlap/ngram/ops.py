"""The public ops. Each is a signature: the work is in problem.py, lookup.py and backends.py."""

from collections.abc import Callable

import torch

from fairlap.common.op import Op, Tensor
from fairlap.launch import Launch
from fairlap.ngram.backends import LOOKUP_BACKENDS, bind
from fairlap.ngram.lookup import Occurrence, describe_lookup, outputs_of
from fairlap.ngram.problem import describe


@Op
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
    """Drafts from rows that hold the prompt and then the generated tokens.

    Writes `draft_tokens` from column 1, and `seq_lens_this_time`. `max_draft_tokens` is ignored.
    """
    return bind(describe("ngram_match", locals()), impl)


@Op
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
    """As `ngram_match`, with the prompt in `input_ids` and the newest token at `step_idx`."""
    return bind(describe("ngram_match_split", locals()), impl)


@Op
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
    """Extends the `seq_lens_this_time` tokens that each row of `draft_tokens` already holds.

    A second call extends them again. `draft_token_num` is ignored.
    """
    return bind(describe("hybrid_mtp_ngram", locals()), impl)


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
    out: tuple[Tensor, Tensor] | None = None,
    impl: str | None = None,
) -> Callable[[], tuple[torch.Tensor, torch.Tensor]]:
    """Up to `k` drafts for each row of `tokens`, and how many: the rule of vLLM and Hugging Face.

    The drafts follow the first or last earlier occurrence of the row's last n tokens, for the
    largest n from `min_n` to `max_n` that has one. Slots past a row's count hold `pad`.
    """
    call = describe_lookup(locals())
    launch = bind(call, impl, LOOKUP_BACKENDS)
    launch.result = outputs_of(call)
    return launch


# FastDeploy's.
OPS: dict[str, Op[..., object]] = {
    "ngram_match": ngram_match,
    "ngram_match_split": ngram_match_split,
    "hybrid_mtp_ngram": hybrid_mtp_ngram,
}
