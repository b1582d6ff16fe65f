"""Formats data frames as tables of text."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from fairlap.analysis.tables import fair_pairs, summarise
from fairlap.report.blocks import Table
from fairlap.report.numbers import number, speedup_text, speedup_with_interval, with_interval
from fairlap.results.records import TIMERS, FamilyInfo

_LAUNCHES = "launches"
ABSENT = "–"
WITH_PYTHON = "†"  # marks a time that includes Python


def role(name: str, reference: bool, baselines: Sequence[str]) -> str:
    return "reference" if reference else "baseline" if name in baselines else "contender"


def labels_of(family: FamilyInfo) -> dict[str, str]:
    return {impl.name: impl.label for impl in family.implementations}


def labelled(frame: pd.DataFrame, family: FamilyInfo) -> pd.DataFrame:
    """The frame with each implementation's label in place of its name."""
    names = [column for column in ("impl", "baseline") if column in frame]
    return frame.assign(**{name: frame[name].map(labels_of(family)) for name in names})


def summary(family: FamilyInfo, speedups: pd.DataFrame, caption: str) -> Table:
    ranges = summarise(speedups[speedups["family"] == family.name]).to_dict("records")
    pairs, labels = list(fair_pairs(family)), labels_of(family)
    rows = [
        [
            *(labels[row["impl"]], labels[row["baseline"]], row["timer"]),
            *(speedup_text(row[column]) for column in ("geometric_mean", "least", "most")),
            f"{row['losses']} of {row['cases']}",
        ]
        for row in sorted(ranges, key=lambda row: pairs.index((row["impl"], row["baseline"])))
    ]
    header = ["implementation", "over", "timer", "geometric mean", "least", "most", "cases lost"]
    return Table(caption, header, rows, labels=3)


def summary_of(family: FamilyInfo, speedups: pd.DataFrame) -> Table:
    """For one implementation's speedups. Without its name in each row, they fit a narrow screen."""
    table = summary(family, speedups, f"Speedups of {speedups['impl'].iloc[0]}")
    return replace(table, header=table.header[1:], rows=[row[1:] for row in table.rows], labels=2)


def losses(impl: str, speedups: pd.DataFrame) -> Table:
    rows = [
        [row["baseline"], row["timer"], row["experiment"], row["case"], speedup_cell(row)]
        for row in speedups[speedups["ci_high"] < 1].sort_values("speedup").to_dict("records")
    ]
    header = ["winner", "timer", "experiment", "case", f"speedup of {impl}"]
    return Table(f"Every case that {impl} loses", header, rows, labels=4, folded=True)


def overview(family: FamilyInfo, experiment: str, times: pd.DataFrame) -> Table:
    """An experiment's medians, under the one timer that CPU and GPU code share."""
    computing = [
        i.name for i in family.implementations if i.covers == "compute" and not i.reference
    ]
    shown = times[(times["experiment"] == experiment) & times["impl"].isin(computing)]
    shown = shown[(shown["timer"] == "wall") & (shown["status"] != "skipped")]
    return _pivot(f"{experiment}: µs, wall timer", shown, ["case"], "impl", median_cell)


def time_tables(times: pd.DataFrame) -> Iterator[Table]:
    """The timers side by side, for the implementations that ran in any case."""
    shown = times[times["impl"].isin(times.loc[times["status"] != "skipped", "impl"])]
    if len(shown):
        counts = shown.dropna(subset="launches").assign(timer=_LAUNCHES)
        yield _pivot(
            "Time in µs, and launches per call",
            pd.concat([shown, counts]),
            ["case", "impl"],
            "timer",
            lambda row: f"{row['launches']:.0f}" if row["timer"] == _LAUNCHES else _time_cell(row),
            order=[*TIMERS, _LAUNCHES],
        )


def speedup_tables(speedups: pd.DataFrame) -> Iterator[Table]:
    for impl, rows in speedups.groupby("impl", sort=False):
        marked = rows.assign(case=rows["case"].where(rows["has_work"], rows["case"] + " (no work)"))
        labels = ["case", "baseline"]
        yield _pivot(f"Speedup of {impl}", marked, labels, "timer", speedup_cell, order=TIMERS)


def part_tables(parts: pd.DataFrame) -> Iterator[Table]:
    for timer, rows in parts.groupby("timer", sort=False):
        caption = f"Where the time goes, in µs, {timer} timer"
        yield _pivot(caption, rows, ["case", "impl"], "part", _time_cell)


def median_cell(row: Any) -> str:
    if row["status"] != "ok":
        return str(row["status"])
    return number(row["median_us"]) + str(WITH_PYTHON * row["with_python"])


def speedup_cell(row: Any) -> str:
    return speedup_with_interval(row["speedup"], row["ci_low"], row["ci_high"])


def _time_cell(row: Any) -> str:
    if row.get("status", "ok") != "ok":
        return str(row["status"])
    python = WITH_PYTHON * row.get("with_python", False)
    return with_interval(row["median_us"], row["ci_low_us"], row["ci_high_us"], python)


def _pivot(
    caption: str,
    frame: pd.DataFrame,
    labels: list[str],
    heading: str,
    cell: Callable[[Any], str],
    order: Sequence[str] = (),
) -> Table:
    """Rows keep the order in which they first appear, and so do columns without an `order`."""
    cells: dict[tuple[str, ...], dict[str, str]] = {}
    for row in frame.to_dict("records"):
        cells.setdefault(tuple(row[label] for label in labels), {})[row[heading]] = cell(row)
    columns = list(dict.fromkeys(column for line in cells.values() for column in line))
    if order:
        columns.sort(key=order.index)
    rows = [[*key, *(line.get(name, ABSENT) for name in columns)] for key, line in cells.items()]
    return Table(caption, [*labels, *columns], rows, labels=len(labels), folded=True)
