"""A run for other tools: a spreadsheet, pytest-benchmark, NVBench and github-action-benchmark."""

import json
import statistics
from typing import Any

import numpy as np
import pandas as pd

from fairlap.analysis.series import index, model
from fairlap.analysis.tables import time_table
from fairlap.report.nvbench import to_nvbench
from fairlap.results.records import Run

_COLUMNS = [
    *("family", "experiment", "case", "impl", "timer", "status"),
    *("median_us", "ci_low_us", "ci_high_us"),
]
_PYTEST_BENCHMARK_VERSION = "5.3.1"  # whose format this is


def to_csv(run: Run) -> str:
    """One row per case, implementation and timer, and a column per axis."""
    axes = [case.axes for case in run.cases for _ in case.measurements]
    table = pd.concat(
        [time_table(run)[_COLUMNS].round(4), pd.DataFrame(axes, dtype=object)], axis=1
    )
    for column in table.select_dtypes(exclude="number"):
        table[column] = pd.Series([_as_text(cell) for cell in table[column]], dtype=object)
    return table.to_csv(index=False, lineterminator="\n")


def _as_text(cell: Any) -> Any:
    """Keeps a spreadsheet from running a name as a formula."""
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula else cell


def to_pytest_benchmark(run: Run) -> str:
    """Exports each round's median as one round, so that both tools give the same median."""
    made = run.header.provenance
    benchmarks = []
    for key, series in index(run).items():
        if series.measurement.status == "ok":
            seconds = [statistics.median(samples) / 1e6 for samples in series.measurement.rounds]
            name = "/".join(key)
            benchmarks.append(
                {
                    "group": "/".join((key.experiment, key.case, key.timer)),
                    **dict.fromkeys(("name", "fullname", "param"), name),
                    "params": key._asdict(),
                    "extra_info": series.case.axes,
                    "options": {"timer": key.timer},
                    "stats": _statistics(np.array(seconds)),
                }
            )
    document = {
        "machine_info": {"node": model(run.header), "cpu": {"brand_raw": made.cpu.model}},
        "commit_info": {"id": made.commit_id or "unversioned", "dirty": made.is_dirty},
        "benchmarks": benchmarks,
        "datetime": made.started,
        "version": _PYTEST_BENCHMARK_VERSION,
    }
    return json.dumps(document, indent=1) + "\n"


def _statistics(times: np.ndarray) -> dict[str, Any]:
    q1, median, q3 = np.quantile(times, [0.25, 0.5, 0.75])
    mean, deviation = times.mean(), times.std(ddof=1) if len(times) > 1 else 0.0
    inside = times[(times >= q1 - 1.5 * (q3 - q1)) & (times <= q3 + 1.5 * (q3 - q1))]
    outliers = int((abs(times - mean) > deviation).sum()), len(times) - len(inside)
    return {
        **{"min": times.min(), "max": times.max(), "mean": mean, "stddev": deviation},
        **{"median": median, "q1": q1, "q3": q3, "iqr": q3 - q1},
        **{"ld15iqr": inside.min(), "hd15iqr": inside.max()},
        **{"stddev_outliers": outliers[0], "iqr_outliers": outliers[1]},
        "outliers": "{};{}".format(*outliers),
        **{"rounds": len(times), "iterations": 1, "total": times.sum(), "ops": 1 / mean},
        "data": times.tolist(),
    }


def to_github_action_benchmark(run: Run) -> str:
    """For its tool customSmallerIsBetter."""
    entries = [
        {
            "name": "/".join(row[column] for column in ("experiment", "case", "impl", "timer")),
            "unit": "us",
            "value": round(row["median_us"], 4),
            "range": f"{row['ci_low_us']:.4f} to {row['ci_high_us']:.4f}",
            "extra": model(run.header),
        }
        for row in time_table(run).to_dict("records")
        if row["status"] == "ok"
    ]
    return json.dumps(entries, indent=1) + "\n"


EXPORTS = {
    "csv": to_csv,
    "pytest-benchmark": to_pytest_benchmark,
    "github-action-benchmark": to_github_action_benchmark,
    "nvbench": to_nvbench,
}
