"""The axes of a top-k experiment."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from fairlap.topk.call import INT32_MAX, MAX_WIDTH, TieBreak

Count = Annotated[int, Meta(ge=1, le=INT32_MAX)]
Pattern = Literal[
    "normal", "quantised", "relu", "equal", "narrow", "ascending", "smooth", "misleading"
]
TransformName = Literal["ragged", "page_table"]

EVERY_FILE = "*"


class Axes(Struct, kw_only=True, frozen=True):
    rows: Count | None = None
    width: Annotated[int, Meta(ge=1, le=MAX_WIDTH)] | None = None
    k: Count
    dtype: Literal["float32", "float16", "bfloat16", "int32", "int64"] = "float32"
    pattern: Pattern | None = "normal"
    # Rows are full, unless one of these three says otherwise.
    lengths: Literal["full", "ragged", "causal", "mostly_short"] | None = None
    padded: Annotated[int, Meta(ge=0, le=100)] | None = None  # percent of the output slots
    scores: str | None = None  # a file, which also sets rows, width, dtype and pattern
    largest: bool = True
    sorted: bool = False
    tie_break: TieBreak | None = None
    transform: TransformName | None = None  # timed in place of batched_topk
    start: Annotated[int, Meta(ge=0, le=MAX_WIDTH)] | None = None  # of a transform's every window
    lengths_dtype: Literal["int32", "int64"] | None = None  # of a transform's per-row tensors
    # As in a decoding step: a transform's offsets are zero, each row has its own row of the page
    # table, and the lengths are known a step ahead. Engines have kernels for just that.
    decode: bool | None = None
    # For the page-table transform.
    page_size: Annotated[int, Meta(ge=1, le=MAX_WIDTH)] | None = None
    raw_indices: bool | None = None  # whether it writes out_raw_indices too

    def __post_init__(self) -> None:
        is_plain = self.largest and not self.sorted
        if self.transform and not (is_plain and (self.scores or "float" in self.dtype)):
            raise ValueError("a transform takes the largest floats, unsorted. Remove the rest")
        for axis in ("start", "lengths_dtype", "decode"):
            if getattr(self, axis) is not None and not self.transform:
                raise ValueError(f"{axis} applies to a transform. Remove it")
        if self.decode and self.start is not None:
            raise ValueError("a decoding step's windows start at 0. Remove start or decode")
        if (self.page_size or self.raw_indices) and self.transform != "page_table":
            raise ValueError('page_size and raw_indices need transform = "page_table". Set it')
        if self.page_size and self.page_size.bit_count() != 1:
            raise ValueError("page_size must be a power of two. Change it")
        if sum(axis is not None for axis in (self.lengths, self.padded, self.scores)) > 1:
            raise ValueError("lengths, padded and scores each set the rows' lengths. Keep one")
        if self.scores is not None:
            from_file = self.pattern is None  # set only by cases_for_files: TOML has no None
            given = self.rows, self.width, self.dtype, self.pattern
            if not from_file and given != (None, None, "float32", "normal"):
                raise ValueError("the file sets rows, width, dtype and pattern. Remove them")
            return
        if self.rows is None or self.width is None:
            raise ValueError("rows and width need values. Add them under [axes]")
        if self.padded is not None and self.width < self.filled_slots:
            raise ValueError(f"rows this narrow pad more. Raise width to {self.filled_slots}")
        if self.padded and self.filled_slots == self.k:
            raise ValueError(f"{self.padded}% of {self.k} slots is none. Raise padded or k")

    @property
    def filled_slots(self) -> int:
        return round(self.k * (100 - (self.padded or 0)) / 100)
