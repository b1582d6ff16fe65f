"""`fairlap doctor`: tries each thing that a run needs."""

import shutil
import tempfile
from collections.abc import Callable

import pynvml
import torch

from fairlap.common.paths import cache_folder
from fairlap.errors import FairlapError, one_line
from fairlap.jit.architectures import MIN_CAPABILITY
from fairlap.jit.cache import BuildError, build
from fairlap.jit.cccl import INSTALL_CCCL, TESTED_VERSION, chosen_cccl, own_tree
from fairlap.jit.driver import TOOLKIT_MAJOR, UPGRADE_DRIVER
from fairlap.jit.toolchain import cuda_compiler, host_compiler
from fairlap.measure.gpu_lock import gpu_lock
from fairlap.measure.timing.device import (
    DEVICE_LIBRARY,
    empty_launch,
    refuse_blocking_launches,
    why_no_gpu,
)
from fairlap.measure.timing.host import CLOCK_LIBRARY
from fairlap.measure.timing.telemetry import current_gpu_id, observe
from fairlap.ngram.backends import OP_LIBRARY
from fairlap.results.records import Telemetry

_LEAST_CACHE_BYTES = 1 << 30  # every shipped kernel, and the compilers' temporary files


def examine() -> bool:
    """Prints a line for each part, and returns whether all are sound."""
    checks: dict[str, tuple[Callable[[], str], tuple[str, ...]]] = {
        "cache": (_cache, ()),
        "C++ compiler": (_host_compiler, ("cache",)),
        "CCCL": (_cccl, ()),
        "nvcc": (_nvcc, ("C++ compiler",)),
        "driver": (_driver, ()),
        "torch": (_torch, ()),
        "GPU": (_gpu, ("driver", "torch", "nvcc")),
    }
    sound = set()
    for part, (check, needs) in checks.items():
        if lacking := [need for need in needs if need not in sound]:
            state, detail = "untried", f"it needs: {', '.join(lacking)}"
        else:
            try:
                state, detail = "ok", check()
                sound.add(part)
            except FairlapError as error:
                state, detail = "FAULT", str(error)
        print(f"{state:<8}{part:<14}{detail}", flush=True)
    return sound == checks.keys()


def _cache() -> str:
    folder, remedy = cache_folder(), "Set FAIRLAP_CACHE to another folder."
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise FairlapError(f"cannot write {folder}: {error.strerror}. {remedy}") from None
    free = shutil.disk_usage(folder).free
    if free < _LEAST_CACHE_BYTES:
        raise FairlapError(f"{folder} has {free >> 20} MiB free, and needs 1 GiB. {remedy}")
    return f"{folder}, {free >> 30:,} GiB free"


def _host_compiler() -> str:
    try:
        CLOCK_LIBRARY.load()
        OP_LIBRARY.load()  # which also needs Python's headers
    except BuildError as error:
        raise FairlapError(f"{error}\nInstall a g++ with C++17 and OpenMP, or set CXX.") from None
    return host_compiler().version


def _cccl() -> str:
    headers = chosen_cccl()
    if not headers.mentions("cub/device/device_batched_topk.cuh", "DeviceBatchedTopK"):
        remedy = "Give --cccl a newer tree." if own_tree() else INSTALL_CCCL
        raise FairlapError(f"{headers} has no cub::DeviceBatchedTopK. {remedy}")
    untested = "" if headers.is_tested else f", untested: fairlap is tested with {TESTED_VERSION}"
    return f"{headers}{untested}"


def _nvcc() -> str:
    compiler = cuda_compiler("sm_90") if why_no_gpu() else DEVICE_LIBRARY.compiler()
    try:
        build(DEVICE_LIBRARY.source, compiler)
    except BuildError as error:
        raise FairlapError(f"{error}\nSet CXX to a g++ that {compiler.version} supports.") from None
    return f"{compiler.version}, {compiler.command[0]}"


def _driver() -> str:
    try:
        pynvml.nvmlInit()
        version = pynvml.nvmlSystemGetDriverVersion()
        cuda = pynvml.nvmlSystemGetCudaDriverVersion() // 1000
    except pynvml.NVMLError as error:
        raise FairlapError(
            f"no NVIDIA driver answers ({error}). Install driver 580 or later. In a container, "
            "pass the GPU in, as with `docker run --gpus all`."
        ) from None
    if cuda < TOOLKIT_MAJOR:
        raise FairlapError(f"{version} is for CUDA {cuda}. {UPGRADE_DRIVER}")
    return f"{version}, for CUDA {cuda}"


def _torch() -> str:
    if torch.version.cuda is None:
        raise FairlapError(f"{torch.__version__} has no CUDA. Install a CUDA build of torch.")
    return f"{torch.__version__}, for CUDA {torch.version.cuda}"


def _gpu() -> str:
    if no_gpu := why_no_gpu():
        raise FairlapError(f"{no_gpu}. Check --device, CUDA_VISIBLE_DEVICES and nvidia-smi.")
    name, capability = torch.cuda.get_device_name(), torch.cuda.get_device_capability()
    described = "{}, SM{}{}".format(name, *capability)
    if capability < MIN_CAPABILITY:
        raise FairlapError(f"{described} is too old. Choose one of SM80 or later with --device.")
    refuse_blocking_launches()
    seen = Telemetry()
    with gpu_lock(current_gpu_id()):
        try:
            empty_launch(torch.device("cuda", 0))()
            torch.cuda.synchronize()
        except RuntimeError as error:
            raise FairlapError(
                f"{described} runs no kernel ({one_line(error)}). Look at it with nvidia-smi."
            ) from None
        observe(seen)
    if seen.other_processes:
        raise FairlapError(f"{described} is in use. Stop what nvidia-smi lists, or use --device.")
    if seen.throttled_by:
        causes = ", ".join(seen.throttled_by)
        raise FairlapError(f"{described} is throttled: {causes}. Check its power and cooling.")
    return described
