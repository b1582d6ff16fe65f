"""The axes of an n-gram experiment."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from fairlap.ngram.corpus import MAX_CAPACITY
from fairlap.ngram.limits import INT32_MAX, MAX_ROW_TOKENS, UNLIMITED_THRESHOLD
from fairlap.ngram.ops import Occurrence

Count = Annotated[int, Meta(ge=1, le=INT32_MAX)]
Threshold = Annotated[int, Meta(ge=0, le=UNLIMITED_THRESHOLD)]
# High is near the start and low near the end; input is the prompt and pre the generated tokens.
Placement = Literal["high_input", "high_pre", "low_input", "low_pre", "none"]
# Worst cases: rows in which nearly every position matches part of the pattern.
Crowd = Literal["repeated", "period_two", "near_miss", "decoys"]

# The tokens between a planted occurrence, drafts included, and the nearer end of its region.
MARGIN = 4


class Axes(Struct, kw_only=True, frozen=True):
    batch: Count
    seq_len: Count  # prompt tokens per row
    generated: Count = 20
    source: Literal["planted", "generated", "trace"] = "planted"
    hit: Literal[Placement, Crowd] | None = None  # only for planted rows
    threshold: Threshold = 8192
    max_ngram_size: Count = 3
    min_ngram_size: Count = 1  # only for prompt_lookup and hybrid_mtp_ngram
    drafts: Count = 10
    op: Literal["ngram_match", "ngram_match_split", "hybrid_mtp_ngram", "prompt_lookup"] = (
        "ngram_match"
    )
    # Only for prompt_lookup, where they default to int64 and first.
    dtype: Literal["int32", "int64"] | None = None
    match: Occurrence | None = None
    short_len: Count | None = None  # the prompt tokens of every row but the middle one
    # Only for prompt_lookup.
    corpus: Annotated[int, Meta(ge=0, le=MAX_CAPACITY)] | None = None  # tokens; 0 is no corpus
    limits: bool | None = None  # whether to pass every other option
    # Called as vLLM must call it: on a pool of rows, for int64 drafts padded with the newest token.
    as_vllm: bool | None = None

    def __post_init__(self) -> None:
        if self.seq_len + self.generated > MAX_ROW_TOKENS:
            raise ValueError(f"seq_len + generated is over the limit of {MAX_ROW_TOKENS:,} tokens")
        if self.op != "prompt_lookup" and (self.dtype or self.match):
            raise ValueError('dtype and match apply to op = "prompt_lookup". Remove them')
        if self.op != "prompt_lookup" and (self.corpus or self.limits):
            raise ValueError('corpus and limits apply to op = "prompt_lookup". Remove them')
        if self.as_vllm and ((self.dtype, self.match) != ("int32", "last") or self.limits):
            raise ValueError('as_vllm needs dtype = "int32", match = "last", and no limits')
        if self.min_ngram_size > self.max_ngram_size:
            raise ValueError("min_ngram_size is above max_ngram_size. Change either")
        if self.min_ngram_size > 1 and self.op in ("ngram_match", "ngram_match_split"):
            raise ValueError(f"{self.op} always tries patterns down to 1. Remove min_ngram_size")
        if self.short_len and (self.source == "planted" or self.short_len > self.seq_len):
            raise ValueError("short_len needs text, and is at most seq_len. Change either")
        if self.source != "planted":
            if self.hit is not None:
                raise ValueError(f"hit applies to planted rows. Remove it for source {self.source}")
            return
        if self.hit is None:
            raise ValueError('planted rows need a hit. Add one, such as hit = "low_input"')
        if self.hit in get_args(Crowd) and self.max_ngram_size < 3:
            raise ValueError(f"hit {self.hit} needs a longer pattern. Raise max_ngram_size to 3")
        planted = self.max_ngram_size + self.drafts + 2 * MARGIN
        least = {
            "seq_len": planted if self.hit.endswith("input") else 1,
            "generated": self.max_ngram_size + 1 + (planted if self.hit.endswith("pre") else 0),
        }
        for axis, tokens in least.items():
            if getattr(self, axis) < tokens:
                raise ValueError(f"no room for the pattern. Raise {axis} to at least {tokens}")
