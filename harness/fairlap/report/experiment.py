"""An experiment's section: what it holds, its figures, and its tables."""

from collections.abc import Iterator

from fairlap.analysis.findings import featured_impl
from fairlap.analysis.tables import summarise
from fairlap.report import tables
from fairlap.report.blocks import Block, Paragraph, Section
from fairlap.report.figures.heat_map import LARGEST_SIDE, heat_map
from fairlap.report.figures.overhead import overhead_figure
from fairlap.report.figures.times import MOST_BARRED_CASES, bar_figure, sweep_figure
from fairlap.report.numbers import ratio_range
from fairlap.report.study import Study

_NAMED_CASES = 8


def experiment_section(study: Study) -> Section:
    info, featured = study.info, featured_impl(study.family, study.times)
    blocks: list[Block] = [Paragraph(info.description)] if info.description else []
    if facts := " ".join(_facts(study, featured)):
        blocks.append(Paragraph(facts))
    if len(study.timed):
        blocks += _figures(study, featured)
    else:
        blocks.append(Paragraph("Nothing was timed. The top of this report says why."))
    blocks += [*tables.time_tables(study.times), *tables.speedup_tables(study.speedups)]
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
    ranges = summarise(study.speedups[study.speedups["impl"] == featured])
    if spans := [
        f"{ratio_range(row['least'], row['most'])} over {row['baseline']} ({row['timer']})"
        for row in ranges.drop_duplicates("baseline").to_dict("records")
    ]:
        yield f"Speedup of {featured}: {'; '.join(spans)}."


def _figures(study: Study, featured: str | None) -> Iterator[Block]:
    if study.info.overhead and (figure := overhead_figure(study, study.info.overhead)):
        yield figure
    swept = [study.values(axis) for axis in study.info.swept]
    sides = [len(set(values.values())) for values in swept]
    numeric = all(len(values) == len(study.cases) for values in swept)
    if numeric and len(swept) == 1 and sides[0] > 2 and min(swept[0].values()) > 0:
        yield sweep_figure(study, study.info.swept[0])
    elif (
        featured
        and numeric
        and len(swept) == 2
        and sides[0] * sides[1] == len(study.cases) > 4
        and max(sides) <= LARGEST_SIDE
    ):
        yield heat_map(study, featured)
    else:
        yield bar_figure(study)
        if study.timed["case"].nunique() > MOST_BARRED_CASES:
            yield Paragraph(
                f"The figure has the first {MOST_BARRED_CASES} cases, and the tables all."
            )
