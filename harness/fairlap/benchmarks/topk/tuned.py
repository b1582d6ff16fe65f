"""Stock CUB under the policy of `--policy`."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from msgspec.structs import asdict

from fairlap.benchmarks.topk.policy import Bucket, SubPolicy, policy_file, read_policy
from fairlap.binding.backend import Backend, Kernel
from fairlap.common.paths import KERNELS
from fairlap.jit import Library
from fairlap.results.records import STOCK_CUB, TUNED_CUB
from fairlap.topk.cub import CUB_BACKENDS
from fairlap.topk.variant import Variant

STOCK = CUB_BACKENDS[STOCK_CUB]


def place_of(variant: Variant) -> tuple[Bucket, str]:
    """A call's bucket, and the backend that CUB chooses for it."""
    width, k = variant.static_limits()
    bucket = Bucket(
        key_bytes=variant.key.itemsize,
        pairs=bool(variant.value_bytes),
        deterministic=bool(variant.tie_break),
        max_segment_size=1 << (width - 1).bit_length(),
        max_k=1 << (k - 1).bit_length() if k < width else None,
    )
    return bucket, "cluster" if variant.uses_clusters(variant.target_capability()) else "baseline"


def under(policies: Sequence[SubPolicy], stock: Library) -> Library:
    """One library, with an entry point for each policy."""
    listed = ""
    for number, policy in enumerate(policies):
        assignments = "".join(f" p.{name}={value};" for name, value in asdict(policy).items())
        # nvcc would split the macro at a bare comma.
        listed += rf"POLICY({number}\,{policy.backend}\,{assignments})"
    defines = *stock.defines, f"TUNE_POLICIES={listed}"
    return replace(stock, source=KERNELS / "baselines/cub_tuned.cu", defines=defines)


def kernel_in(library: Library, number: int, device: torch.device | None = None) -> Kernel:
    """Of the policy that has this place among those of the library."""
    return Kernel(library.entry(f"fairlap_topk_{TUNED_CUB}_{number}", device), uses_scratch=True)


def _tuning_for(variant: Variant) -> SubPolicy | None:
    return read_policy(path).by_place.get(place_of(variant)) if (path := policy_file()) else None


def _why_not(variant: Variant) -> str | None:
    if not (path := policy_file()):
        return "it needs --policy"
    major, minor = variant.target_capability()
    if (tuned_for := read_policy(path).architecture) != f"sm_{major}{minor}":
        return f"the policy is for {tuned_for}"
    if reason := STOCK.why_not(variant):
        return reason
    # Or stock CUB would be timed under the name of a tuned one.
    return None if _tuning_for(variant) else f"the policy has no tuning for {place_of(variant)[0]}"


def _library(variant: Variant) -> Library:
    (stock,), tuning = STOCK.libraries_for(variant), _tuning_for(variant)
    assert tuning
    return under([tuning], stock)


def _kernel(variant: Variant) -> Kernel:
    return kernel_in(_library(variant), 0, variant.device)


TUNED = Backend(("cuda",), _kernel, variant_library=_library, why_not=_why_not)
