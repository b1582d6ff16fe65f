"""What `regress --bisect` tells `git bisect run`."""

from pathlib import Path

from fairlap.analysis.compare import Comparison
from fairlap.common.git import ask_git
from fairlap.errors import FairlapError


def is_past_the_change(comparison: Comparison, base: str | None) -> bool:
    """It raises where the commit tells nothing, as when it does not build."""
    is_wrong = any(gap.kind == "newly wrong" for gap in comparison.gaps)
    is_worse = is_wrong or bool(comparison.regressions)
    if not is_worse and (gaps := comparison.failing_gaps):
        raise FairlapError(f"{gaps[0].impl} was not measured at this commit: {gaps[0].reason}.")
    return is_worse != bool(base and _is_the_newer_end(base))


def _is_the_newer_end(base: str) -> bool:
    """Then the search is for an improvement, and the commits that are worse come before it."""
    term = ask_git(Path(), "bisect", "terms", "--term-new")
    question = "merge-base", "--is-ancestor", "--end-of-options", f"refs/bisect/{term}", base
    return bool(term) and ask_git(Path(), *question) is not None
