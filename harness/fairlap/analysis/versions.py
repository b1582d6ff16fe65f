"""What a run was built from and ran on, and what of that differs between two runs."""

import re
from typing import NamedTuple

from fairlap.results.records import Header

FAIRLAP, CCCL = "fairlap", "CCCL"
_COMMIT_DIGITS, _HASH_DIGITS = 10, 8
_CCCL_TEXT = re.compile(r".* \(headers (\w+)(?:, commit (.+))?\)")  # as jit/cccl.py writes it


class Version(NamedTuple):
    text: str
    commit: str | None = None  # if that says exactly what the code was


class Difference(NamedTuple):
    part: str
    before: Version
    after: Version

    def __str__(self) -> str:
        return f"{self.part} from {self.before.text} to {self.after.text}"


def sources_of(header: Header) -> dict[str, Version]:
    """The code under test: fairlap, each plug-in by its file's name, and CCCL."""
    made, found = header.provenance, {}
    if made.commit or made.code_sha256:
        found[FAIRLAP] = _version(made.commit, made.code_sha256)
    for file in header.settings.plugins:
        found[file.name] = _version(made.plugin_commits.get(file.name), file.sha256)
    if made.cccl and (parts := _CCCL_TEXT.fullmatch(made.cccl)):
        headers, commit = parts.groups()
        is_installed = not (commit or header.settings.cccl)
        found[CCCL] = Version(made.cccl) if is_installed else _version(commit, headers)
    return found


def changed_sources(first: Header, second: Header) -> list[Difference]:
    absent = {
        file.name: Version("none") for one in (first, second) for file in one.settings.plugins
    }
    before, after = sources_of(first), sources_of(second)
    return _differences(absent | before, absent | after)


def changed_platform(first: Header, second: Header) -> list[Difference]:
    """The tools, the peers and the machine."""
    return _differences(_platform_of(first), _platform_of(second))


def _version(commit: str | None, sha256: str | None) -> Version:
    name, dirty, _ = (commit or "").partition("-dirty")
    if name and not dirty:
        return Version(name[:_COMMIT_DIGITS], name)
    parts = name and name[:_COMMIT_DIGITS] + dirty, sha256 and f"hash {sha256[:_HASH_DIGITS]}"
    return Version(", ".join(filter(None, parts)))


def _platform_of(header: Header) -> dict[str, Version]:
    made = header.provenance
    compilers = {
        "nvcc" if name.startswith("nvcc") else "the host compiler": name for name in made.compilers
    }
    parts = {
        **{part: name.removeprefix("nvcc ") for part, name in compilers.items()},
        "the driver": made.gpu and made.gpu.driver,
        **{name: version for name, version in made.software.items() if name != FAIRLAP},
        "the GPU card": made.gpu and made.gpu.card,
        "the SM count": made.gpu and made.gpu.multiprocessors,
        "the CPU": f"{made.cpu.model} ({made.cpu.threads} threads)",
    }
    return {part: Version(str(value)) for part, value in parts.items() if value}


def _differences(before: dict[str, Version], after: dict[str, Version]) -> list[Difference]:
    shared = (part for part in before if part in after)
    return [Difference(one, before[one], after[one]) for one in shared if before[one] != after[one]]
