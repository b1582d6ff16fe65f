"""Is 1,700× real?"""

from fairlap.report.answers.answer import HOST_WAS_BUSY, Answer, had_busy_host, part_of, unanswered
from fairlap.report.blocks import Figure, Table
from fairlap.report.claim import TIMER, claimed_ratios, claimed_times, read_claim
from fairlap.report.figures.ratios import ratio_figure
from fairlap.report.numbers import faster, number, speedup_text
from fairlap.report.study import context
from fairlap.results.records import Run

_PUBLISHED = 1700
_QUESTION = f"Is {_PUBLISHED:,}× real?"


def the_claim(run: Run) -> Answer:
    claim = read_claim("ngram")
    run = part_of(run, claim.cases.values())
    if not (times := claimed_times(run, claim)):
        return unanswered(_QUESTION, run, claim.cases.values())
    if had_busy_host(run):
        return Answer(_QUESTION, HOST_WAS_BUSY)

    (large, small), design = claim.cases, claim.kernels[0]
    at_large, at_small = ({i: of[i].median / of[design].median for i in of} for of in times)
    holds = min(at_large["cpu_serial"], at_large["cpu_tuned"]) >= _PUBLISHED
    sentence = (
        f"{'Yes, on this machine' if holds else 'No'}. The RFC divided the time of copies by the "
        f"time of its kernel, which here gives {number(at_large['copy_only'])}× at {large}. "
        f"Against real CPU work in a hot loop ({TIMER} timer), its design is "
        f"{faster(at_large['cpu_serial'])} than serial code and {faster(at_large['cpu_tuned'])} "
        f"than tuned code. At {small} it is {faster(at_small['cpu_serial'])} than serial code and "
        f"{faster(at_small['cpu_tuned'])} than tuned code."
    )
    rows = [
        [way, *(speedup_text(at[impl]) for at in (at_large, at_small))]
        for impl, way in claim.ways.items()
    ]
    caption = f"Speedup of the RFC's design ({design}), {TIMER} timer"

    def figure() -> Figure:
        title = "A speedup depends on what it is measured against"
        ratios = claimed_ratios(claim, times)
        return ratio_figure(run.header.family("ngram"), ratios, title, context(run, run.cases))

    return Answer(_QUESTION, sentence, Table(caption, ["over", large, small], rows), figure)
