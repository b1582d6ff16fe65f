"""The few things that a reader should take from a run."""

from collections.abc import Collection
from dataclasses import dataclass

import pandas as pd

from fairlap.analysis.tables import fair_pairs
from fairlap.results.records import FamilyInfo

_WHOLE_INPUT = 0.9  # the share of its input that a case must need, to have a bandwidth


def featured_impl(family: FamilyInfo, times: pd.DataFrame) -> str | None:
    """The implementation to feature: the first that has a speedup, or else a time."""
    timed = set(times.loc[times["status"] == "ok", "impl"])
    compared = [impl for impl, baseline in fair_pairs(family) if {impl, baseline} <= timed]
    alone = [i.name for i in family.implementations if i.name in timed and not i.reference]
    return next(iter(compared + alone), None)


def whole_reads(times: pd.DataFrame) -> pd.DataFrame:
    """Cold times, one column per implementation, of the inputs that must be read in full."""
    whole = times["needed_bytes"] >= _WHOLE_INPUT * times["valid_bytes"].clip(lower=1)
    cold = times[whole & (times["timer"] == "cold") & (times["status"] == "ok")]
    table = cold.drop_duplicates(["input", "impl"]).pivot(
        index=["valid_bytes", "input"], columns="impl", values="median_us"
    )
    return table.reset_index()


@dataclass(frozen=True)
class BreakEven:
    """The sizes, in needed bytes, at which a speedup's whole interval is above 1."""

    first_win: int | None
    always_from: int | None  # None where the largest case is no win
    smallest: int


def break_even(speedups: pd.DataFrame) -> BreakEven:
    sizes, wins = speedups["needed_bytes"], speedups["ci_low"] > 1
    safe = sizes[sizes > max(sizes[~wins], default=-1)]
    return BreakEven(min(sizes[wins], default=None), min(safe, default=None), min(sizes))


def gpu_peers(family: FamilyInfo) -> list[str]:
    """The baselines that compute on the GPU."""
    on_gpu = {i.name for i in family.implementations if (i.device, i.covers) == ("cuda", "compute")}
    return [name for name in family.baselines if name in on_gpu]


def over_fastest(speedups: pd.DataFrame, peers: Collection[str]) -> pd.DataFrame:
    """For each case, implementation and timer, only the speedup over the fastest of `peers`."""
    rows = speedups[speedups["baseline"].isin(peers)]
    fastest = rows.groupby(["experiment", "case", "impl", "timer"], sort=False)["speedup"].idxmin()
    return rows.loc[list(fastest)]
