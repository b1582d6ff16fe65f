"""The command lines that repeat a run, or a part of one."""

import shlex
from collections.abc import Iterable
from pathlib import Path

from fairlap.results.records import Header

_KINDS_WITH_A_FLAG = ("trace", "scores", "policy")


def run_command(header: Header, *flags: str) -> str:
    """Files appear by name, since a run stores no path."""
    settings = header.settings
    words = ["fairlap", "run", *settings.experiments, *flags, *["--quick"] * settings.quick]
    options = {
        "cccl": settings.cccl,
        "shard": settings.shard and "{}/{}".format(*settings.shard),
        "only": ",".join(settings.only),
        "note": settings.note,
    }
    return shlex.join([*words, *_inputs(header), *_flags(options.items())])


def regress_command(header: Header, experiment: str, impl: str, base: str, cccl: str | None) -> str:
    """For one of the run's experiments and implementations."""
    files = (name for name in header.settings.experiments if Path(name).stem == experiment)
    options = {"only": impl, "cccl": cccl, "base": base}
    words = ["fairlap", "regress", next(files, experiment), *_inputs(header)]
    return shlex.join([*words, *_flags(options.items())])


def _inputs(header: Header) -> list[str]:
    settings = header.settings
    options = [
        *(("plugin", file.name) for file in settings.plugins),
        *(("set", override) for override in settings.overrides),
        ("seed", settings.seed),
        *(
            (file.kind, file.name)
            if file.kind in _KINDS_WITH_A_FLAG
            else ("data", f"{file.kind}={file.name}")
            for file in settings.data
        ),
    ]
    return [*["--require-gpu"] * bool(header.provenance.gpu), *_flags(options)]


def _flags(options: Iterable[tuple[str, object]]) -> list[str]:
    return [word for flag, value in options if value for word in (f"--{flag}", str(value))]
