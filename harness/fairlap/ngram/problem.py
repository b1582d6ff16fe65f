"""The arguments of FastDeploy's ops, validated and laid out as in kernels/ngram/problem.h."""

import ctypes
import os
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, get_args

import torch

from fairlap.common.arguments import Tensor, as_int, as_tensor, common_device, refuse_overlap
from fairlap.errors import unknown
from fairlap.ngram.layout import INT32_MAX, Call, Column, Matrix, check_shapes, pattern_sizes

UNLIMITED_THRESHOLD = 2**62  # more than any batch can spend
# The environment variables that hold the default threshold.
MATCH_THRESHOLD = "INFER_WITH_REFERENCE_TOKENUM_THRESHOLD"
HYBRID_THRESHOLD = "SPEC_TOKENUM_THRESHOLD"

# In the order of `enum class Op`.
OpName = Literal["ngram_match", "ngram_match_split", "hybrid_mtp_ngram"]
OP_NAMES: tuple[OpName, ...] = get_args(OpName)
WRITTEN = ("draft_tokens", "seq_lens_this_time")
_MATRICES = ("input_ids", "token_ids_all", "pre_ids", "draft_tokens")
_INT32 = ("draft_token_num", "seq_lens_this_time", "seq_lens_encoder", "seq_lens_decoder")


class Problem(ctypes.Structure):
    _fields_ = (
        ("prompts", Matrix),
        ("prompt_lens", Column),
        ("generated", Matrix),
        ("generated_starts", Column),
        ("step_idx", Column),
        ("draft_token_num", Column),
        ("draft_tokens", Matrix),
        ("seq_lens_this_time", Column),
        ("seq_lens_encoder", Column),
        ("seq_lens_decoder", Column),
        ("max_dec_len", Column),
        ("threshold", ctypes.c_int64),
        ("scratch", ctypes.c_void_p),
        ("batch", ctypes.c_int32),
        ("max_ngram_size", ctypes.c_int32),
        ("min_ngram_size", ctypes.c_int32),
        ("max_draft_tokens", ctypes.c_int32),
        ("op", ctypes.c_int32),
    )


class RoundTrip(ctypes.Structure):
    _fields_ = (
        ("problem", Problem),
        ("op", ctypes.c_void_p),
        ("pinned", ctypes.c_void_p),
        ("to_host_us", ctypes.c_double),
        ("compute_us", ctypes.c_double),
        ("to_device_us", ctypes.c_double),
    )


class Step(NamedTuple):
    """The arguments that all three ops take, not yet validated."""

    step_idx: Tensor
    draft_token_num: Tensor
    draft_tokens: Tensor
    seq_lens_this_time: Tensor
    seq_lens_decoder: Tensor
    max_dec_len: Tensor
    max_ngram_size: int
    max_draft_tokens: int
    threshold: int | None


def match_call(
    token_ids_all: Tensor, prompt_lens: Tensor, seq_lens_encoder: Tensor, step: Step
) -> Call:
    call = _call(
        "ngram_match",
        step,
        token_ids_all=token_ids_all,
        prompt_lens=prompt_lens,
        seq_lens_encoder=seq_lens_encoder,
    )
    problem, tensors = call.problem, call.tensors
    problem.prompts = problem.generated = Matrix.of(tensors["token_ids_all"])
    problem.prompt_lens = problem.generated_starts = Column.of(tensors["prompt_lens"])
    problem.seq_lens_encoder = Column.of(tensors["seq_lens_encoder"])
    return call


def split_call(
    input_ids: Tensor,
    input_ids_len: Tensor,
    token_ids_all: Tensor,
    prompt_lens: Tensor,
    seq_lens_encoder: Tensor,
    step: Step,
) -> Call:
    call = _call(
        "ngram_match_split",
        step,
        input_ids=input_ids,
        input_ids_len=input_ids_len,
        token_ids_all=token_ids_all,
        prompt_lens=prompt_lens,
        seq_lens_encoder=seq_lens_encoder,
    )
    problem, tensors = call.problem, call.tensors
    problem.prompts = Matrix.of(tensors["input_ids"])
    problem.prompt_lens = Column.of(tensors["input_ids_len"])
    problem.generated = Matrix.of(tensors["token_ids_all"])
    problem.generated_starts = Column.of(tensors["prompt_lens"])
    problem.seq_lens_encoder = Column.of(tensors["seq_lens_encoder"])
    return call


