"""The file that `--policy` takes: CUB's tunings for one architecture, by static bounds."""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from fairlap.common.files import read_toml, toml_table
from fairlap.common.paths import POLICY_VARIABLE
from fairlap.errors import FairlapError

Positive = Annotated[int, Meta(ge=1, lt=2**31)]
LoadAlgorithm = Literal["BLOCK_LOAD_DIRECT", "BLOCK_LOAD_WARP_TRANSPOSE", "BLOCK_LOAD_VECTORIZE"]
LOAD_ALGORITHMS = get_args(LoadAlgorithm)


class _Fields(Struct, frozen=True, forbid_unknown_fields=True, tag_field="backend"):
    @property
    def backend(self) -> str:
        return str(self.__struct_config__.tag)


class ClusterPolicy(_Fields, frozen=True, tag="cluster"):
    """The fields of CUB's cluster_topk_policy, in its order and with its defaults."""

    threads_per_block: Positive = 512
    min_blocks_per_sm: Positive = 1
    min_chunks_per_block: Positive = 1
    chunk_bytes: Positive = 16 << 10
    load_align_bytes: Positive = 128
    pipeline_stages: Positive = 8
    single_block_max_seg_size: Positive = 8 << 10
    bits_per_pass: Positive = 11
    histogram_items_per_thread: Positive = 8
    tie_break_items_per_thread: Positive = 8
    copy_items_per_thread: Positive = 8


class BaselinePolicy(_Fields, frozen=True, tag="baseline"):
    """The fields of CUB's worker_policy that its benchmarks tune."""

    threads_per_block: Positive
    items_per_thread: Positive
    load_algorithm: LoadAlgorithm = "BLOCK_LOAD_WARP_TRANSPOSE"


SubPolicy = ClusterPolicy | BaselinePolicy


class Bucket(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True, omit_defaults=True):
    """The calls that share a tuning. Each bound is a power of two, and covers down to its half."""

    key_bytes: Annotated[int, Meta(ge=1, le=8)]
    pairs: bool
    deterministic: bool
    max_segment_size: Positive
    max_k: Positive | None = None  # None if it reaches the bound on the size

    def __post_init__(self) -> None:
        if self.max_segment_size.bit_count() != 1 or (self.max_k or 1).bit_count() != 1:
            raise ValueError("max_segment_size and max_k must be powers of two")

    def __str__(self) -> str:
        kind = f"{8 * self.key_bytes}-bit {'pairs' if self.pairs else 'keys'}"
        k = f", k up to {self.max_k:,}" if self.max_k else ", any k"
        return f"{'deterministic ' * self.deterministic}{kind}, up to {self.max_segment_size:,}{k}"


class Tuning(Struct, frozen=True, forbid_unknown_fields=True):
    bucket: Bucket
    policy: SubPolicy


class Policy(Struct, frozen=True, forbid_unknown_fields=True):
    architecture: Annotated[str, Meta(pattern=r"^sm_\d+$")]
    tunings: Annotated[tuple[Tuning, ...], Meta(min_length=1)]

    def __post_init__(self) -> None:
        if len(self.by_place) < len(self.tunings):
            raise ValueError("two tunings have the same bucket and backend")

    @property
    def by_place(self) -> Mapping[tuple[Bucket, str], SubPolicy]:
        """By bucket and backend. CUB changes backend within the bucket that ends at 8,192."""
        return {(one.bucket, one.policy.backend): one.policy for one in self.tunings}

    def as_toml(self) -> str:
        tables = [toml_table("", {"architecture": self.architecture})]
        for tuning in msgspec.to_builtins(self.tunings):
            tables.append("[[tunings]]\n" + toml_table("[tunings.bucket]", tuning["bucket"]))
            tables.append(toml_table("[tunings.policy]", tuning["policy"]))
        return "\n".join(tables)


def policy_file() -> Path | None:
    """The one that --policy names."""
    return Path(name) if (name := os.environ.get(POLICY_VARIABLE)) else None


@cache
def read_policy(path: Path) -> Policy:
    try:
        return msgspec.convert(read_toml(path), Policy)
    except msgspec.ValidationError as error:
        cause = str(error).replace("$.", "")
        raise FairlapError(f"{path}: {cause}. Give a policy as `fairlap tune` writes it.") from None
