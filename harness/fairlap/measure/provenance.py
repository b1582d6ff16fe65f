"""What a run was measured on and built from. It records no path and no host name."""

import hashlib
import json
import os
import platform
import re
from collections.abc import Collection
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import psutil
import torch

from fairlap import __version__
from fairlap.common.git import commit_of
from fairlap.common.paths import CHECKOUT, KERNELS, PACKAGE
from fairlap.jit import Library
from fairlap.jit.cache import source_hashes
from fairlap.jit.cccl import chosen_cccl
from fairlap.measure.timing.telemetry import describe_gpu
from fairlap.results.records import Cpu, Provenance

# A comment matches with an empty group.
_TOKEN = re.compile(rb"""//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\])*"|'\\?.'|\w+|\S)""", re.DOTALL)


def collect_provenance(libraries: Collection[Library], gpu: bool) -> Provenance:
    compilers = [library.compiler() for library in libraries]
    hashes: dict[str, str] = {}
    for source in dict.fromkeys(library.source for library in libraries):
        for path in source_hashes(source):
            digest = compiled_sha256(path)
            name = str(path.relative_to(KERNELS)) if path.is_relative_to(KERNELS) else path.name
            if hashes.setdefault(name, digest) != digest:  # two plug-ins have a file of this name
                hashes[f"{name} ({digest[:8]})"] = digest
    return Provenance(
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        gpu=describe_gpu() if gpu else None,
        cpu=Cpu(
            model=cpu_model(),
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
        cccl=str(chosen_cccl()) if gpu else None,
        commit=os.environ.get("FAIRLAP_COMMIT") or _own_commit(),
        kernel_sha256=dict(sorted(hashes.items())),
        code_sha256=_code_sha256(),
    )


def compiled_sha256(source: Path) -> str:
    """Of a C++ file's tokens, so that editing a comment does not outdate a run."""
    return hashlib.sha256(b" ".join(filter(None, _TOKEN.findall(source.read_bytes())))).hexdigest()


def _own_commit() -> str | None:
    if CHECKOUT:
        return commit_of(CHECKOUT)
    # An install from a git URL records its commit, as PEP 610 specifies.
    origin = json.loads(distribution("fairlap").read_text("direct_url.json") or "{}")
    commit: str | None = origin.get("vcs_info", {}).get("commit_id")
    return commit


def cpu_model() -> str:
    named = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return named[1] if named else platform.machine()


@cache  # once, because an edit during the run does not change the code that is loaded
def _code_sha256() -> str:
    python = sorted(PACKAGE.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in python)).hexdigest()