def hybrid_call(
    input_ids: Tensor, input_ids_len: Tensor, pre_ids: Tensor, min_ngram_size: int, step: Step
) -> Call:
    call = _call(
        "hybrid_mtp_ngram",
        step,
        min_ngram_size,
        input_ids=input_ids,
        input_ids_len=input_ids_len,
        pre_ids=pre_ids,
    )
    problem, tensors = call.problem, call.tensors
    problem.prompts = Matrix.of(tensors["input_ids"])
    problem.prompt_lens = Column.of(tensors["input_ids_len"])
    problem.generated = Matrix.of(tensors["pre_ids"])
    # The kernel loads the two columns that this op lacks, so they must point at valid memory.
    problem.generated_starts = problem.prompt_lens
    problem.seq_lens_encoder = problem.seq_lens_decoder
    return call


def describe(op: str, arguments: Mapping[str, Any]) -> Call:
    """The call of `op`, for a caller that holds its arguments by name, as a plug-in does."""
    step = Step(*(arguments[name] for name in Step._fields))
    prompt = "input_ids", "input_ids_len"
    tokens = "token_ids_all", "prompt_lens", "seq_lens_encoder"
    match op:
        case "ngram_match":
            return match_call(**{name: arguments[name] for name in tokens}, step=step)
        case "ngram_match_split":
            return split_call(**{name: arguments[name] for name in (*prompt, *tokens)}, step=step)
        case "hybrid_mtp_ngram":
            own = *prompt, "pre_ids", "min_ngram_size"
            return hybrid_call(**{name: arguments[name] for name in own}, step=step)
    raise ValueError(unknown("op", op, OP_NAMES))


def _call(op: OpName, step: Step, min_ngram_size: int = 1, **own_tensors: Tensor) -> Call:
    """Validates every argument, and fills in the fields that the three ops share."""
    given = own_tensors | {
        "step_idx": step.step_idx,
        "draft_token_num": step.draft_token_num,
        "draft_tokens": step.draft_tokens,
        "seq_lens_this_time": step.seq_lens_this_time,
        "seq_lens_decoder": step.seq_lens_decoder,
        "max_dec_len": step.max_dec_len,
    }
    tensors = {
        name: as_tensor(
            name, value, torch.int32 if name in _INT32 else torch.int64, written=name in WRITTEN
        )
        for name, value in given.items()
    }
    device = common_device(tensors)
    batch = check_shapes(tensors, _MATRICES)
    refuse_overlap(tensors, WRITTEN)
    shortest, longest = pattern_sizes(
        min_ngram_size=min_ngram_size, max_ngram_size=step.max_ngram_size
    )
    most_drafts = as_int("max_draft_tokens", step.max_draft_tokens, least=0)
    problem = Problem(
        step_idx=Column.of(tensors["step_idx"]),
        draft_token_num=Column.of(tensors["draft_token_num"]),
        draft_tokens=Matrix.of(tensors["draft_tokens"]),
        seq_lens_this_time=Column.of(tensors["seq_lens_this_time"]),
        seq_lens_decoder=Column.of(tensors["seq_lens_decoder"]),
        max_dec_len=Column.of(tensors["max_dec_len"]),
        threshold=min(_threshold(op, step.threshold), UNLIMITED_THRESHOLD),
        batch=batch,
        max_ngram_size=longest,
        min_ngram_size=shortest,
        max_draft_tokens=min(most_drafts, INT32_MAX),
        op=OP_NAMES.index(op),
    )
    return Call(problem, tensors, device)


def _threshold(op: OpName, given: int | None) -> int:
    if given is not None:
        return as_int("threshold", given, least=0)
    hybrid = op == "hybrid_mtp_ngram"
    variable, default = (HYBRID_THRESHOLD, "1024") if hybrid else (MATCH_THRESHOLD, "128")
    text = os.environ.get(variable, "").strip() or default
    if not text.isdecimal():
        raise ValueError(f"threshold: ${variable} must be a whole number, not {text!r}")
    return int(text)
