"""What does each of the RFC's five groups of cases gain over true CPU compute?"""

import statistics
from itertools import product

import pandas as pd

from fairlap.analysis.tables import ratio_table
from fairlap.report.answers.answer import HOST_WAS_BUSY, Answer, had_busy_host, part_of, unanswered
from fairlap.report.blocks import Figure, Table
from fairlap.report.claim import TIMER, read_claim
from fairlap.report.figures.groups import groups_figure
from fairlap.report.numbers import axis_text, number, ratio_range
from fairlap.report.study import origin
from fairlap.results.records import ExperimentInfo, Run

_QUESTION = "What does each of the five groups gain over true CPU compute?"
_NAMES = {
    "gpu_two_phase": "RFC's design",
    "gpu_fused": "ours",
    "cpu_serial": "serial CPU",
    "cpu_tuned": "tuned CPU",
}


def five_groups(run: Run) -> Answer:
    claim = read_claim("ngram")
    run, groups = part_of(run, claim.range_in), claim.range_in
    pairs = list(product(claim.kernels, claim.range_over))
    speedups = ratio_table(run, {"ngram": pairs})
    speedups = speedups[speedups["timer"] == TIMER]
    infos = {one.name: one for one in run.header.experiments if one.name in groups}
    planned = sum(len(one.cases) for one in infos.values())
    if len(infos) < len(groups) or len(speedups) < planned * len(pairs):
        return unanswered(_QUESTION, run, groups)
    if had_busy_host(run):
        return Answer(_QUESTION, HOST_WAS_BUSY)

    speedups = pd.concat(speedups[speedups["experiment"] == name] for name in groups)
    speedups = speedups[speedups["has_work"]]
    means = speedups.groupby(["impl", "baseline", "experiment"])["speedup"].agg(
        statistics.geometric_mean
    )
    spans = means.groupby(["impl", "baseline"]).agg(lambda of: ratio_range(of.min(), of.max()))
    serial, tuned = ([spans[impl, cpu] for impl in claim.kernels] for cpu in claim.range_over)
    lost = sum(means[claim.kernels[1], claim.range_over[1], name] < 1 for name in groups)
    sentence = (
        f"A tuned CPU beats our kernel in {lost} of the {len(groups)} groups. Ours is {tuned[1]} "
        f"as fast as the tuned CPU, and {serial[1]} as fast as a serial one. For the RFC's design, "
        f"those are {tuned[0]} and {serial[0]}."
    )
    rows = []
    for name in groups:
        with_work = speedups.loc[speedups["experiment"] == name, "case"].nunique()
        idle = len(infos[name].cases) - with_work
        cases = (
            f"{with_work}; in {idle} more the budget allows no draft" if idle else str(with_work)
        )
        rows.append([infos[name].title, cases, *(f"{number(means[*p, name])}×" for p in pairs)])
    header = ["group", "cases", *(f"{_NAMES[impl]} over {_NAMES[cpu]}" for impl, cpu in pairs)]
    caption = (
        f"Geometric mean of the speedup, {TIMER} timer. The RFC's design is {claim.kernels[0]}, "
        f"and ours {claim.kernels[1]}"
    )

    def figure() -> Figure:
        ticks = {
            (case.experiment, case.case): ", ".join(
                axis_text(case.axes[axis]) for axis in infos[case.experiment].swept
            )
            for case in run.cases
        }
        placed = speedups.assign(
            tick=[ticks[place] for place in speedups[["experiment", "case"]].itertuples(False)],
            is_sweep=[_is_sweep(run, infos[name]) for name in speedups["experiment"]],
            axes=[", ".join(infos[name].swept) for name in speedups["experiment"]],
        )
        names = _NAMES | {name: info.title for name, info in infos.items()}
        title = "The GPU's gain over true CPU compute, in the RFC's five groups"
        return groups_figure(run.header.family("ngram"), placed, names, title, origin(run))

    return Answer(_QUESTION, sentence, Table(caption, header, rows, labels=2), figure)


def _is_sweep(run: Run, info: ExperimentInfo) -> bool:
    case = next(case for case in run.cases if case.experiment == info.name)
    return len(info.swept) == 1 and isinstance(case.axes[info.swept[0]], int)
