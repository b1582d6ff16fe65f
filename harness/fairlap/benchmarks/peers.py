"""Finds a peer's files without importing its package, and fetches them with pip."""

import hashlib
import importlib.metadata
import importlib.util
import os
import shutil
import sys
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, cast

from fairlap.common.paths import cache_folder
from fairlap.common.pip import run_pip
from fairlap.common.watchdog import Watchdog, watched
from fairlap.errors import FairlapError, Missing, Skipped

# Only source files are kept, so any machine can take the same wheel.
_ANY_MACHINE = (
    "--python-version=3.12",
    *(f"--platform=manylinux_2_{glibc}_x86_64" for glibc in (28, 34)),
)


@dataclass(frozen=True)
class Peer:
    """Some files of a distribution. Several peers may share one."""

    package: str
    distribution: str
    release: str  # the one that fairlap was written against
    files: str  # a glob of the files that fairlap uses, relative to the package's folder
    settings: tuple[str, ...] = ()  # environment variables that change what it runs
    # A "tool" is installed whole, for this Python. Of the others, only `files` are kept.
    form: Literal["wheel", "source", "tool"] = "wheel"

    @property
    def variable(self) -> str:
        return f"FAIRLAP_{self.package.upper()}"

    @property
    def requirement(self) -> str:
        return f"{self.distribution}=={self.release}"

    @property
    def fetched(self) -> Path:
        """Where `fetch` puts it."""
        python = f"-{sys.implementation.cache_tag}" if self.form == "tool" else ""
        return cache_folder() / "peers" / f"{self.distribution}-{self.release}{python}"

    def files_in(self, home: Path) -> list[Path]:
        return sorted((home / self.package).glob(self.files))

    def folder(self) -> Path:
        """The package's folder: as unpacked in $`variable`, or fetched, or installed."""
        if unpacked := os.environ.get(self.variable):
            home = Path(unpacked).resolve()
            remedy = f"${self.variable} holds no {os.path.normpath(f'{self.package}/{self.files}')}"
        else:
            spec, home = importlib.util.find_spec(self.package), self.fetched
            if spec and spec.submodule_search_locations and not home.is_dir():
                home = Path(next(iter(spec.submodule_search_locations))).parent
            remedy = "`fairlap peers` or `make peers` downloads it"
        if not any((home / self.package).glob(self.files)):
            raise Skipped(
                f"it needs {self.distribution} {self.release}, and {remedy}",
                missing=cast(Missing, self.package),
            )
        return home / self.package

    def digest(self) -> str:
        return _digest(self, self.folder().parent)

    def version(self) -> str | None:
        """None if it is not installed."""
        try:
            home = str(self.folder().parent)
        except Skipped:
            return None
        found = importlib.metadata.distributions(name=self.distribution, path=[home])
        number = next((one.version for one in found), "of unknown version")
        settings = [f", {name}={os.environ[name]}" for name in self.settings if name in os.environ]
        return f"{number} (files {self.digest()}{''.join(settings)})"


@cache
def _digest(peer: Peer, home: Path) -> str:
    return hashlib.sha256(b"".join(map(Path.read_bytes, peer.files_in(home)))).hexdigest()[:12]


def fetch(peers: Sequence[Peer]) -> None:
    """Downloads the one distribution that `peers` share, in place of any earlier copy."""
    first = peers[0]
    first.fetched.parent.mkdir(parents=True, exist_ok=True)
    with watched(first.fetched.parent) as watchdog:
        kept = watchdog.folder / "kept"
        if first.form == "tool":
            run_pip(watchdog, "install", "--no-user", "--target", kept, first.requirement)
        else:
            whole = (_unpack_source if first.form == "source" else _unpack_wheel)(watchdog, first)
            needed = {path.resolve() for peer in peers for path in peer.files_in(whole)}
            for path in (*needed, *whole.glob("*.dist-info")):
                (target := kept / path.relative_to(whole)).parent.mkdir(parents=True, exist_ok=True)
                path.rename(target)
        shutil.rmtree(first.fetched, ignore_errors=True)
        kept.rename(first.fetched)


def _unpack_wheel(watchdog: Watchdog, peer: Peer) -> Path:
    flags = *_ANY_MACHINE, "--no-deps"
    run_pip(watchdog, "download", *flags, "-d", watchdog.folder, peer.requirement)
    with zipfile.ZipFile(next(watchdog.folder.glob("*.whl"))) as wheel:
        wheel.extractall(watchdog.folder / "whole")
    return watchdog.folder / "whole"


def _unpack_source(watchdog: Watchdog, peer: Peer) -> Path:
    """pip cannot fetch a source distribution without starting to build it.

    So it is made to stop for want of the build's dependencies, and to leave what it has unpacked.
    """
    flags = "--no-deps", "--no-build-isolation", "--check-build-dependencies", "--no-clean"
    wanted = f"--no-binary={peer.distribution}", peer.requirement
    refusal = FairlapError("pip left no source distribution.")
    try:
        run_pip(watchdog, "download", *flags, "-d", watchdog.folder, *wanted)
    except FairlapError as error:
        refusal = error
    with suppress(StopIteration):
        metadata = next(watchdog.folder.glob("pip-download-*/*/PKG-INFO"))
        (info := metadata.with_name(f"{peer.distribution}-{peer.release}.dist-info")).mkdir()
        metadata.rename(info / "METADATA")
        return metadata.parent
    raise refusal
