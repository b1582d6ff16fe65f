"""What `regress --bisect` tells `git bisect run`."""

from pathlib import Path

from fairlap.analysis.compare import Comparison
from fairlap.common.git import ask_git
from fairlap.errors import FairlapError


def is_past_the_change(comparison: Comparison, base: str | None) -> bool:
    """It raises where the commit has no time to judge, as when it does not build or is wrong."""
    is_slower = bool(comparison.regressions)
    if not is_slower and (gaps := comparison.failing_gaps):
        raise FairlapError(f"{gaps[0].impl} has no time at this commit: {gaps[0].reason}.")
    return is_slower != bool(base and _is_the_newer_end(base))


def _is_the_newer_end(base: str) -> bool:
    """Then the search is for an improvement, and the commits that are slower come before it."""
    term = ask_git(Path(), "bisect", "terms", "--term-new")
    question = "merge-base", "--is-ancestor", "--end-of-options", f"refs/bisect/{term}", base
    return bool(term) and ask_git(Path(), *question) is not None
