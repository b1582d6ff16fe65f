"""An experiment's page: what it holds, its figure, and its tables."""

from collections.abc import Iterator

from fairlap.analysis.caveats import caveats_of, not_measured
from fairlap.analysis.findings import featured_impl
from fairlap.report import tables, terms
from fairlap.report.blocks import Block, Bullets, Figure, Page, Paragraph, Section
from fairlap.report.call_cost import call_cost_sections
from fairlap.report.figures.heat_map import LARGEST_SIDE, heat_map
from fairlap.report.figures.overhead import overhead_figure
from fairlap.report.figures.times import MOST_BARRED_CASES, bar_figure, sweep_figure
from fairlap.report.ownership import EXPERIMENTS, safe_stem
from fairlap.report.study import Study, origin
from fairlap.results.records import Run

_NAMED_CASES = 8


def experiment_page(study: Study) -> Page:
    info, family, run = study.info, study.family, study.run
    about: list[Block] = [Paragraph(info.description)] if info.description else []
    caveats = caveats_of(run, study.cases, study.timers, [info.name])
    about.append(Paragraph(" ".join([*_facts(study), f"Measured on {origin(run)}.", *caveats])))
    if len(study.timed):
        names = set(study.timed["impl"])
        about += terms.implementations(family, names, "What is timed"), terms.terms(study.timers)
    sections = [Section("What is measured", about)]
    if len(study.timed):
        sections += *call_cost_sections(run, study.times), Section("Results", [*_results(study)])
    if untimed := not_measured(Run(run.header, study.cases)):
        sections.append(Section("Not timed", [Bullets(untimed)]))
    return Page(EXPERIMENTS + safe_stem(info.name), info.title, sections, info.name)


def _results(study: Study) -> Iterator[Block]:
    family, featured = study.family, featured_impl(study.family, study.times)
    yield experiment_figure(study, featured)
    if study.timed["case"].nunique() > MOST_BARRED_CASES:
        yield Paragraph(f"A figure names at most {MOST_BARRED_CASES} cases.")
    impls = study.speedups["impl"]
    if len(own := study.speedups[(impls == featured) & study.speedups["has_work"]]):
        yield tables.summary_of(family, own)
    yield Paragraph(terms.MARKS)
    # One baseline's speedup over another is left to `fairlap table --over`.
    speedups = study.speedups[(impls == featured) | ~impls.isin(family.baselines)]
    yield from tables.time_tables(tables.labelled(study.times, family))
    yield from tables.speedup_tables(tables.labelled(speedups, family))
    yield from tables.part_tables(study.parts)


def _facts(study: Study) -> Iterator[str]:
    if study.fixed:
        yield f"In every case: {study.fixed}."
    if early := [
        f"{100 * case.needed_bytes / case.valid_bytes:.2g}%"
        + f" with {study.labels[case.case]}" * bool(study.info.swept)
        for case in study.cases
        if case.needed_bytes < case.valid_bytes / 2
    ]:
        which = "; ".join(early) if len(early) <= _NAMED_CASES else f"in {len(early)} of the cases"
        yield f"Only part of the input needs to be read: {which}."
    if files := sorted({kind for case in study.cases for kind in case.data}):
        yield f"Cases on --{' or --'.join(files)} files are cross-checks, and in no headline."


def experiment_figure(study: Study, featured: str | None) -> Figure:
    """The one figure that suits the experiment's axes."""
    if study.info.overhead and (figure := overhead_figure(study, study.info.overhead)):
        return figure
    swept = [study.values(axis) for axis in study.info.swept]
    sides = [len(set(values.values())) for values in swept]
    numeric = all(len(values) == len(study.cases) for values in swept)
    is_grid = numeric and len(swept) == 2 and sides[0] * sides[1] == len(study.cases) > 4
    if featured and is_grid and max(sides) <= LARGEST_SIDE:
        return heat_map(study, featured)
    if numeric and len(swept) == 1 and sides[0] > 2 and min(swept[0].values()) > 0:
        return sweep_figure(study, _panels(study), study.info.swept[0])
    return bar_figure(study, _panels(study))


def _panels(study: Study) -> list[str]:
    """The timers to draw: those that show CPU code beside GPU code, or else the GPU's two."""
    on_gpu = study.timed.loc[study.timed["timer"] == "cold", "impl"]
    wanted = "cold", "warm" if study.timed["impl"].isin(on_gpu).all() else "wall"
    wanted = ("step", "wall") if "step" in study.timers else wanted
    return [timer for timer in wanted if timer in study.timers] or study.timers[:1]
