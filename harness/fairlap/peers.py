"""Another project's package, found without importing it."""

import hashlib
import importlib.metadata
import importlib.util
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fairlap.errors import Skipped


@dataclass(frozen=True)
class Peer:
    package: str
    distribution: str
    release: str  # the one that fairlap was written against
    files: str  # a pattern for those that it uses, from the package's folder

    @property
    def variable(self) -> str:
        return f"FAIRLAP_{self.package.upper()}"

    def folder(self) -> Path:
        """In the unpacked wheel that `variable` names, or else where it is installed."""
        spec = importlib.util.find_spec(self.package)
        folder = Path(spec.origin).parent if spec and spec.origin else None
        if wheel := os.environ.get(self.variable):
            folder = Path(wheel, self.package).resolve()
        if not folder or not any(folder.glob(self.files)):
            raise Skipped(
                f"it needs {self.distribution} {self.release}, installed or as a wheel unpacked in "
                f"${self.variable}",
                missing=self.package,
            )
        return folder

    def version(self) -> str | None:
        """With a hash of its files. None where it is absent."""
        try:
            return _version(self, self.folder())
        except Skipped:
            return None


@cache
def _version(peer: Peer, folder: Path) -> str:
    wheels = importlib.metadata.distributions(name=peer.distribution, path=[str(folder.parent)])
    number = next((wheel.version for wheel in wheels), "of unknown version")
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(folder.glob(peer.files)))))
    return f"{number} (files {digest.hexdigest()[:12]})"
