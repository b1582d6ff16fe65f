"""Each family's featured kernel against the fastest peer of each case."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from fairlap.analysis.findings import featured_impl, gpu_peers, over_fastest
from fairlap.report import terms
from fairlap.report.blocks import Block, Heading, Paragraph, Section, Table
from fairlap.report.figures.strips import peers_figure
from fairlap.report.numbers import count, faster, speedup_text
from fairlap.report.order import in_reading_order
from fairlap.report.study import family_context
from fairlap.report.tables import ABSENT, labels_of, summary_of
from fairlap.results.records import DEVICE_TIMERS, FamilyInfo, Run

_COLUMNS = ["cases", *DEVICE_TIMERS, "cases lost, cold", "cases lost, warm", "worst, either timer"]
_RULE = (
    "A peer is another GPU kernel for the same job. Where several share a line, each case is "
    "against the fastest of them under that timer. Cases on data files are in no mean here."
)


@dataclass(frozen=True)
class Standing:
    family: FamilyInfo
    impl: str
    titles: dict[str, str]  # of the experiments
    speedups: pd.DataFrame  # over every GPU baseline, on the cases that anyone can reproduce

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """The baselines that share a line, strongest first, with those of other projects ahead."""
        info = {impl.name: impl for impl in self.family.implementations}
        names = set(self.speedups["baseline"])
        timed = [info[one] for one in reversed(self.family.baselines) if one in names]
        found: dict[str, list[str]] = {}
        for impl in sorted(timed, key=lambda impl: not (impl.peer and impl.group)):
            found.setdefault(impl.group or impl.label, []).append(impl.name)
        return found

    @property
    def rival(self) -> str:
        """The first group, which the headline is over."""
        return next(iter(self.groups))

    def headline(self) -> pd.DataFrame:
        return over_fastest(self.speedups, self.groups[self.rival])

    def sentence(self) -> str:
        peers, members = self.rival, self.groups[self.rival]
        rows = self.headline().drop_duplicates(["input", "timer"])
        means = rows.groupby("timer")["speedup"].agg(statistics.geometric_mean)
        found = " and ".join(
            f"{faster(means[timer])} {timer}" for timer in DEVICE_TIMERS if timer in means
        )
        if members != [peers]:
            peers += f" ({'the fastest of ' * (len(members) > 1)}{', '.join(members)})"
        inputs = count(rows["input"].nunique(), "input")
        return f"Against {peers}, {self.impl} is {found}, in the mean over {inputs}."

    def table(self) -> Table:
        rows = []
        for name, members in self.groups.items():
            own = over_fastest(self.speedups, members)
            experiments = own.groupby("experiment", sort=False)
            lines = [(self.titles[str(one)], part) for one, part in experiments]
            if len(lines) > 1:
                lines = [("All", own), *(lines if name == self.rival else ())]
            rows += [[name, title, *_cells(part)] for title, part in lines]
        header = ["against", "experiment", *_COLUMNS]
        return Table(f"Speedup of {self.impl}", header, rows, labels=2)

    def by_peer(self) -> Table:
        members = self.groups[self.rival]
        labels, speedups = labels_of(self.family), self.speedups
        rows = [[labels[one], *_cells(speedups[speedups["baseline"] == one])] for one in members]
        caption = f"Speedup of {self.impl} over each peer of the first line, where that peer runs"
        return Table(caption, ["against", *_COLUMNS], rows if len(rows) > 1 else [])


def _cells(speedups: pd.DataFrame) -> list[str]:
    rows = speedups.drop_duplicates(["input", "timer"])
    by_timer = [rows[rows["timer"] == timer] for timer in DEVICE_TIMERS]
    return [
        str(rows["input"].nunique()),
        *(
            speedup_text(statistics.geometric_mean(t["speedup"])) if len(t) else ABSENT
            for t in by_timer
        ),
        *(str((one["ci_high"] < 1).sum()) for one in by_timer),
        speedup_text(rows["speedup"].min()),
    ]


def standings(run: Run, times: pd.DataFrame, speedups: pd.DataFrame) -> Iterator[Standing]:
    titles = {one.name: one.title for one in run.header.experiments}
    shown = speedups[
        speedups["timer"].isin(DEVICE_TIMERS) & speedups["has_work"] & ~speedups["own_data"]
    ]
    for family in run.header.families:
        impl = featured_impl(family, times[times["family"] == family.name])
        is_own = (shown["family"] == family.name) & (shown["impl"] == impl)
        rows = shown[is_own & shown["baseline"].isin(gpu_peers(family))]
        if impl and len(rows):
            names = in_reading_order(rows["experiment"].unique())
            yield Standing(
                family, impl, titles, pd.concat(rows[rows["experiment"] == n] for n in names)
            )


def peer_sections(run: Run, times: pd.DataFrame, speedups: pd.DataFrame) -> Iterator[Section]:
    blocks: list[Block] = []
    found = list(standings(run, times, speedups))
    for standing in found:
        family, headline = standing.family, standing.headline()
        peers = terms.implementations(family, set(standing.speedups["baseline"]), "The peers")
        blocks += Heading(f"{family.name}: {standing.impl}"), Paragraph(standing.sentence())
        blocks += (one for one in (peers, standing.table(), standing.by_peer()) if one.rows)
        context = family_context(run, family, DEVICE_TIMERS)
        placed = headline.assign(experiment=headline["experiment"].map(standing.titles))
        blocks.append(peers_figure(family, placed, standing.rival, context))
    blocks = [Paragraph(_RULE), *blocks] if blocks else []
    for family in run.header.families:  # one with no GPU peer has only its other baselines
        impl = featured_impl(family, times[times["family"] == family.name])
        own = speedups[(speedups["family"] == family.name) & (speedups["impl"] == impl)]
        if own["has_work"].any() and family not in [standing.family for standing in found]:
            blocks += Heading(f"{family.name}: {impl}"), summary_of(family, own)
    if blocks:
        yield Section("The kernels against their peers", blocks)
