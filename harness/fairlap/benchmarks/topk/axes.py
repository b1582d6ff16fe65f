"""The axes of a top-k experiment."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from fairlap.topk.limits import INT32_MAX, MAX_LONE_WIDTH, MAX_WIDTH, TieBreak

Count = Annotated[int, Meta(ge=1, le=INT32_MAX)]
Pattern = Literal[
    "normal",
    "quantised",
    "relu",
    "equal",
    "narrow",
    "ascending",
    "smooth",
    "misleading",
    "tie_heavy",
    "pivot_tie",
    "uniform",
]
Dtype = Literal["float32", "float16", "bfloat16", "int32", "int64", "int8", "int16", "float64"]
Lengths = Literal["full", "ragged", "causal", "mostly_short", "at_least_k", "short", "one_long"]
TransformName = Literal["ragged", "page_table"]

EVERY_FILE = "*"
# Entropy per bit, and how many uniform keys are ANDed to get it. At 0 all keys are equal.
ANDED_KEYS = {1.0: 1, 0.811: 2, 0.544: 3, 0.337: 4, 0.201: 5, 0.0: 1}


class Axes(Struct, kw_only=True, frozen=True):
    rows: Count | None = None
    width: Annotated[int, Meta(ge=1, le=MAX_LONE_WIDTH)] | None = None
    k: Count
    dtype: Dtype = "float32"
    pattern: Pattern | None = "normal"
    entropy: float | None = None  # of the uniform pattern
    # Rows are full, unless one of these three says otherwise.
    lengths: Lengths | None = None
    longest: Count | None = None  # of the short rows of "short" and "one_long"
    padded: Annotated[int, Meta(ge=0, le=100)] | None = None  # percent of the output slots
    scores: str | None = None  # a file, which also sets rows, width, dtype and pattern
    largest: bool = True
    sorted: bool = False
    tie_break: TieBreak | None = None
    keys_only: bool | None = None  # batched_topk_keys is timed in place of batched_topk
    bounds: Literal["dynamic", "static"] | None = None  # what CUB knows when it is compiled
    transform: TransformName | None = None  # timed in place of batched_topk
    start: Annotated[int, Meta(ge=0, le=MAX_WIDTH)] | None = None  # of a transform's every window
    lengths_dtype: Literal["int32", "int64"] | None = None  # of a transform's per-row tensors
    # As in a decoding step: a transform's offsets are zero, each row has its own row of the page
    # table, and the lengths are known a step ahead. Engines have kernels for just that.
    decode: bool | None = None
    # How a transform is told its lengths: by where its windows end, or for each request.
    row_ends: bool | None = None
    next_n: Count | None = None
    compress_ratio: Annotated[int, Meta(ge=1, le=512)] | None = None
    # For the page-table transform.
    page_size: Annotated[int, Meta(ge=1, le=MAX_WIDTH)] | None = None
    raw_indices: bool | None = None  # whether it writes out_raw_indices too

    def __post_init__(self) -> None:
        is_plain = self.largest and not self.sorted and not self.keys_only
        is_float = self.dtype in ("float32", "float16", "bfloat16")
        if self.transform and not (is_plain and (self.scores or is_float)):
            raise ValueError(
                "a transform takes the largest floats of 16 or 32 bits, unsorted. Remove the rest"
            )
        if (self.lengths in ("short", "one_long")) != bool(self.longest):
            raise ValueError('longest goes with lengths = "short" or "one_long". Give both')
        if self.keys_only and self.tie_break:
            raise ValueError("keys alone have no ties to break. Remove tie_break or keys_only")
        if self.entropy is not None and self.pattern != "uniform":
            raise ValueError('entropy needs pattern = "uniform". Set it')
        if self.entropy not in (None, *ANDED_KEYS):
            raise ValueError(f"entropy must be one of {', '.join(map(str, ANDED_KEYS))}")
        for axis in ("start", "lengths_dtype", "decode", "row_ends", "next_n", "compress_ratio"):
            if getattr(self, axis) is not None and not self.transform:
                raise ValueError(f"{axis} applies to a transform. Remove it")
        if self.row_ends and (self.next_n or self.compress_ratio):
            raise ValueError("next_n and compress_ratio need lengths. Remove row_ends")
        if (self.rows or 0) % (self.next_n or 1):
            raise ValueError("rows must be a multiple of next_n. Change either")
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
        if self.width > MAX_WIDTH and (self.rows > 1 or self.transform or self.tie_break):
            raise ValueError(
                f"a width over {MAX_WIDTH:,} (2^21) needs rows = 1, and no transform or tie_break"
            )
        if (self.longest or 0) > self.width:
            raise ValueError("longest is over the width. Change either")
        if self.padded is not None and self.width < self.filled_slots:
            raise ValueError(f"rows this narrow pad more. Raise width to {self.filled_slots}")
        if self.padded and self.filled_slots == self.k:
            raise ValueError(f"{self.padded}% of {self.k} slots is none. Raise padded or k")

    @property
    def filled_slots(self) -> int:
        return round(self.k * (100 - (self.padded or 0)) / 100)

    @property
    def has_full_rows(self) -> bool:
        """Whether the axes alone say that no row is shorter than the width, or than k."""
        is_cut = self.lengths not in (None, "full") or self.padded or self.scores
        return not is_cut and self.k <= (self.width or 0)
