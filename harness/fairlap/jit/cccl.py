"""The CCCL headers to build against: the wheel's, or a tree of the user's."""

import hashlib
import importlib.metadata
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fairlap.common.git import commit_of
from fairlap.common.paths import CCCL_VARIABLE
from fairlap.errors import FairlapError
from fairlap.jit.notes import read_note, write_note

TESTED_VERSION = "3.6"  # that of the cuda-cccl releases which pyproject.toml allows
INSTALL_CCCL = "Install it with: pip install 'cuda-cccl>=1.2.1,<1.3'"
_VERSION_HEADER = "cuda/std/__cccl/version.h"


@dataclass(frozen=True)
class Cccl:
    include: Path  # holds cub/
    version: str
    sha256: str
    other_includes: tuple[Path, ...] = ()  # a checkout keeps Thrust and libcu++ apart
    commit: str | None = None

    def __str__(self) -> str:
        commit = f", commit {self.commit}" if self.commit else ""
        return f"{self.version} (headers {self.sha256[:12]}{commit})"

    @property
    def is_tested(self) -> bool:
        return self.version.startswith(f"{TESTED_VERSION}.")

    def mentions(self, header: str, name: str) -> bool:
        path = self.include / header
        return path.is_file() and name.encode() in path.read_bytes()


def own_tree() -> Path | None:
    """The folder that --cccl names."""
    return Path(folder).resolve() if (folder := os.environ.get(CCCL_VARIABLE)) else None


def chosen_cccl() -> Cccl:
    return _read_tree(folder) if (folder := own_tree()) else cccl()


@cache
def cccl() -> Cccl:
    """The wheel's CCCL, which is newer than the CUDA toolkit's own."""
    # Not cuda.cccl.get_include_paths, which fails where the environment has no CUDA runtime.
    try:
        wheel = importlib.metadata.distribution("cuda-cccl")
    except importlib.metadata.PackageNotFoundError:
        raise FairlapError(f"no CCCL headers: cuda-cccl is missing. {INSTALL_CCCL}") from None
    include = Path(str(wheel.locate_file("cuda/cccl/headers/include")))
    # Hashing the headers takes most of a second, and those of a released wheel never change.
    note = f"cuda-cccl-{wheel.version}"
    digest = read_note(note) or _digest([include])
    write_note(note, digest)
    return Cccl(include, _version(include), digest)


@cache
def _read_tree(folder: Path) -> Cccl:
    libcudacxx = folder / "libcudacxx/include"
    if (libcudacxx / _VERSION_HEADER).is_file() and (folder / "cub/cub").is_dir():
        digest = _digest([folder / "cub/cub", folder / "thrust/thrust", libcudacxx])
        others = folder / "thrust", libcudacxx
        return Cccl(folder / "cub", _version(libcudacxx), digest, others, commit_of(folder))
    # The layouts of a CUDA toolkit and of a CMake install.
    for include in (folder / inner for inner in ("", "cccl", "include", "include/cccl")):
        if (include / _VERSION_HEADER).is_file() and (include / "cub").is_dir():
            return Cccl(include, _version(include), _digest([include]))
    raise FairlapError(
        f"--cccl: '{folder}' holds no CCCL. Give the top of a checkout, or a folder with cub/, "
        "thrust/ and cuda/."
    )


def _digest(folders: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for folder in folders:
        for header in sorted(folder.rglob("*")):
            if header.is_file() and header.suffix not in (".py", ".pyc"):
                digest.update(os.fsencode(header.relative_to(folder)) + header.read_bytes())
    return digest.hexdigest()


def _version(include: Path) -> str:
    found = re.search(rb"define CCCL_VERSION (\d+)", (include / _VERSION_HEADER).read_bytes())
    number = int(found[1]) if found else 0
    return f"{number // 10**6}.{number // 1000 % 1000}.{number % 1000}"
