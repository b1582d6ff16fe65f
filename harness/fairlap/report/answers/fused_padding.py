"""Does fusing the padding into CUB's launch pay? Only CUB's variants are compared."""

import statistics

import pandas as pd

from fairlap.analysis.tables import ratio_table
from fairlap.report.answers.answer import Answer, part_of, unanswered
from fairlap.report.blocks import Figure, Table
from fairlap.report.figures.strips import savings_figure
from fairlap.report.numbers import number
from fairlap.report.study import origin
from fairlap.report.tables import ABSENT, TIMERS
from fairlap.results.records import Run

_QUESTION = "Does fusing the padding pay?"
_EXPERIMENT, _FUSED, _STOCK = "topk_padding", "cub_fused", "cub_unpadded"
_WORKAROUNDS = {"cub_tail_kernel": "a tail kernel", "cub_prefill": "filling first"}


def fused_padding(run: Run) -> Answer:
    pairs = [(_FUSED, other) for other in (*_WORKAROUNDS, _STOCK)]
    ratios = ratio_table(part_of(run, [_EXPERIMENT]), {"topk": pairs})
    cases = sum(len(one.cases) for one in run.header.experiments if one.name == _EXPERIMENT)
    cold = ratios[ratios["timer"] == "cold"]
    if not cases or len(cold) < cases * (len(_WORKAROUNDS) + 1):
        return unanswered(_QUESTION, run, [_EXPERIMENT])

    savings = ratios[ratios["baseline"] != _STOCK]
    on_device = savings[savings["timer"] == "cold"]
    wins, losses = (on_device["ci_low"] > 1).mean(), (savings["ci_high"] < 1)
    verdict = "No" if wins <= 0.5 else "Mostly" if losses.any() else "Yes"
    saved = cold.groupby("baseline")["saved_us"].median()
    against = " and ".join(
        f"{saved[way]:.1f} µs against {_WORKAROUNDS[way]}" for way in _WORKAROUNDS
    )
    sentence = (
        f"{verdict}. In the median case it saves {against}, and costs {-saved[_STOCK]:.1f} µs more "
        f"than no padding (device time, cold timer).{_losses(savings[losses], cases)}"
        f"{_on_serving_shapes(run)}"
    )
    rows = [
        [
            timer,
            *(_cell(own[own["baseline"] == way]) for way in _WORKAROUNDS),
            _median(-own.loc[own["baseline"] == _STOCK, "saved_us"]),
        ]
        for timer in TIMERS
        if len(own := ratios[ratios["timer"] == timer])
    ]
    header = [
        "timer",
        *(f"saved against {way}" for way in _WORKAROUNDS.values()),
        "added to stock CUB",
    ]
    caption = f"{_FUSED} in the {cases} cases of {_EXPERIMENT}: median µs, and cases won and lost"

    def figure() -> Figure:
        title = "What fusing the padding into CUB's launch saves"
        return savings_figure(run.header.family("topk"), savings, _WORKAROUNDS, title, origin(run))

    return Answer(_QUESTION, sentence, Table(caption, header, rows), figure)


def _losses(losses: pd.DataFrame, cases: int) -> str:
    lost = losses.groupby("timer", sort=False)["case"].nunique()
    where = [f"{many} of the {cases} cases under the {timer} timer" for timer, many in lost.items()]
    return f" A workaround is faster in {' and '.join(where)}." if where else ""


def _on_serving_shapes(run: Run) -> str:
    """Most cases of the experiment are short rows, which CUB only copies. These it selects from."""
    ratios = ratio_table(part_of(run, ["topk_serving"]), {"topk": [(_FUSED, "cub_tail_kernel")]})
    means = ratios.groupby("timer")["speedup"].agg(statistics.geometric_mean)
    if not {"cold", "wall"} <= set(means.index):
        return ""
    return (
        " On serving shapes, where selecting takes most of the time, it is "
        f"{number(means['cold'])}× as fast as a tail kernel on the device, and "
        f"{number(means['wall'])}× as seen from the host."
    )


def _cell(ratios: pd.DataFrame) -> str:
    wins, losses = (ratios["ci_low"] > 1).sum(), (ratios["ci_high"] < 1).sum()
    return f"{_median(ratios['saved_us'])} (won {wins}, lost {losses})" if len(ratios) else ABSENT


def _median(times: "pd.Series[float]") -> str:
    return f"{times.median():.2f}" if len(times) else ABSENT
