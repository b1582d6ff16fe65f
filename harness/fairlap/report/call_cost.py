"""What each op's plain call costs the host, as a multiple of what `torch.topk` does."""

from collections.abc import Iterator

import pandas as pd

from fairlap.analysis.caveats import is_host_busy
from fairlap.report.blocks import Block, Paragraph, Section, Table
from fairlap.report.numbers import number, ratio_range
from fairlap.results.records import CALLS_FAMILY, Run

_ARGUMENTS = {
    "required": "required only",
    "padded": "lengths, padding",
    "out": "with out",
    "options": "rows, limits",
    "corpus": "corpus",
}


def call_cost_sections(run: Run, times: pd.DataFrame) -> Iterator[Section]:
    timed = times[(times["family"] == CALLS_FAMILY) & (times["status"] == "ok")]
    if timed.empty:
        return
    medians = timed.pivot_table(index=["experiment", "case"], columns="impl", values="median_us")
    cases = [case for case in run.cases if case.place in medians.index]
    medians = medians.loc[[case.place for case in cases]]
    devices = [one for one in ("cuda", "cpu") if {f"plain_{one}", f"yardstick_{one}"} <= {*medians}]
    if not devices:
        return

    columns = {
        "op": [str(case.axes["function"]) for case in cases],
        "arguments": [
            _ARGUMENTS[str(case.axes["arguments"])]
            + ("; a new width each call" if case.axes.get("shape") == "changing" else "")
            for case in cases
        ],
    }
    sentences = []
    for device in devices:
        plain, yardstick, name = (
            medians[f"plain_{device}"],
            medians[f"yardstick_{device}"],
            device.upper(),
        )
        ratios = plain / yardstick
        sentences.append(
            f"On {name} tensors a plain call costs {ratio_range(ratios.min(), ratios.max())} what "
            f"torch.topk(sorted=False) does, which is {number(yardstick.median())} µs."
        )
        columns[f"{name}, µs"] = _cells(plain)
        columns[f"{name}, × torch.topk"] = _cells(ratios)
        if f"prepared_{device}" in medians:
            columns[f"{name} prepared, µs"] = _cells(medians[f"prepared_{device}"])
    if any(map(is_host_busy, cases)):
        sentences.append("The host was busy, so these times are unreliable.")
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    caption = "The host's time for one call on a tiny input, host timer"
    blocks: list[Block] = [
        Paragraph(" ".join(sentences)),
        Table(caption, list(columns), rows, labels=2),
    ]
    yield Section("What a call costs the host", blocks)


def _cells(values: "pd.Series[float]") -> list[str]:
    return ["" if pd.isna(value) else number(value) for value in values]
