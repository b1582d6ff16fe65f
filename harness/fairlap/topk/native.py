"""Python's side of kernels/topk/native.cu."""

from fairlap.binding.backend import Backend, Kernel
from fairlap.common.paths import KERNELS
from fairlap.errors import Unsupported
from fairlap.jit import Library
from fairlap.topk.limits import FLOATS, MAX_WIDTH
from fairlap.topk.variant import Variant

MAX_K = 4096


def why_not_native(variant: Variant) -> str | None:
    if variant.key not in FLOATS:
        return "native takes float32, float16 or bfloat16 keys"
    if variant.width > MAX_WIDTH:
        return f"native takes rows of up to {MAX_WIDTH:,} keys"
    return f"native takes k up to {MAX_K:,}" if variant.k > MAX_K else None


def native_library(variant: Variant) -> Library:
    """One library serves every shape, so a new width never waits for a build."""
    if reason := why_not_native(variant):
        raise Unsupported(reason)
    macros = {
        "KEY_BITS": f"int{8 * variant.key.itemsize}_t",
        "NEGATIVE_NANS": variant.negative_nans,
        "VALUE_BITS": f"int{8 * (variant.value_bytes or 4)}_t",  # keys alone use the indices' build
        "GATHERS": int(not variant.indices),
        "MAY_HAVE_INT64": int(variant.has_int64),
        "MAY_DERIVE_LENGTHS": int(variant.derives_lengths),
        "IS_TRANSFORM": int(variant.transform),
    }
    defines = tuple(f"TOPK_{name}={text}" for name, text in macros.items())
    return Library(KERNELS / "topk/native.cu", defines)


def _kernel(variant: Variant) -> Kernel:
    return Kernel(native_library(variant).entry("fairlap_topk_native", variant.device))


NATIVE = Backend(("cuda",), _kernel, variant_library=native_library, why_not=why_not_native)
