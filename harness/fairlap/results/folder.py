"""Writes and reads a run folder: run.json, and measurements.jsonl with one line per case."""

import fcntl
import itertools
import os
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

import msgspec

from fairlap.common.output import staging_path, write_whole
from fairlap.errors import FairlapError
from fairlap.results.migration import migrate_from_version_1, migrate_from_version_2
from fairlap.results.records import FORMAT_VERSION, CaseRecord, Header, Place, Run

HEADER = "run.json"
MEASUREMENTS = "measurements.jsonl"
_REPLACED = "replaced.jsonl"

T = TypeVar("T")


def claim_default_folder(parent: Path | None = None) -> Path:
    stamp = datetime.now(UTC).strftime("%Y%m%d-%H%M%S")
    folder, numbers = Path(parent or "results", stamp), itertools.count(2)
    while True:
        with suppress(FileExistsError):  # another run began in the same second
            folder.mkdir(parents=True)
            return folder
        if not folder.parent.is_dir():
            raise FairlapError(f"{folder.parent} is not a folder. Give an --out.")
        folder = folder.with_name(f"{stamp}-{next(numbers)}")


def refuse_used(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or not all(map(_is_leftover, folder.iterdir()))):
        raise _in_use(folder)


def _is_leftover(path: Path) -> bool:
    """Whether it is a file left by a run that died before it stored its header."""
    staged = (staging_path(path.with_name(name)) for name in (HEADER, MEASUREMENTS))
    return path in staged or (path.name == MEASUREMENTS and not path.stat().st_size)


def refuse_stored(path: Path) -> None:
    if path.name in (HEADER, MEASUREMENTS) and path.exists():
        raise FairlapError(f"{path} is part of a run. Give another --out.")


def _in_use(folder: Path) -> FairlapError:
    resume = ", or finish it with --resume" if (folder / HEADER).is_file() else ""
    return FairlapError(
        f"{folder} is in use, and a run never overwrites. Give a new --out{resume}."
    )


class RunWriter:
    """Locks a run folder and writes to it. Without `header`, it resumes the run there."""

    def __init__(self, folder: Path, header: Header | None = None) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self._lock = (folder / MEASUREMENTS).open("ab")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise FairlapError(f"another run is writing to {folder}. Give a new --out.") from None
        self._ends_in_a_line = header is not None
        if header:
            refuse_used(folder)
            self.write_header(header)

    def write_header(self, header: Header) -> None:
        write_whole({self._folder / HEADER: _encode_header(header)})

    def append(self, case: CaseRecord) -> None:
        if not self._ends_in_a_line:
            self._repair_last_line()
        with (self._folder / MEASUREMENTS).open("ab") as file:
            file.write(msgspec.json.encode(case) + b"\n")

    def close(self) -> None:
        self._lock.close()

    def _repair_last_line(self) -> None:
        """Removes a half-written last line, or adds the newline that a whole one lacks."""
        text = (self._folder / MEASUREMENTS).read_bytes()
        last = text.rpartition(b"\n")[2]
        try:
            _decode(last, CaseRecord, MEASUREMENTS)
            os.write(self._lock.fileno(), b"\n")
        except FairlapError:
            self._lock.truncate(len(text) - len(last))
        self._ends_in_a_line = True


def write_run(run: Run, folder: Path) -> None:
    refuse_used(folder)
    cases = msgspec.json.Encoder().encode_lines(run.cases)
    write_whole({folder / MEASUREMENTS: cases, folder / HEADER: _encode_header(run.header)})


def _encode_header(header: Header) -> bytes:
    return msgspec.json.format(msgspec.json.encode(header)) + b"\n"


class _Versioned(msgspec.Struct):
    format_version: int


def read_header(folder: Path) -> Header:
    for name in (HEADER, MEASUREMENTS):
        if not (folder / name).is_file():
            raise FairlapError(f"{folder} has no {name}. Give a folder that `fairlap run` wrote.")
    place, text = str(folder / HEADER), (folder / HEADER).read_bytes()
    version = _decode(text, _Versioned, place).format_version
    if version > FORMAT_VERSION:
        raise FairlapError(
            f"{place} has format version {version}, and this fairlap reads up to "
            f"{FORMAT_VERSION}. Upgrade fairlap."
        )
    header = _decode(text, Header, place)
    if not {one.family for one in header.experiments} <= {one.name for one in header.families}:
        raise _damaged(place, "an experiment has no family")
    return header


def read_run(folder: Path) -> Run:
    header = read_header(folder)
    known = {(f.name, impl.name) for f in header.families for impl in f.implementations}
    families = {experiment.name: experiment.family for experiment in header.experiments}
    cases: dict[Place, CaseRecord] = {}
    with (folder / MEASUREMENTS).open("rb") as file:
        for number, line in enumerate(file, 1):
            place = f"{file.name}:{number}"
            try:
                case = _decode(line, CaseRecord, place)
            except FairlapError:
                # An unfinished last line is a case that a killed run never recorded.
                if line.strip() and line.endswith(b"\n"):
                    raise
                continue
            impls = {(case.family, one.impl) for one in case.measurements}
            if families.get(case.experiment) != case.family or not impls <= known:
                raise _damaged(place, f"it does not belong with {HEADER}")
            if cases.setdefault(case.place, case) is not case:
                raise _damaged(place, "it repeats an earlier case")
    run = Run(header, list(cases.values()))
    if header.format_version < 2:
        migrate_from_version_1(run)
    if header.format_version < 3:
        migrate_from_version_2(run)
    return run


def reopen_cases(folder: Path, places: Collection[Place]) -> None:
    """Moves these cases to a file of their own, so that --resume measures them again."""
    kept: list[bytes] = []
    moved: list[bytes] = []
    for line in (folder / MEASUREMENTS).read_bytes().splitlines(keepends=True):
        case = _decode(line, CaseRecord, MEASUREMENTS)
        (moved if case.place in places else kept).append(line)
    write_whole({folder / _REPLACED: b"".join(moved), folder / MEASUREMENTS: b"".join(kept)})


def _decode(text: bytes, kind: type[T], place: str) -> T:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise _damaged(place, error) from None


def _damaged(place: str, cause: object) -> FairlapError:
    return FairlapError(f"{place} is damaged ({cause}). Restore it, or run again.")
