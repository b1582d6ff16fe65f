"""What a history found, in words."""

from collections.abc import Iterator

from fairlap.analysis.history import History, Shift
from fairlap.report.blocks import Block, Bullets, Paragraph, Section
from fairlap.report.comparison import describe_failure
from fairlap.report.history.bisection import bisections
from fairlap.report.history.names import RunName, names_of, what_changed
from fairlap.report.numbers import count, percent

# Runs that would miss a step of this size cannot be said to show that there is none.
_MAX_HIDDEN_STEP = 1.3


def history_findings(history: History) -> Section:
    names = names_of(history)
    steps = [block for step in history.steps for block in step_blocks(history, step, names)]
    return Section(history.hardware, [verdict(history, names), *steps])


def verdict(history: History, names: list[RunName]) -> Bullets:
    return Bullets(list(_sentences(history, names)))


def step_blocks(history: History, step: Shift, names: list[RunName]) -> list[Block]:
    when = f"Step on {names[step.stop]}, after {names[step.start]}"
    changed = what_changed(history, step.start, step.stop)
    text = f"{when}: {_describe(step)}. What changed: {changed}."
    return [Paragraph(text), *bisections(history, step)]


def _sentences(history: History, names: list[RunName]) -> Iterator[str]:
    latest = names[-1]
    yield f"{count(len(names), 'run')}, pinned to {names[history.pinned]}."
    for drift in history.drifts:
        span = f"from {names[drift.start]} to {names[drift.stop]}"
        yield f"Slow drift {span}, apart from any steps: {_describe(drift)}."
    for shift in history.standing:
        yield f"On {latest}, still slower than on {names[shift.start]}: {_describe(shift)}."
    if history.broken:
        yield f"On {latest}, wrong or in error: {count(history.broken, 'measurement')}."
    if len(names) > 1 and history.unmatched:
        times = count(history.unmatched, "gated time")
        yield f"On {latest}, not compared because the case, input or clock is new: {times}."
    if history.held_to_later:
        times = count(history.held_to_later, "gated time")
        yield f"Held to a later run, because the pinned one lacks the case or its input: {times}."
    for cause, runs in history.breaks.items():
        where = f"in {count(len(runs), 'run')}, first on {names[runs[0]]}"
        yield f"Some times were not compared with earlier ones {where}: {cause}."
    gate = history.comparison
    if gate.failed and gate.failing_gaps:
        gap = gate.failing_gaps[0]
        first = f"{gap.impl} in {gap.experiment} ({gap.case})"
        yield f"On {latest}, {describe_failure(gate)}. The first is {first}: {gap.reason}."
    for why in history.obstacles:
        yield f"On {latest}, no verdict: {why}."
    if history.retired:
        yield "This hardware is no longer measured, so it does not decide the exit code."
    elif history.hidden_step and history.hidden_step > _MAX_HIDDEN_STEP:
        size = "even a doubling"
        if history.hidden_step < 2:
            size = f"a step of {history.hidden_step - 1:.0%}"
        times = "other times" if history.steps or history.failed else "the times"
        yield (
            f"These runs cannot tell whether {times} have changed: in a quarter of the gated "
            f"times, {size} would not show. That takes full runs, on the GPU of a quiet machine."
        )
    elif history.hidden_step and not (history.steps or history.failed or history.obstacles):
        yield f"No step, and no drift{', in the other times' * bool(history.breaks)}."


def _describe(shift: Shift) -> str:
    key, most = shift.extreme
    mean = f"{percent(shift.mean)} in {shift.cases:,} cases, and " * (shift.cases > 1)
    where = f"{key.experiment} ({key.case}, {key.timer} timer)"
    return f"the time of {shift.impl} is {mean}{percent(most)} in {where}"
