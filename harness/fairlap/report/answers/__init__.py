"""The three questions that a report answers first. Each answer is computed from the run."""

from fairlap.report.answers.answer import Answer
from fairlap.report.answers.five_groups import five_groups
from fairlap.report.answers.fused_padding import fused_padding
from fairlap.report.answers.the_claim import the_claim
from fairlap.results.records import Run


def answers(run: Run) -> list[Answer]:
    return [the_claim(run), five_groups(run), fused_padding(run)]
