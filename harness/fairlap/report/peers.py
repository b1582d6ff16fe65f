"""Each family's featured kernel against the fastest peer of each case."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from fairlap.analysis.findings import featured_impl, gpu_peers, over_fastest
from fairlap.report.blocks import Block, Heading, Paragraph, Section, Table
from fairlap.report.figures.strips import peers_figure
from fairlap.report.numbers import count, number, ratio_range
from fairlap.report.order import in_reading_order
from fairlap.report.study import origin
from fairlap.report.tables import labels_of
from fairlap.results.records import FamilyInfo, Run

_COLUMNS = ["fastest peer", "cases", "geometric mean", "range", "slower in"]


@dataclass(frozen=True)
class Standing:
    family: FamilyInfo
    impl: str
    speedups: pd.DataFrame  # one row per case and timer, over that case's fastest peer

    def headline(self, timer: str = "cold") -> pd.DataFrame:
        """The cases that need no file of the user's, so that anyone can reproduce them."""
        return self.speedups[(self.speedups["timer"] == timer) & ~self.speedups["own_data"]]

    def sentence(self) -> str:
        rows = self.headline().drop_duplicates("input")
        if rows.empty:
            return f"{self.impl} was timed beside a peer only on files of your own."
        labels, losses = labels_of(self.family), int((rows["ci_high"] < 1).sum())
        by_peer = "; ".join(
            f"{number(statistics.geometric_mean(own))}× over {labels[str(peer)]} on {len(own)} "
            f"({ratio_range(own.min(), own.max())})"
            for peer, own in rows.groupby("baseline")["speedup"]
        )
        return (
            f"In geometric mean over {count(len(rows), 'input')}, {self.impl} is "
            f"{number(statistics.geometric_mean(rows['speedup']))}× as fast as the fastest peer "
            f"that was measured on each, under the cold timer. By peer: {by_peer}. It is slower "
            f"on {losses or 'none'}."
        )

    def by_experiment(self) -> Table:
        cold = self.speedups[self.speedups["timer"] == "cold"]
        rows = [
            [f"{name}{' (cross-check on data files)' if own_data else ''}", *self._cells(own)]
            for (own_data, name), own in cold.groupby(["own_data", "experiment"], sort=False)
        ]
        rows.sort(key=lambda row: "cross-check" in row[0])
        caption = f"Speedup of {self.impl} over the fastest peer of each case, cold timer"
        return Table(caption, ["experiment", *_COLUMNS], rows, labels=2)

    def by_timer(self) -> Table:
        rows = [
            [timer, *self._cells(own.drop_duplicates("input"))]
            for timer in ("cold", "warm", "call")  # a peer in Python has no fair wall time
            if len(own := self.headline(timer))
        ]
        caption = f"Speedup of {self.impl} over the fastest peer that each timer has"
        return Table(caption, ["timer", *_COLUMNS], rows, labels=2)

    def _peers(self, rows: pd.DataFrame) -> str:
        labels = labels_of(self.family)
        return " or ".join(labels[str(peer)] for peer in rows["baseline"].value_counts().index)

    def _cells(self, rows: pd.DataFrame) -> list[str]:
        ratios = rows["speedup"]
        return [
            self._peers(rows),
            str(len(rows)),
            f"{number(statistics.geometric_mean(ratios))}×",
            ratio_range(ratios.min(), ratios.max()),
            str((rows["ci_high"] < 1).sum()),
        ]


def standings(run: Run, times: pd.DataFrame, speedups: pd.DataFrame) -> Iterator[Standing]:
    for family in run.header.families:
        impl = featured_impl(family, times[times["family"] == family.name])
        own = speedups[(speedups["family"] == family.name) & (speedups["impl"] == impl)]
        rows = over_fastest(own, gpu_peers(family))
        if impl and (rows["timer"] == "cold").any():
            names = in_reading_order(rows["experiment"].unique())
            yield Standing(family, impl, pd.concat(rows[rows["experiment"] == n] for n in names))


def peer_sections(run: Run, times: pd.DataFrame, speedups: pd.DataFrame) -> Iterator[Section]:
    blocks: list[Block] = []
    for standing in standings(run, times, speedups):
        blocks += (
            Heading(f"{standing.family.name}: {standing.impl}"),
            Paragraph(standing.sentence()),
        )
        if len(headline := standing.headline()):
            blocks.append(peers_figure(standing.family, headline, origin(run)))
        blocks += (table for table in (standing.by_experiment(), standing.by_timer()) if table.rows)
    if blocks:
        yield Section("The kernels against their peers", blocks)
