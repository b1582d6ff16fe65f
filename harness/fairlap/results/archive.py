"""A folder of many runs. A hundred would fill gigabytes, so each is read only when it is needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from fairlap.errors import FairlapError
from fairlap.results.folder import HEADER, MEASUREMENTS, read_header, read_run
from fairlap.results.records import FORMAT_VERSION, CaseRecord, Header, Run

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class StoredRun:
    folder: Path
    header: Header

    @property
    def cases(self) -> list[CaseRecord]:
        try:
            return read_run(self.folder).cases
        except FairlapError as error:
            raise _Unreadable(self, error) from None


AnyRun = Run | StoredRun


def whole(run: AnyRun) -> Run:
    """The run with its cases in memory."""
    return Run(run.header, run.cases)


class _Unreadable(FairlapError):
    def __init__(self, run: StoredRun, error: FairlapError) -> None:
        super().__init__(str(error))
        self.run = run


class Archive:
    """Every run at any depth below a folder."""

    def __init__(self, folder: Path) -> None:
        self.runs: list[StoredRun] = []
        self.damaged: dict[Path, FairlapError] = {}
        files = (path for name in (HEADER, MEASUREMENTS) for path in folder.rglob(name))
        for one in sorted({path.parent for path in files}):
            try:
                header = read_header(one)
                if header.format_version < FORMAT_VERSION:
                    header = read_run(one).header  # a migration needs the cases
                self.runs.append(StoredRun(one, header))
            except FairlapError as error:
                self.damaged[one] = error
        if not (self.runs or self.damaged):
            raise FairlapError(
                f"{folder} holds no run. Give the folder that runs are written under."
            )
        # A job that died before its first file. Once a run has followed, it is of no interest.
        homes = {run.folder.parent for run in self.runs if run.folder != folder}
        for one in sorted(path for home in homes for path in home.iterdir() if path.is_dir()):
            if not any(one.iterdir()) and all(_is_later(one, run) for run in self.runs):
                self.damaged[one] = FairlapError(f"{one} is empty. Remove it, if it is no run.")

    def study(self, function: Callable[[Sequence[StoredRun]], T]) -> T:
        """Calls `function` on the runs, and again without each one that turns out to be damaged."""
        while True:
            try:
                return function(self.runs)
            except _Unreadable as error:
                self.runs.remove(error.run)
                self.damaged[error.run.folder] = error

    def damaged_since_the_last_run(self) -> list[Path]:
        latest = max(self.runs, key=lambda run: run.header.provenance.started, default=None)
        return [one for one in self.damaged if not latest or _is_later(one, latest)]

    def damaged_before_the_first_run(self) -> list[Path]:
        first = min(self.runs, key=lambda run: run.header.provenance.started, default=None)
        return [one for one in self.damaged if first and not _is_later(one, first)]


def _is_later(damaged: Path, run: StoredRun) -> bool:
    try:
        return read_header(damaged).provenance.started >= run.header.provenance.started
    except FairlapError:  # it has no date but that of its files
        return _last_written(damaged) >= _last_written(run.folder)


def _last_written(folder: Path) -> float:
    return max(path.stat().st_mtime for path in [*folder.iterdir()] or [folder])
