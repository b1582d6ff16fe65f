"""A history as a section: what it found, and a figure for each implementation."""

import statistics
from collections import Counter
from collections.abc import Iterator
from textwrap import shorten

from fairlap.analysis.history import History, Shift
from fairlap.analysis.series import model
from fairlap.report.blocks import Block, Bullets, Section, Table
from fairlap.report.comparison import describe_failure, describe_run, short_name
from fairlap.report.figures.course import course_figure
from fairlap.report.numbers import count, percent

_NOTE_LETTERS = 40


def history_findings(history: History) -> Section:
    return Section(model(history.runs[0]), [Bullets(list(_sentences(history)))])


def history_section(history: History) -> Section:
    findings = history_findings(history)
    ticks = [short_name(run) for run in history.runs]
    families = {family.name: family for run in history.runs for family in run.families}
    blocks: list[Block] = [
        course_figure(history, families[str(family)], str(impl), rows, ticks)
        for (family, impl), rows in history.speedups.groupby(["family", "impl"], sort=False)
    ]
    rows = [
        [run.provenance.started, name]
        for run, name in zip(history.runs, _names(history), strict=True)
    ]
    runs = Table("Runs", ["started", "run"], rows, labels=2, folded=True)
    return Section(findings.title, [*findings.blocks, *blocks, runs])


def _names(history: History) -> list[str]:
    """Each run's commit, with its folder and note where the commit does not tell it apart."""
    names = [describe_run(run) for run in history.runs]
    uses = Counter(run.provenance.commit for run in history.runs)
    for number, (run, folder) in enumerate(zip(history.runs, history.folders, strict=True)):
        if uses[run.provenance.commit] > 1:
            note = run.settings.note and shorten(run.settings.note, _NOTE_LETTERS)
            details = filter(None, [folder or run.provenance.started, note])
            names[number] += f" ({', '.join(details)})"
    return names


def _sentences(history: History) -> Iterator[str]:
    names = _names(history)
    yield f"{count(len(names), 'run')}, pinned to {names[history.pinned]}."
    for step in history.steps:
        yield f"Step at {names[step.stop]}, after {names[step.start]}: {_describe(step)}."
    for drift in history.drifts:
        span = f"from {names[drift.start]} to {names[drift.stop]}"
        yield f"Slow drift {span}, apart from any steps: {_describe(drift)}."
    for shift in history.standing:
        last, pinned = names[shift.stop], names[shift.start]
        yield f"At {last}, still slower than at {pinned}: {_describe(shift)}."
    if history.broken:
        yield f"At {names[-1]}, wrong or in error: {count(history.broken, 'measurement')}."
    if len(names) > 1 and history.unmatched:
        times = count(history.unmatched, "gated time")
        yield f"At {names[-1]}, not compared because the case or its input is new: {times}."
    if history.held_to_later:
        times = count(history.held_to_later, "gated time")
        yield f"Held to a later run, because the pinned one lacks the case or its input: {times}."
    gate = history.comparison
    if gate.failed and gate.failing_gaps:
        latest = describe_run(gate.new.header)
        yield f"At {latest}, {describe_failure(gate)}. The first: {gate.failing_gaps[0].reason}."
    for why in history.obstacles:
        yield f"At {names[-1]}, no verdict: {why}."
    if history.retired:
        yield "This hardware is no longer measured, so it does not decide the exit code."
    elif len(names) > 1 and not (history.steps or history.failed or history.obstacles):
        yield "No step, and no drift."


def _describe(shift: Shift) -> str:
    mean = statistics.geometric_mean(shift.ratios.values())
    key, most = (max if mean > 1 else min)(shift.ratios.items(), key=lambda item: item[1])
    cases = count(len({key[:2] for key in shift.ratios}), "case")
    return (
        f"the time of {shift.impl} is {percent(mean)} in {cases}, and {percent(most)} in "
        f"{key.experiment} ({key.case}, {key.timer} timer)"
    )
