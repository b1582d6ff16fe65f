"""Finds a peer's files, without importing its package."""

import hashlib
import importlib.metadata
import importlib.util
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import cast

from fairlap.errors import Missing, Skipped


@dataclass(frozen=True)
class Peer:
    package: str
    distribution: str
    release: str  # the one that fairlap was written against
    files: str  # a glob of the files that fairlap uses, relative to the package's folder
    settings: tuple[str, ...] = ()  # environment variables that change what it runs

    @property
    def variable(self) -> str:
        return f"FAIRLAP_{self.package.upper()}"

    def folder(self) -> Path:
        """The package's folder: in the unpacked wheel that $`variable` names, else installed."""
        spec = importlib.util.find_spec(self.package)
        folder = Path(spec.origin).parent if spec and spec.origin else None
        if wheel := os.environ.get(self.variable):
            folder = Path(wheel, self.package).resolve()
        if not folder or not any(folder.glob(self.files)):
            raise Skipped(
                f"it needs {self.distribution} {self.release}, installed or as a wheel unpacked in "
                f"${self.variable}",
                missing=cast(Missing, self.package),  # a plug-in's peer may have any name
            )
        return folder

    def digest(self) -> str:
        return _digest(self.folder(), self.files)

    def version(self) -> str | None:
        """None if it is not installed."""
        try:
            home = str(self.folder().parent)
        except Skipped:
            return None
        wheels = importlib.metadata.distributions(name=self.distribution, path=[home])
        number = next((wheel.version for wheel in wheels), "of unknown version")
        settings = [f", {name}={os.environ[name]}" for name in self.settings if name in os.environ]
        return f"{number} (files {self.digest()}{''.join(settings)})"


@cache
def _digest(folder: Path, files: str) -> str:
    content = b"".join(path.read_bytes() for path in sorted(folder.glob(files)))
    return hashlib.sha256(content).hexdigest()[:12]
