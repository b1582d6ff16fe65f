"""The commands that lead from a step to its commit."""

import math
import re
from collections.abc import Iterator

from fairlap.analysis.history import History, Shift
from fairlap.analysis.versions import CCCL, FAIRLAP, changed_sources
from fairlap.common.git import ask_git
from fairlap.common.paths import CHECKOUT
from fairlap.report.blocks import Block, Code, Paragraph
from fairlap.results.command import regress_command

_COMMIT = re.compile(r"[0-9a-f]{7,}")


def bisections(history: History, step: Shift) -> Iterator[Block]:
    """One for each repository that was at another commit. `regress` judges only gated times."""
    sure = [
        track
        for track in history.tracks
        if step.stop in track.steps and track.steps[step.stop].direction and track.key in step.gated
    ]
    if not sure:
        return
    track = max(sure, key=lambda track: abs(math.log(step.ratios[track.key])))
    earlier, later = history.runs[step.start], history.runs[step.stop]
    experiment = track.other_experiments.get(step.stop, track.key.experiment)
    for part, before, after in changed_sources(earlier, later):
        old, new = before.commit or "", after.commit or ""
        if _COMMIT.fullmatch(old) and _COMMIT.fullmatch(new) and _takes_the_flag(part, old):
            base, slower = (before, after) if step.mean > 1 else (after, before)
            cccl = "." if part == CCCL else later.settings.cccl
            test = regress_command(later, experiment, step.impl, base.text, cccl)
            yield Paragraph(
                f"To find its commit, run this in the repository of {part}. Add the folder of any "
                "file that it names. If git stops with an error after the first measurement, the "
                "step has another cause."
            )
            # Git never measures the two ends itself, and would then blame an innocent commit.
            start = f"git bisect start {after.text} {before.text}\ngit checkout {slower.text}"
            yield Code(f"{start}\ngit bisect run {test} --bisect")


def _takes_the_flag(part: str, commit: str) -> bool:
    """A bisection of fairlap runs each commit's own `regress`."""
    if part != FAIRLAP:
        return True
    file = f"{commit}:harness/fairlap/run/bisect.py"
    return bool(CHECKOUT and ask_git(CHECKOUT, "rev-parse", "--verify", file))
