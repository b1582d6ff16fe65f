"""Is drafting faster on the GPU or on a CPU, in the RFC's five groups of cases?"""

import statistics
from itertools import product

import pandas as pd

from fairlap.analysis.findings import break_even
from fairlap.analysis.tables import ratio_table
from fairlap.report import words
from fairlap.report.answers.answer import HOST_WAS_BUSY, Answer, had_busy_host, part_of, unanswered
from fairlap.report.blocks import Figure, Table
from fairlap.report.claim import read_claim
from fairlap.report.figures.groups import groups_figure
from fairlap.report.numbers import crossing, speedup_range, speedup_text
from fairlap.report.study import context
from fairlap.report.tables import ABSENT
from fairlap.results.records import ExperimentInfo, Run

_QUESTION = "Is drafting faster on the GPU than on a CPU?"
_OURS, _TUNED, _SERIAL = "gpu_fused", "cpu_tuned", "cpu_serial"
_NAMES = {
    "gpu_two_phase": "RFC's design",
    _OURS: "ours",
    _SERIAL: "serial CPU",
    _TUNED: "tuned CPU",
}
_CONDITIONS = {"step": "in a decoding step", "wall": "compute against compute"}


def five_groups(run: Run) -> Answer:
    claim = read_claim("ngram")
    groups, ends = claim.range_in, list(reversed(claim.cases.values()))
    run, pairs = part_of(run, [*groups, *ends]), list(product(claim.kernels, claim.range_over))
    speedups = ratio_table(run, {"ngram": pairs})
    infos = {one.name: one for one in run.header.experiments if one.name in (*groups, *ends)}
    planned = sum(len(infos[name].cases) for name in groups if name in infos) * len(pairs)
    found = speedups.loc[speedups["experiment"].isin(groups), "timer"].value_counts()
    if not infos.keys() >= set(groups) or found.get("wall", 0) < planned:
        return unanswered(_QUESTION, run, groups)
    if had_busy_host(run):
        return Answer(_QUESTION, HOST_WAS_BUSY)

    timers = [timer for timer in _CONDITIONS if found.get(timer) == planned]
    speedups = speedups[speedups["has_work"] & speedups["timer"].isin(timers)]
    speedups = pd.concat(speedups[speedups["experiment"] == name] for name in (*groups, *ends))
    keys = ["timer", "impl", "baseline", "experiment"]
    means = speedups.groupby(keys)["speedup"].agg(statistics.geometric_mean)

    def verdict(timer: str) -> str:
        own = pd.Series([means[timer, _OURS, _TUNED, name] for name in groups])
        rows = speedups.query("timer == @timer and impl == @_OURS and baseline == @_TUNED")
        return (
            f"There ours is ahead in {(own > 1).sum()} of the {len(groups)} groups, and a group's "
            f"mean is {speedup_range(own.min(), own.max())}. Ours {crossing(break_even(rows))}."
        )

    in_a_step = "This run has no step times, which are what count in an engine."
    if "step" in timers:
        in_a_step = (
            f"An engine needs its drafts on the GPU, so the step timer applies. {verdict('step')}"
        )
    sentence = (
        "We compare our kernel with a tuned CPU (SIMD and threads), on the RFC's groups of cases. "
        f"{in_a_step} If the tokens and the drafts stay on an otherwise idle host, the wall timer "
        f"applies. {verdict('wall')}"
    )

    columns = [
        (timer, *pair)
        for timer in timers
        for pair in reversed(pairs)
        if timer == "wall" or pair[1] == _TUNED
    ]
    rows = [
        [
            infos[str(name)].title + " (in no group)" * (name in ends),
            str(own["case"].nunique()),
            *(speedup_text(means[*c, name]) if (*c, name) in means else ABSENT for c in columns),
        ]
        for name, own in speedups.groupby("experiment", sort=False)
    ]
    header = [f"{timer}: {_NAMES[impl]} over {_NAMES[cpu]}" for timer, impl, cpu in columns]
    caption = "Mean speedup of the GPU, over the cases in which the token budget allows a draft"

    def figure() -> Figure:
        family = run.header.family("ngram")
        shown = speedups[speedups["experiment"].isin(groups)]
        ticks = {
            case.place: ", ".join(words.value_of(case, a) for a in infos[case.experiment].swept)
            for case in run.cases
        }
        axes = {n: ", ".join(words.heading(family, a) for a in infos[n].swept) for n in groups}
        placed = shown.assign(
            tick=[ticks[place] for place in shown[["experiment", "case"]].itertuples(False)],
            is_sweep=[_is_sweep(run, infos[name]) for name in shown["experiment"]],
            axes=shown["experiment"].map(axes),
        )
        names = _NAMES | _CONDITIONS | {name: info.title for name, info in infos.items()}
        title = "The GPU against the CPU, in the RFC's five groups"
        return groups_figure(family, placed, timers, names, title, context(run, run.cases))

    return Answer(_QUESTION, sentence, Table(caption, ["group", "cases", *header], rows), figure)


def _is_sweep(run: Run, info: ExperimentInfo) -> bool:
    case = next(case for case in run.cases if case.experiment == info.name)
    return len(info.swept) == 1 and isinstance(case.axes[info.swept[0]], int)
