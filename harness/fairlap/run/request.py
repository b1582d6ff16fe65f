"""What the user asked for, as plain values that can be sent to another process."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from fairlap.common.paths import CCCL_VARIABLE, POLICY_VARIABLE
from fairlap.errors import FairlapError

_VISIBLE = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The plug-ins to load, the CCCL to build against and its tuning, and the GPU to use."""

    plugins: list[Path] = field(default_factory=list)
    cccl: Path | None = None
    policy: Path | None = None
    device: int | None = None

    def enter(self) -> None:
        """Sets this process's environment. Call it before CUDA is initialised."""
        if self.cccl:
            os.environ[CCCL_VARIABLE] = str(self.cccl)
        if self.policy:
            os.environ[POLICY_VARIABLE] = str(self.policy)
        if self.device is None:
            return
        if _VISIBLE not in os.environ:
            os.environ[_VISIBLE] = str(self.device)
            return
        visible = os.environ[_VISIBLE].replace(",", " ").split()
        if self.device >= len(visible):
            raise FairlapError(
                f"--device {self.device}: {_VISIBLE} shows {len(visible)} of the GPUs, and they "
                "count from 0."
            )
        os.environ[_VISIBLE] = visible[self.device]


@dataclass(frozen=True, kw_only=True)
class RunRequest(Setup):
    experiments: list[str] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)
    only: list[str] = field(default_factory=list)
    files: dict[str, list[Path]] = field(default_factory=dict)
    shard: tuple[int, int] | None = None
    quick: bool = False
    require_gpu: bool = False
    seed: int = 0
    note: str = ""


@dataclass(frozen=True, kw_only=True)
class CheckRequest(Setup):
    implementations: list[str] = field(default_factory=list)
    family: str | None = None
    case: str | None = None
    random_cases: int = 0
    seed: int = 0
