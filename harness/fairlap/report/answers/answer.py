"""What the answers share."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass

from fairlap.analysis.caveats import is_host_busy
from fairlap.report.blocks import Block, Figure, Paragraph, Section, Table
from fairlap.report.study import is_as_shipped
from fairlap.results.records import Run

HOST_WAS_BUSY = "Not answered: the host was busy, which slows CPU code most. Measure again."


@dataclass(frozen=True)
class Answer:
    question: str
    sentence: str
    table: Table | None = None
    figure: Callable[[], Figure] | None = None  # a function, because drawing is slow

    def section(self) -> Section:
        blocks: list[Block] = [Paragraph(self.sentence)]
        blocks += [self.table] if self.table else []
        return Section(self.question, blocks + ([self.figure()] if self.figure else []))


def unanswered(question: str, run: Run, experiments: Collection[str]) -> Answer:
    if not run.header.provenance.gpu:
        return Answer(question, "Not answered: this run has no GPU times.")
    planned = {e.name: len(e.cases) for e in run.header.experiments if is_as_shipped(run, e.name)}
    if absent := [name for name in experiments if name not in planned]:
        return Answer(question, f"Not answered: it needs {', '.join(absent)}, as shipped.")
    whole = Counter(
        case.experiment for case in run.cases if all(m.status == "ok" for m in case.measurements)
    )
    lacking = [name for name in experiments if whole[name] < planned[name]] or experiments
    return Answer(question, f"Not answered: some times of {', '.join(lacking)} are missing.")


def part_of(run: Run, experiments: Collection[str]) -> Run:
    """The cases of those experiments, unless the user changed them."""
    kept = {name for name in experiments if is_as_shipped(run, name)}
    return Run(run.header, [case for case in run.cases if case.experiment in kept])


def had_busy_host(run: Run) -> bool:
    return any(map(is_host_busy, run.cases))
