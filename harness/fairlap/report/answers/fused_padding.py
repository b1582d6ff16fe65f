"""Does fusing the padding into CUB's launch pay? Only CUB's variants are compared."""

import pandas as pd

from fairlap.analysis.tables import ratio_table
from fairlap.report.answers.answer import Answer, part_of, unanswered
from fairlap.report.blocks import Figure, Table
from fairlap.report.figures.strips import savings_figure
from fairlap.report.study import context
from fairlap.report.tables import ABSENT
from fairlap.results.records import CaseRecord, Run

_QUESTION = "Does fusing the padding into CUB's launch pay?"
_EXPERIMENT, _FUSED, _STOCK = "topk_padding", "cub_fused", "cub_unpadded"
_TAIL, _PREFILL = "cub_tail_kernel", "cub_prefill"
_WORKAROUNDS = {_TAIL: "a tail kernel", _PREFILL: "filling first"}
_KINDS = _BOTH, _COPIES, _SELECTS = "selects and pads", "only copies and pads", "only selects"
_TIMERS = "cold", "warm", "wall"


def fused_padding(run: Run) -> Answer:
    run = part_of(run, [_EXPERIMENT, "topk_serving"])
    ratios = ratio_table(run, {"topk": [(_FUSED, other) for other in (*_WORKAROUNDS, _STOCK)]})
    work = {case.place: _work_of(case) for case in run.cases}
    places = ratios[["experiment", "case"]].itertuples(False)
    ratios = ratios.assign(work=[work[place] for place in places])
    planned = sum(len(one.cases) for one in run.header.experiments if one.name == _EXPERIMENT)
    cold = ratios[ratios["timer"] == "cold"]
    if not planned or (cold["experiment"] == _EXPERIMENT).sum() < planned * (len(_WORKAROUNDS) + 1):
        return unanswered(_QUESTION, run, [_EXPERIMENT])
    if _BOTH not in set(cold["work"]):
        return Answer(_QUESTION, f"Not answered: this run has no case where CUB both {_BOTH}.")

    ratios = ratios[ratios["timer"].isin(_TIMERS)].drop_duplicates(["input", "baseline", "timer"])
    rows = [
        [
            *(kind, timer, str(own["input"].nunique())),
            *(_saving(own[own["baseline"] == way]) for way in _WORKAROUNDS),
            _median(-own.loc[own["baseline"] == _STOCK, "saved_us"]),
        ]
        for kind in _KINDS
        for timer in _TIMERS
        if len(own := ratios[(ratios["work"] == kind) & (ratios["timer"] == timer)])
    ]
    saved = [f"saved against {way}" for way in _WORKAROUNDS.values()]
    header = ["where CUB", "timer", "cases", *saved, "added to no padding"]
    source = " and ".join(ratios["experiment"].unique())
    caption = f"{_FUSED} in {source}: µs in the median case, and the cases won and lost"
    table = Table(caption, header, rows, labels=2)

    def figure() -> Figure:
        title = "What fusing the padding into CUB's launch saves"
        savings = pd.concat(ratios[ratios["work"] == kind] for kind in _KINDS)
        savings = savings[savings["baseline"] != _STOCK]
        lines = savings.assign(line=savings["work"] + ", " + savings["timer"] + " timer")
        family = run.header.family("topk")
        return savings_figure(family, lines, _WORKAROUNDS, title, context(run, run.cases))

    return Answer(_QUESTION, _sentence(ratios[ratios["work"] == _BOTH]), table, figure)


def _work_of(case: CaseRecord) -> str:
    if case.axes.get("lengths") not in (None, "full"):
        return _BOTH
    return _COPIES if case.axes.get("padded") else _SELECTS


def _sentence(ratios: pd.DataFrame) -> str:
    cold = ratios[ratios["timer"] == "cold"]
    workarounds = ratios[ratios["baseline"] != _STOCK]
    won = (workarounds.loc[workarounds["timer"] == "cold", "ci_low"] > 1).mean()
    verdict = "No" if won <= 0.5 else "Mostly" if (workarounds["ci_high"] < 1).any() else "Yes"
    saved = ratios.groupby(["timer", "baseline"])["saved_us"].median()
    added = -cold.loc[cold["baseline"] == _STOCK, "saved_us"]

    def against(timer: str, way: str) -> str:
        return f"{'saves' if saved[timer, way] >= 0 else 'loses'} {abs(saved[timer, way]):.1f} µs"

    sentence = (
        f"{verdict}. In the median of the {len(added)} cases where CUB both {_BOTH}, it "
        f"{against('cold', _TAIL)} against a second kernel that pads the tails, and "
        f"{against('cold', _PREFILL)} against filling the output first (cold timer). Against no "
        f"padding at all, it costs {added.median():.1f} µs in the median and {added.max():.1f} µs "
        "in the worst case."
    )
    if ("wall", _TAIL) in saved:
        host = against("wall", _TAIL)
        sentence += f" As the host sees it (wall timer), it {host} against the second kernel."
    return sentence


def _saving(ratios: pd.DataFrame) -> str:
    wins, losses = (ratios["ci_low"] > 1).sum(), (ratios["ci_high"] < 1).sum()
    return f"{_median(ratios['saved_us'])} (won {wins}, lost {losses})" if len(ratios) else ABSENT


def _median(times: "pd.Series[float]") -> str:
    return f"{times.median():.2f}".replace("-", "\N{MINUS SIGN}") if len(times) else ABSENT
