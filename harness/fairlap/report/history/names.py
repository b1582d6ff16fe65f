"""What to call each run of a history."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from textwrap import shorten

from fairlap.analysis.history import History
from fairlap.analysis.versions import changed_platform, changed_sources, sources_of

_NOTE_LETTERS = 40


@dataclass(frozen=True)
class RunName:
    date: str  # with the time too, if another run has that day
    version: str  # of the source that the history follows, which is the one that changes most
    details: str  # every source that changes, and whatever else tells the run apart

    def __str__(self) -> str:
        return f"{self.date} ({self.details})" if self.details else self.date


def names_of(history: History) -> list[RunName]:
    starts = [
        datetime.fromisoformat(run.provenance.started).astimezone(UTC) for run in history.runs
    ]
    days = Counter(start.date() for start in starts)
    sources = [sources_of(run) for run in history.runs]
    versions = Counter(
        part for part, _ in dict.fromkeys(one for own in sources for one in own.items())
    )
    followed = [part for part, count in versions.most_common() if count > 1] or list(versions)[:1]
    texts = [{part: own[part].text for part in followed if part in own} for own in sources]
    uses = Counter(tuple(own.items()) for own in texts)

    names = []
    for run, folder, start, own in zip(history.runs, history.folders, starts, texts, strict=True):
        details = [f"{part} {text}" for part, text in own.items()]
        if uses[tuple(own.items())] > 1:
            details += filter(None, [folder, shorten(run.settings.note, _NOTE_LETTERS)])
        date = start.strftime("%Y-%m-%d" + " %H:%M" * (days[start.date()] > 1))
        names.append(RunName(date, next(iter(own.values()), ""), ", ".join(details)))
    return names


def what_changed(history: History, start: int, stop: int) -> str:
    runs = history.runs[start], history.runs[stop]
    changes = [*changed_sources(*runs), *changed_platform(*runs)]
    return "; ".join(map(str, changes)) or "nothing that a run records"
