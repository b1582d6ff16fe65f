"""An overview for each model of GPU, which links to a page for each of its experiments."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fairlap.analysis.history import History, Shift, largest_first
from fairlap.analysis.tracks import Track
from fairlap.report.blocks import Block, Heading, Link, Links, Page, Paragraph, Section, Table
from fairlap.report.figures.course import course_figures
from fairlap.report.history.charts import case_charts, latest_times
from fairlap.report.history.findings import step_blocks, verdict
from fairlap.report.history.names import RunName, names_of, what_changed
from fairlap.report.numbers import count, percent
from fairlap.report.order import in_reading_order
from fairlap.report.ownership import EXPERIMENTS, refuse_foreign, safe_stem
from fairlap.report.render import write_pages

_OPEN_STEPS = 20


def write_site(histories: Sequence[History], folder: Path) -> list[Path]:
    refuse_foreign(folder)  # before the slow part, which is drawing
    sections, pages = [], []
    for history in histories:
        names = names_of(history)
        own = list(_experiment_pages(history, names))
        sections.append(Section(history.hardware, list(_overview(history, names, own))))
        pages += own
    return write_pages("fairlap history", sections, folder, pages)


def _overview(history: History, names: list[RunName], pages: list[Page]) -> Iterator[Block]:
    yield verdict(history, names)
    yield from _step_tables(history, names, _by_experiment(history.steps))
    yield Heading("Every case's time")
    yield Links([Link(page.title, page.stem, page.note) for page in pages])
    yield Heading("In the mean")
    yield from course_figures(history, [f"{name.date}\n{name.version}" for name in names])
    rows = [
        [
            name.date,
            folder,
            name.details,
            what_changed(history, number - 1, number) if number else "",
        ]
        for number, (name, folder) in enumerate(zip(names, history.folders, strict=True))
    ]
    header = ["started (UTC)", "folder", "version", "changed since the run before"]
    yield Table("Runs", header, rows[::-1], labels=4, folded=True)


def _by_experiment(steps: list[Shift]) -> list[Shift]:
    return largest_first(
        replace(
            step,
            ratios={key: ratio for key, ratio in step.ratios.items() if key.experiment == name},
            gated=[key for key in step.gated if key.experiment == name],
        )
        for step in steps
        for name in dict.fromkeys(key.experiment for key in step.ratios)
    )


def _step_tables(history: History, names: list[RunName], steps: list[Shift]) -> Iterator[Table]:
    header = ["experiment", "time", "implementation", "run", "what changed", "cases", "at most"]
    rows = []
    for step in steps:
        key, most = step.extreme
        place = key.experiment, percent(step.mean), step.impl, names[step.stop].date
        changed = what_changed(history, step.start, step.stop)
        rows.append([*place, changed, f"{step.cases:,}", percent(most)])
    links = {row[0]: _stem(history, row[0]) for row in rows}
    if rows:
        yield Table("Steps, largest first", header, rows[:_OPEN_STEPS], labels=5, links=links)
    if rest := rows[_OPEN_STEPS:]:
        caption = count(len(rest), "smaller step")
        yield Table(caption, header, rest, labels=5, folded=True, links=links)


def _experiment_pages(history: History, names: list[RunName]) -> Iterator[Page]:
    tracks: dict[str, list[Track]] = defaultdict(list)
    for track in history.tracks:
        tracks[track.key.experiment].append(track)
    about = {one.name: one for run in history.runs for one in run.experiments}
    every_step = _by_experiment(history.steps)
    for name in in_reading_order(tracks):
        steps = [step for step in every_step if step.extreme[0].experiment == name]
        told = [block for step in steps for block in step_blocks(history, step, names)]
        times: list[Block] = [
            Paragraph(f"{about[name].title}, on {history.hardware}. {about[name].description}"),
            case_charts(tracks[name], names, history.pinned),
            latest_times(tracks[name], names, history.pinned),
        ]
        sections = [*[Section("Steps, largest first", told)] * bool(steps), Section("Times", times)]
        note = about[name].title + f", with {count(len(steps), 'step')}" * bool(steps)
        yield Page(_stem(history, name), name, sections, note)


def _stem(history: History, experiment: str) -> str:
    return EXPERIMENTS + safe_stem(history.hardware.replace(" ", "_"), experiment)
