"""A run as CSV."""

from typing import Any

import pandas as pd

from fairlap.analysis.tables import time_table
from fairlap.results.records import Run

_COLUMNS = [
    *("family", "experiment", "case", "impl", "timer", "status"),
    *("median_us", "ci_low_us", "ci_high_us"),
]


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
