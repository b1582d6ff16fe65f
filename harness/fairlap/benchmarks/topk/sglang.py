"""SGLang's v2 top-k as a peer, built from the headers of the user's copy.

It has kernels for decoding, for prefill, and for narrow bfloat16 rows. Each case gets the fastest
of those that can run it, in the exact mode that is SGLang's default.
"""

import statistics
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from cuda.bindings import driver

from fairlap.benchmarks.peers import Peer
from fairlap.binding.backend import Backend, Call, Kernel
from fairlap.common.paths import KERNELS
from fairlap.errors import Skipped
from fairlap.jit import Library
from fairlap.launch import NativeLaunch
from fairlap.measure.timing.device import DeviceTimer, why_no_gpu
from fairlap.topk import top_k_page_table_transform
from fairlap.topk.limits import MAX_PAGE_SIZE
from fairlap.topk.variant import Variant

SGLANG = Peer("sglang", "sglang", "1.0.1", "kernels/jit/**/*.*h")
TVM_FFI = Peer("tvm_ffi", "apache-tvm-ffi", "0.1.11", "include/**/*.h")  # for its headers

_MAX_K = 2048
_VECTOR_KEYS, _SMALL_VECTOR_KEYS, _MAX_SMALL_WIDTH = 4, 8, 16384
_UNCLUSTERED_WIDTH = 32768
_THREADS = 1024
_TRIAL_SAMPLES = 7
_EMPTY_KERNEL = b".version 7.8\n.target sm_90\n.address_size 64\n.entry empty() { ret; }\0"


def _why_not(variant: Variant) -> str | None:
    if not variant.transform:
        return "it writes indices alone, so it is compared on the transforms"
    if variant.key == torch.float16 or variant.k > _MAX_K or variant.width % _VECTOR_KEYS:
        return "it takes float32 or bfloat16, k up to 2,048, and widths that are multiples of 4"
    return "it writes to the scores before a window" if variant.has_starts else None


def sglang_library(variant: Variant) -> Library:
    major, minor = variant.target_capability()
    defines = [f"SGL_CUDA_ARCH={100 * major + 10 * minor}", "SGL_TOPK_MODE=1"]
    defines += ["SGL_TOPK_SCORE_BF16"] * (variant.key == torch.bfloat16)
    if major >= 9:
        for size, per_sm in ((8, 2), (16, 1)):
            defines.append(
                f"SGL_TOPK_V2_MAX_C{size}_OCC{per_sm}={_resident_clusters(size, per_sm)}"
            )
    kernels = SGLANG.folder() / "kernels/jit"
    folders = kernels / "include", kernels / "csrc", TVM_FFI.folder() / "include"
    return Library(
        KERNELS / "peers/sglang.cu",
        # The digest makes the cache rebuild when SGLang's headers change.
        (*defines, f"SGLANG_FILES={SGLANG.digest()}"),
        follows_cccl=False,
        flags=("-std=c++20", "--expt-relaxed-constexpr", *(f"-I{folder}" for folder in folders)),
    )


def bind_sglang(call: Call[Variant], *, is_decode: bool = False) -> NativeLaunch:
    """Assumes contiguous tensors, which the harness's are. Its plan step runs here, untimed."""
    lengths = call.arguments["lengths"]
    if lengths.min() < 0 or lengths.max() > call.variant.width:
        raise Skipped("it does not clamp lengths to the row")
    launches = list(_launches(call, is_decode))
    return launches[0] if len(launches) == 1 else min(launches, key=_cold_time_us)


def _launches(call: Call[Variant], is_decode: bool) -> Iterator[NativeLaunch]:
    given, device, library = call.arguments, call.device, sglang_library(call.variant)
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
    if not is_decode:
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


def _cold_time_us(launch: NativeLaunch) -> float:
    launch()  # loading a kernel would deadlock against the timer's blocking kernel
    times = (_timer().device_time_us(launch, flush=True) for _ in range(_TRIAL_SAMPLES))
    return statistics.median(times)


_timer = cache(DeviceTimer)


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


SGLANG_BACKEND = Backend[Variant](
    ("cuda",), lambda variant: bind_sglang, variant_library=sglang_library, why_not=_why_not
)
