"""What a run was measured on and built from. It records no path and no host name."""

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import psutil
import torch

from fairlap import __version__
from fairlap.jit import Library
from fairlap.jit.cache import source_hashes
from fairlap.jit.toolchain import cccl
from fairlap.paths import CHECKOUT, KERNELS
from fairlap.results.records import Cpu, Provenance
from fairlap.timing.telemetry import describe_gpu


def collect_provenance(libraries: Collection[Library], gpu: bool) -> Provenance:
    compilers = [library.compiler() for library in libraries]
    hashes = {
        str(path.relative_to(KERNELS)) if path.is_relative_to(KERNELS) else path.name: digest
        for library in libraries
        for path, digest in source_hashes(library.source).items()
    }
    return Provenance(
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        gpu=describe_gpu() if gpu else None,
        cpu=Cpu(
            model=_cpu_model(),
            cores=len(psutil.Process().cpu_affinity()),
            threads=torch.get_num_threads(),
            memory_bytes=psutil.virtual_memory().total,
        ),
        system=f"{platform.system()} {platform.machine()}, {' '.join(platform.libc_ver())}",
        software={
            "fairlap": __version__,
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "numpy": np.__version__,
        },
        compilers={compiler.version: " ".join(compiler.flags) for compiler in compilers},
        cccl=f"{cccl().version} (headers {cccl().sha256[:12]})" if gpu else None,
        commit=os.environ.get("FAIRLAP_COMMIT") or _checkout_commit(),
        kernel_sha256=dict(sorted(hashes.items())),
    )


def _cpu_model() -> str:
    named = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return named[1] if named else platform.machine()


def _checkout_commit() -> str | None:
    if CHECKOUT is None or not (CHECKOUT / ".git").exists() or not shutil.which("git"):
        return None
    describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    result = subprocess.run(describe, cwd=CHECKOUT, capture_output=True, text=True)
    return result.stdout.strip() or None
