"""The command line that reproduces a run."""

import shlex

from fairlap.results.records import Header

_KINDS_WITH_A_FLAG = ("trace", "scores")


def run_command(header: Header, *flags: str) -> str:
    """Files appear by name, since a run stores no path."""
    settings = header.settings
    words = ["fairlap", "run", *settings.experiments, *flags]
    if header.provenance.gpu:
        words.append("--require-gpu")
    if settings.quick:
        words.append("--quick")
    options = [
        *(("plugin", file.name) for file in settings.plugins),
        ("cccl", settings.cccl),
        *(("set", override) for override in settings.overrides),
        ("shard", settings.shard and "{}/{}".format(*settings.shard)),
        ("only", ",".join(settings.only)),
        ("seed", settings.seed),
        *(
            (file.kind, file.name)
            if file.kind in _KINDS_WITH_A_FLAG
            else ("data", f"{file.kind}={file.name}")
            for file in settings.data
        ),
        ("note", settings.note),
    ]
    words += [word for flag, value in options if value for word in (f"--{flag}", str(value))]
    return shlex.join(words)
