"""The three public ops. Each is a signature: the work is in problem.py and backends.py."""

from fairlap.launch import Launch
from fairlap.ngram.backends import bind
from fairlap.ngram.problem import describe
from fairlap.op import Op, Tensor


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


OPS: dict[str, Op[..., object]] = {
    "ngram_match": ngram_match,
    "ngram_match_split": ngram_match_split,
    "hybrid_mtp_ngram": hybrid_mtp_ngram,
}
