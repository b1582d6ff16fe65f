"""An experiment's section: what it holds, its figures, and its tables."""

from collections.abc import Iterator

from fairlap.analysis.findings import featured_impl
from fairlap.analysis.tables import summarise
from fairlap.report import tables
from fairlap.report.blocks import Block, Figure, Paragraph, Section
from fairlap.report.figures.heat_map import LARGEST_SIDE, heat_map
from fairlap.report.figures.overhead import overhead_figure
from fairlap.report.figures.times import MOST_BARRED_CASES, bar_figure, sweep_figure
from fairlap.report.numbers import ratio_range
from fairlap.report.study import Study

_NAMED_CASES = 8


def experiment_section(study: Study) -> Section:
    info, family, featured = study.info, study.family, featured_impl(study.family, study.times)
    blocks: list[Block] = [Paragraph(info.description)] if info.description else []
    if facts := " ".join(_facts(study, featured)):
        blocks.append(Paragraph(facts))
    if len(study.timed):
        blocks.append(experiment_figure(study, featured))
        if study.timed["case"].nunique() > MOST_BARRED_CASES:
            blocks.append(Paragraph(f"A figure names at most {MOST_BARRED_CASES} cases."))
    else:
        blocks.append(Paragraph("Nothing was timed. The top of this report says why."))
    # One baseline's speedup over another is left to `fairlap table --over`.
    impls = study.speedups["impl"]
    speedups = study.speedups[(impls == featured) | ~impls.isin(family.baselines)]
    blocks += tables.time_tables(tables.labelled(study.times, family))
    blocks += tables.speedup_tables(tables.labelled(speedups, family))
    blocks += tables.part_tables(study.parts)
    return Section(info.title if info.title == info.name else f"{info.title} ({info.name})", blocks)


def _facts(study: Study, featured: str | None) -> Iterator[str]:
    if study.fixed:
        yield f"Fixed: {study.fixed}."
    if early := [
        f"{case.case} ({100 * case.needed_bytes / case.valid_bytes:.2g}%)"
        for case in study.cases
        if case.needed_bytes < case.valid_bytes / 2
    ]:
        which = ", ".join(early) if len(early) <= _NAMED_CASES else f"{len(early)} of the cases"
        yield f"Only part of the input needs to be read in {which}."
    if files := sorted({kind for case in study.cases for kind in case.data}):
        yield f"Cases on --{' or --'.join(files)} files are cross-checks, and in no headline."
    own = study.speedups[study.speedups["impl"] == featured]
    ranges = summarise(tables.labelled(own, study.family))
    if spans := [
        f"{ratio_range(row['least'], row['most'])} over {row['baseline']} ({row['timer']})"
        for row in ranges.drop_duplicates("baseline").to_dict("records")
    ]:
        yield f"Speedup of {featured}: {'; '.join(spans)}."


def experiment_figure(study: Study, featured: str | None) -> Figure:
    """The one figure that suits the experiment's axes, under the first timer that it has."""
    if study.info.overhead and (figure := overhead_figure(study, study.info.overhead)):
        return figure
    swept = [study.values(axis) for axis in study.info.swept]
    sides = [len(set(values.values())) for values in swept]
    numeric = all(len(values) == len(study.cases) for values in swept)
    is_grid = numeric and len(swept) == 2 and sides[0] * sides[1] == len(study.cases) > 4
    if featured and is_grid and max(sides) <= LARGEST_SIDE:
        return heat_map(study, featured)
    timer = study.timers[0]
    if numeric and len(swept) == 1 and sides[0] > 2 and min(swept[0].values()) > 0:
        return sweep_figure(study, timer, study.info.swept[0])
    return bar_figure(study, timer)
