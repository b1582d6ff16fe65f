"""Compiles a source into a shared library, and keeps it in the build cache."""

import hashlib
import os
import re
import time
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from fairlap.common.paths import cache_folder
from fairlap.common.watchdog import watched
from fairlap.errors import FairlapError, without_folders
from fairlap.jit.notes import read_note, write_note
from fairlap.jit.toolchain import Compiler
from fairlap.jit.toolkit import CannotBuild

LOG, SECONDS = "build.log", "build.seconds"  # beside each library

_LOCAL_INCLUDE = re.compile(rb'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)


class BuildError(FairlapError):
    """The compiler refused a source."""

    @property
    def first_error(self) -> str:
        return without_folders(str(self).partition("\n")[0])


def source_hashes(source: Path) -> dict[Path, str]:
    """The SHA-256 of a source, and of every file that it includes with quotes."""
    hashes: dict[Path, str] = {}
    pending = [source.resolve()]
    while pending:
        path = pending.pop()
        if path not in hashes:
            text = path.read_bytes()
            hashes[path] = _sha256(text)
            included = (path.parent / os.fsdecode(name) for name in _LOCAL_INCLUDE.findall(text))
            pending += [header.resolve() for header in included if header.is_file()]
    return hashes


def build(
    source: Path, compiler: Compiler, defines: tuple[str, ...] = (), cache: Path | None = None
) -> Path:
    """`cache` stands in for the build cache, for a library that is not worth keeping."""
    cache = cache or cache_folder()
    compiler = replace(compiler, flags=(*compiler.flags, *(f"-D{macro}" for macro in defines)))
    recipe = [*source_hashes(source).values(), compiler.flags, compiler.version]
    key = _sha256(repr([*recipe, compiler.fingerprint]).encode())[:24]
    entry = cache / f"{source.stem}-{key}"
    try:
        if library := _intact_library(entry):
            return library
        entry.mkdir(parents=True, exist_ok=True)
        with FileLock(entry / "lock"):
            return _intact_library(entry) or _compile(source, compiler, entry)
    except OSError as error:
        raise CannotBuild(
            f"cannot write the build cache {cache}: {error.strerror}. "
            "Set FAIRLAP_CACHE to a writable folder."
        ) from None


def _intact_library(entry: Path) -> Path | None:
    # A library's file name is its hash. Check it, because loading a truncated one would crash.
    intact = (path for path in entry.glob("*.so") if path.stem == _sha256(path.read_bytes()))
    return next(intact, None)


def _compile(source: Path, compiler: Compiler, entry: Path) -> Path:
    log, started = entry / LOG, time.monotonic()
    with watched(entry) as watchdog:
        output = watchdog.folder / "library.so"
        result = watchdog.run_quietly([*compiler.command, *compiler.flags, source, "-o", output])
        log.write_text(result.stdout, encoding="utf-8")
        if not result.returncode:
            (entry / SECONDS).write_text(f"{time.monotonic() - started:.1f}", encoding="ascii")
            return output.replace(entry / f"{_sha256(output.read_bytes())}.so")
    first = re.search(r"^(.*[: ])?(error|fatal)\b.*$", result.stdout, re.MULTILINE)
    reason = first[0].strip() if first else f"exit status {result.returncode}"
    raise BuildError(f"{source.name} does not build: {reason}\nThe whole log is {log}")


def record(source: Path, recipe: object, library: Path) -> None:
    """Notes where a library is, under a key that can be computed without a compiler."""
    write_note(_note_for(source, recipe), library.parent.name.rpartition("-")[2])


def recall(source: Path, recipe: object) -> Path | None:
    key = read_note(_note_for(source, recipe))
    return _intact_library(cache_folder() / f"{source.stem}-{key}") if key else None


def _note_for(source: Path, recipe: object) -> str:
    return _sha256(repr([*source_hashes(source).values(), recipe]).encode())[:24]


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
