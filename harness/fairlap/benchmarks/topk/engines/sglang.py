"""SGLang's top-k for sparse attention, and the selection in its router of experts."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import torch
from cuda.bindings import driver

from fairlap.benchmarks.peers import Peer
from fairlap.benchmarks.topk.engines.engine import Shape, caller, engine_kernel, require_transform
from fairlap.benchmarks.topk.transforms import DECODE
from fairlap.benchmarks.topk.workloads import FULL_ROWS
from fairlap.binding.backend import Call, Kernel
from fairlap.errors import Skipped
from fairlap.family import Inputs
from fairlap.jit import Library
from fairlap.launch import NativeLaunch
from fairlap.measure.timing.device import why_no_gpu
from fairlap.topk import top_k_page_table_transform
from fairlap.topk.limits import MAX_PAGE_SIZE
from fairlap.topk.variant import Variant

SGLANG = Peer("sglang", "sglang", "1.0.1", "kernels/jit/**/*.*h")
TVM_FFI = Peer("tvm_ffi", "apache-tvm-ffi", "0.1.11", "include/**/*.h")  # for its headers

_MAX_K = 2048
_VECTOR_KEYS, _SMALL_VECTOR_KEYS, _MAX_SMALL_WIDTH = 4, 8, 16384
_UNCLUSTERED_WIDTH = 32768
_THREADS = 1024
_WARP, _MAX_EXPERTS = 32, 512
_EMPTY_KERNEL = b".version 7.8\n.target sm_90\n.address_size 64\n.entry empty() { ret; }\0"


def _caller(source: str, variant: Variant, defines: Iterable[str]) -> Library:
    major, minor = variant.target_capability()
    kernels = SGLANG.folder() / "kernels/jit"
    includes = kernels / "include", kernels / "csrc", TVM_FFI.folder() / "include"
    defines = f"SGL_CUDA_ARCH={100 * major + 10 * minor}", *defines
    return caller(source, SGLANG, includes, defines, ["-std=c++20"])


def _library(variant: Variant) -> Library:
    require_transform(variant)
    if variant.key == torch.float16 or variant.k > _MAX_K or variant.width % _VECTOR_KEYS:
        raise Skipped(
            "it takes float32 or bfloat16, k up to 2,048, and widths that are multiples of 4"
        )
    if variant.has_starts:
        raise Skipped("it writes to the scores before a window")
    defines = ["SGL_TOPK_MODE=1"]  # exact, which is its default
    defines += ["SGL_TOPK_SCORE_BF16"] * (variant.key == torch.bfloat16)
    if variant.target_capability() >= (9, 0):
        for size, per_sm in ((8, 2), (16, 1)):
            defines.append(
                f"SGL_TOPK_V2_MAX_C{size}_OCC{per_sm}={_resident_clusters(size, per_sm)}"
            )
    return _caller("sglang.cu", variant, defines)


def _launches(shape: Shape, call: Call[Variant], inputs: Inputs) -> Iterator[NativeLaunch]:
    """Its kernels for prefill, for decoding, and for narrow bfloat16 rows."""
    given, device, library = call.arguments, call.device, _library(call.variant)
    rows, width = given["input"].shape
    zeros = torch.zeros(rows, dtype=torch.int32, device=device)
    plan = torch.zeros(rows + 1, 2, dtype=torch.int32, device=device)

    def launch_of(kernel: str, call: Call[Variant]) -> NativeLaunch:
        return Kernel(library.entry(f"fairlap_topk_sglang_{kernel}", device))(call, plan)

    def paged(table: torch.Tensor, page_size: int, **more: torch.Tensor | None) -> Call[Variant]:
        required = given["input"], table, given["lengths"], given["k"]
        options: dict[str, Any] = {"page_size": page_size, "out": given["out"], **more}
        return top_k_page_table_transform.describe(*required, **options)

    if call.variant.indices:
        yield launch_of("prefill", call)
    else:
        starts = {"row_starts": zeros, "page_table_row_starts": zeros}
        table, page_size = given["src_page_table"], given["page_size"]
        yield launch_of(
            "prefill", paged(table, page_size, row_to_batch=given["row_to_batch"], **starts)
        )
    if DECODE not in inputs.known:
        return
    # Its clusters overwrite the scores that follow a row, up to the next whole vector.
    if width <= _UNCLUSTERED_WIDTH or not (given["lengths"] % _VECTOR_KEYS).any():
        launch_of("plan", call)()
        yield launch_of("decode", call)
    is_small = width <= _MAX_SMALL_WIDTH and width % _SMALL_VECTOR_KEYS == 0
    if call.variant.key == torch.bfloat16 and is_small:
        # It needs a page table, so without one the whole row becomes page 0.
        with_table = paged(zeros[:, None], MAX_PAGE_SIZE) if call.variant.indices else call
        yield launch_of("small_bfloat16", with_table)


@cache
def _resident_clusters(size: int, blocks_per_sm: int) -> int:
    """What SGLang's Python asks of the driver before it builds. 0 if no such cluster fits."""
    if no_gpu := why_no_gpu():
        raise Skipped(no_gpu, missing="gpu")
    torch.cuda.synchronize()  # makes the context current
    _, module = driver.cuModuleLoadData(_EMPTY_KERNEL)
    _, kernel = driver.cuModuleGetFunction(module, b"empty")
    # Two blocks fill an SM with their threads, and one does with its shared memory.
    limit = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
    _, most_bytes = driver.cuDeviceGetAttribute(limit, torch.cuda.current_device())
    allow = driver.CUfunction_attribute
    driver.cuFuncSetAttribute(
        kernel, allow.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most_bytes
    )
    driver.cuFuncSetAttribute(kernel, allow.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
    cluster, config = driver.CUlaunchAttribute(), driver.CUlaunchConfig()
    cluster.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    cluster.value.clusterDim.x, cluster.value.clusterDim.y, cluster.value.clusterDim.z = size, 1, 1
    config.gridDimX, config.gridDimY, config.gridDimZ = size, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = _THREADS, 1, 1
    config.sharedMemBytes = most_bytes if blocks_per_sm == 1 else 0
    config.attrs, config.numAttrs = [cluster], 1
    _, clusters = driver.cuOccupancyMaxActiveClusters(kernel, config)
    return int(clusters or 0)


def _router_library(variant: Variant) -> Library:
    is_plain = variant.value_bytes and variant.largest and not variant.transform
    fits = variant.width <= _MAX_EXPERTS and variant.width % _WARP == 0 and variant.k <= _WARP
    if not (is_plain and fits) or variant.key != torch.float32 or variant.tie_break:
        raise Skipped("it takes up to 32 of the largest of up to 512 float32 keys, in whole warps")
    defines = f"TOPK_WIDTH={variant.width}", f"TOPK_K={variant.k}"
    return _caller("sglang_route.cu", variant, defines)


def _router_launches(shape: Shape, call: Call[Variant], inputs: Inputs) -> Iterator[NativeLaunch]:
    if FULL_ROWS not in inputs.known or inputs["keys"].isnan().any():
        raise Skipped("it takes only full rows, and ranks NaN last")
    for warps in (1, 4):
        name = f"fairlap_topk_sglang_route_{warps}"
        yield Kernel(_router_library(call.variant).entry(name, call.device))(call)


SGLANG_TOPK = engine_kernel(
    "sglang",
    "SGLang's v2 top-k, with whichever of its kernels is fastest for the case. Its plan step, "
    "which an engine runs once for all layers, is not timed.",
    SGLANG,
    lambda shape: [_library(shape.variant)],
    _launches,
    features=("page_size",),
)
SGLANG_ROUTE = engine_kernel(
    "sglang_route",
    "The selection in SGLang's router of experts, without its softmax.",
    SGLANG,
    lambda shape: [_router_library(shape.variant)],
    _router_launches,
)
