"""What a tuning says for itself: the figure on unseen cases, and every case that got slower."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from fairlap.analysis.tables import ratio_table
from fairlap.errors import FairlapError
from fairlap.report import words
from fairlap.report.blocks import Block, Bullets, Paragraph, Section
from fairlap.report.excerpt import excerpt_figure, excerpt_tables
from fairlap.report.numbers import count, faster, speedup_with_interval
from fairlap.report.selection import select
from fairlap.results.records import DEVICE_TIMERS, STOCK_CUB, TUNED_CUB, CaseRecord, Run
from fairlap.tune.journal import MIN_CASE_SPEEDUP, MIN_MEAN_SPEEDUP, Candidate

SEARCHED, UNSEEN, FIGURE = "searched", "unseen", "speedups"  # the stems of their files
OUT_OF_TIME = "There was no time to measure the next best, which --resume does."
_MIN_CASE_SPEEDUP_AGAIN = 0.95
_NOTHING = "fairlap tune: nothing beats CUB's default"


@dataclass(frozen=True)
class Verdict:
    section: Section
    has_won: bool = False


def without_a_winner(candidates: Sequence[Candidate]) -> Verdict:
    rule = (
        f"None was {MIN_MEAN_SPEEDUP - 1:.0%} faster in the mean of its cases without losing "
        f"{1 - MIN_CASE_SPEEDUP:.0%} in one."
    )
    return Verdict(Section(_NOTHING, [Paragraph(f"{_tried(candidates)} {rule}")]))


def fault_in(
    searched: Sequence[CaseRecord], unseen: Sequence[CaseRecord]
) -> tuple[str, str] | None:
    """How and why a winner fell short in its own cases of the last measurement, if it did.

    The unseen cases' times play no part, or they would no longer be unseen.
    """
    for one in (one for case in (*searched, *unseen) for one in case.measurements):
        if one.status != "ok" and one.impl == STOCK_CUB:
            raise FairlapError(f"CUB's default fails: {one.reason}.")
        if one.status != "ok":
            return "wrong" if one.status == "wrong" else "failed", one.reason
    times = (
        {m.impl: m.median_us for m in one.measurements if m.timer == "cold"} for one in searched
    )
    speedups = [us[STOCK_CUB] / us[TUNED_CUB] for us in times]
    if min(speedups) < _MIN_CASE_SPEEDUP_AGAIN or statistics.geometric_mean(speedups) <= 1:
        return "did not hold up", f"measured again, its least speedup was {min(speedups):.2f}"
    return None


def judge(
    run: Run, candidates: Sequence[Candidate], untimed: Sequence[str], has_runners_up: bool
) -> Verdict:
    """`untimed` names the groups in which no candidate could be timed."""
    ratios = ratio_table(run, {"topk": [(TUNED_CUB, STOCK_CUB)]})
    judged = ratios[(ratios["experiment"] == UNSEEN) & (ratios["timer"] == "cold")]
    has_won = statistics.geometric_mean(judged["ci_low"]) > 1
    cases = sum(case.experiment == UNSEEN for case in run.cases)
    mean = statistics.geometric_mean([*judged["speedup"], *[1] * (cases - len(judged))])
    sentences = [
        f"The best policy is {faster(mean)} than CUB's default, in the geometric mean of "
        f"{count(cases, 'case')} that the search did not see."
    ]
    if cases > len(judged):
        sentences.append(
            f"It keeps the default in {cases - len(judged)} of them, which count as 1×."
        )
    sentences.append(_tried(candidates))
    sentences += [f"No candidate could be timed for {group}." for group in untimed]
    sentences += [OUT_OF_TIME] * has_runners_up
    selection = select(run, [UNSEEN], [], [], "cold", STOCK_CUB)
    blocks: list[Block] = [
        Paragraph(" ".join(sentences)),
        *_slower(run, ratios),
        *excerpt_tables(run, selection),
        replace(excerpt_figure(selection), stem=FIGURE),
    ]
    title = f"fairlap tune: {faster(mean)} than CUB's default" if has_won else _NOTHING
    return Verdict(Section(title, blocks), has_won)


def _tried(candidates: Sequence[Candidate]) -> str:
    dropped = Counter(one.dropped for one in candidates if one.dropped)
    if not dropped:
        return f"The search verified and timed {count(len(candidates), 'candidate')}."
    causes = ", ".join(f"{many} {how}" for how, many in dropped.most_common())
    return (
        f"The search tried {count(len(candidates), 'candidate')}, and dropped "
        f"{dropped.total()}: {causes}. It verified and timed the rest."
    )


def _slower(run: Run, ratios: pd.DataFrame) -> Iterator[Block]:
    losses = ratios[ratios["timer"].isin(DEVICE_TIMERS) & (ratios["ci_high"] < 1)]
    if losses.empty:
        yield Paragraph("No case got slower, searched or unseen, under the cold or the warm timer.")
        return
    cases = {case.place: case for case in run.cases}
    swept = {one.name: one.swept or ["rows"] for one in run.header.experiments}
    lines = []
    for row in losses.sort_values("speedup").to_dict("records"):
        case = words.describe(cases[row["experiment"], row["case"]], swept[row["experiment"]])
        loss = speedup_with_interval(row["speedup"], row["ci_low"], row["ci_high"])
        lines.append(f"{case} ({row['experiment']}), {row['timer']} timer: {loss}")
    yield Paragraph("These cases got slower:")
    yield Bullets(lines)
