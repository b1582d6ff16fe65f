"""Compiles a source into a shared library, and keeps it in the build cache."""

import hashlib
import os
import re
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from fairlap.errors import FairlapError, without_folders
from fairlap.jit.toolchain import Compiler

_LOCAL_INCLUDE = re.compile(rb'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)


class BuildError(FairlapError):
    """The compiler refused a source."""

    @property
    def first_error(self) -> str:
        return without_folders(str(self).partition("\n")[0])


def cache_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("FAIRLAP_CACHE") or user_cache / "fairlap").absolute()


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


def build(source: Path, compiler: Compiler, defines: tuple[str, ...] = ()) -> Path:
    compiler = replace(compiler, flags=(*compiler.flags, *(f"-D{macro}" for macro in defines)))
    recipe = [*source_hashes(source).values(), compiler.flags, compiler.version]
    key = _sha256(repr([*recipe, compiler.fingerprint]).encode())[:24]
    entry = cache_folder() / f"{source.stem}-{key}"
    try:
        if library := _intact_library(entry):
            return library
        entry.mkdir(parents=True, exist_ok=True)
        with FileLock(entry / "lock"):
            return _intact_library(entry) or _compile(source, compiler, entry)
    except OSError as error:
        raise FairlapError(
            f"cannot write the build cache {cache_folder()}: {error.strerror}. "
            "Set FAIRLAP_CACHE to a writable folder."
        ) from None


def _intact_library(entry: Path) -> Path | None:
    # A library's file name is its hash. Check it, because loading a truncated one would crash.
    intact = (path for path in entry.glob("*.so") if path.stem == _sha256(path.read_bytes()))
    return next(intact, None)


def _compile(source: Path, compiler: Compiler, entry: Path) -> Path:
    with tempfile.TemporaryDirectory(dir=entry) as staging:
        output = Path(staging, "library.so")
        result = subprocess.run(
            [*compiler.command, *compiler.flags, source, "-o", output],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if result.returncode:
            log = entry / "build.log"
            log.write_text(result.stdout, encoding="utf-8")
            first = re.search(r"^(.*[: ])?(error|fatal)\b.*$", result.stdout, re.MULTILINE)
            reason = first[0].strip() if first else f"exit status {result.returncode}"
            raise BuildError(f"{source.name} does not build: {reason}\nThe whole log is {log}")
        return output.replace(entry / f"{_sha256(output.read_bytes())}.so")


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
