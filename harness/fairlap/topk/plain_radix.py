"""Python's side of kernels/topk/plain_radix.cu."""

from fairlap.binding.backend import Backend, Kernel
from fairlap.common.paths import KERNELS
from fairlap.jit import Library
from fairlap.topk.limits import FLOATS, MAX_WIDTH
from fairlap.topk.variant import Variant

_LIBRARY = Library(KERNELS / "topk/plain_radix.cu")


def _why_not(variant: Variant) -> str | None:
    if variant.key not in FLOATS or variant.width > MAX_WIDTH:
        return f"plain_radix takes rows of up to {MAX_WIDTH:,} float32, float16 or bfloat16 keys"
    if variant.transform or variant.sorted or variant.tie_break or variant.deterministic:
        return "plain_radix has no transforms, sorted output, tie-break or determinism"
    if variant.value_bytes and not variant.indices:
        return "plain_radix takes no values"
    return None


def _kernel(variant: Variant) -> Kernel:
    return Kernel(_LIBRARY.entry("fairlap_topk_plain_radix", variant.device))


PLAIN_RADIX = Backend(("cuda",), _kernel, (_LIBRARY,), why_not=_why_not)
