"""Stock CUB under the policy of `--policy`."""

from dataclasses import replace

from fairlap.benchmarks.topk.policy import Bucket, SubPolicy, policy_file, read_policy
from fairlap.binding.backend import Backend, Kernel
from fairlap.common.paths import KERNELS
from fairlap.jit import Library
from fairlap.results.records import STOCK_CUB
from fairlap.topk.cub import CUB_BACKENDS
from fairlap.topk.variant import Variant

ENTRY = f"fairlap_topk_{STOCK_CUB}"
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


def under(policy: SubPolicy, stock: Library) -> Library:
    defines = *stock.defines, *policy.defines()
    return replace(stock, source=KERNELS / "baselines/cub_tuned.cu", defines=defines)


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
    return under(tuning, stock)


def _kernel(variant: Variant) -> Kernel:
    return Kernel(_library(variant).entry(ENTRY, variant.device), uses_scratch=True)


TUNED = Backend(("cuda",), _kernel, variant_library=_library, why_not=_why_not)
