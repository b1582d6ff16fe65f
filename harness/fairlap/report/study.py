"""A run, cut into its experiments."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from fairlap.analysis.caveats import caveats_of
from fairlap.analysis.plausibility import screened
from fairlap.analysis.tables import part_table
from fairlap.report import words
from fairlap.results.records import TIMERS, CaseRecord, ExperimentInfo, FamilyInfo, Run


def hardware(run: Run) -> str:
    gpu, cpu = run.header.provenance.gpu, run.header.provenance.cpu
    host = f"{cpu.model} ({cpu.cores} cores)"
    return f"{gpu.name} and {host}" if gpu else host


def origin(run: Run) -> str:
    """What a table or a figure must say of its run, to stand alone."""
    made = run.header.provenance
    commit = made.commit_id[:10] + "-dirty" * made.is_dirty
    text = f"{hardware(run)}, commit {commit or 'unknown'}"
    if run.header.settings.cccl and made.cccl:
        # Its commit if it has one, and otherwise the hash of its headers.
        text += ", CCCL " + re.sub(
            r".*(commit|headers) (\w{1,10})\w*(-dirty)?\)", r"\1 \2\3", made.cccl
        )
    return text


def context(
    run: Run,
    cases: Sequence[CaseRecord],
    timers: Collection[str] = TIMERS,
    covers: Collection[str] = (),
) -> str:
    """The run's origin, and under it any caveats about those cases."""
    return f"{origin(run)}\n{' '.join(caveats_of(run, cases, timers, covers))}".strip()


def family_context(run: Run, family: FamilyInfo, timers: Collection[str]) -> str:
    """For a figure that draws on all of a family's experiments."""
    names = [one.name for one in run.header.experiments if one.family == family.name]
    return context(run, [case for case in run.cases if case.family == family.name], timers, names)


def is_as_shipped(run: Run, experiment: str) -> bool:
    settings = run.header.settings
    return not (settings.overrides or f"{experiment}.toml" in settings.experiments)


@dataclass(frozen=True)
class Study:
    """One experiment, with its rows of the run's tables."""

    info: ExperimentInfo
    family: FamilyInfo
    run: Run  # all of it
    cases: list[CaseRecord]
    times: pd.DataFrame
    speedups: pd.DataFrame
    parts: pd.DataFrame

    @cached_property
    def timed(self) -> pd.DataFrame:
        return self.times[self.times["status"] == "ok"]

    @property
    def timers(self) -> list[str]:
        return [timer for timer in TIMERS if timer in set(self.timed["timer"])]

    @property
    def fixed(self) -> str:
        """The axes that every case shares."""
        if not self.cases:
            return ""
        case = self.cases[0]
        shared = [axis for axis in case.axes if axis not in self.info.swept]
        return words.describe(case, [axis for axis in shared if words.is_worth_naming(case, axis)])

    @property
    def context(self) -> str:
        """What a figure must say to stand alone."""
        return f"{context(self.run, self.cases, self.timers)}\n{self.fixed}".strip()

    @cached_property
    def labels(self) -> dict[str, str]:
        """Each case in words."""
        return {
            one.case: words.describe(one, self.info.swept) or self.info.title for one in self.cases
        }

    def values(self, axis: str) -> dict[str, float]:
        """By case, for the cases in which the axis is a number."""
        found = ((case.case, case.axes.get(axis)) for case in self.cases)
        return {
            case: value
            for case, value in found
            if isinstance(value, int | float) and not isinstance(value, bool)
        }


def studies(run: Run, times: pd.DataFrame, speedups: pd.DataFrame) -> Iterator[Study]:
    cases = defaultdict(list)
    for case in screened(run).cases:
        cases[case.experiment].append(case)
    frames = [
        (frame, frame.groupby("experiment").indices) for frame in (times, speedups, part_table(run))
    ]
    for info in run.header.experiments:
        own = (frame.iloc[rows.get(info.name, [])] for frame, rows in frames)
        yield Study(info, run.header.family(info.family), run, cases[info.name], *own)
