"""What a report measures, and why."""

from collections.abc import Iterator

import pandas as pd

from fairlap.analysis.findings import featured_impl
from fairlap.report.blocks import Block, Link, Links, Paragraph, Section
from fairlap.report.terms import terms
from fairlap.results.records import CALLS_FAMILY, Run

_FASTDEPLOY = "https://github.com/PaddlePaddle/FastDeploy/pull"
_SUBJECTS = {
    "ngram": (
        "N-gram drafting guesses a request's next tokens for speculative decoding, by finding "
        "where its last few tokens occurred before. Each request is a row of tokens, and a token "
        "budget caps the drafts of a whole batch. An RFC for the FastDeploy engine moved that "
        'search to the GPU, and reported 1,700× over a "CPU" column that timed only copies. '
        "Here our build of the RFC's design (gpu_two_phase) and our own kernel (gpu_fused) are "
        "timed against real CPU code, and against vLLM's drafters.",
        [
            Link("FastDeploy pull request 6960", f"{_FASTDEPLOY}/6960", "the RFC's kernel"),
            Link("FastDeploy pull request 7136", f"{_FASTDEPLOY}/7136", "its five groups of cases"),
            Link(
                "FastDeploy pull request 7203",
                f"{_FASTDEPLOY}/7203",
                "a correction, against CPU compute",
            ),
        ],
    ),
    "topk": (
        "A batched top-k picks the k best keys of each row, as sparse attention and the routing "
        "of experts do. A row with fewer than k keys is only copied, and leaves a tail in the "
        "output, which must be padded. A proposal for NVIDIA's CUB library fuses that padding "
        "into the launch of cub::DeviceBatchedTopK. Here our build of that (cub_fused) is timed "
        "against the workarounds, and our own top-k (native) against the kernels that engines "
        "ship.",
        [
            Link(
                "CCCL pull request 10834",
                "https://github.com/NVIDIA/cccl/pull/10834",
                "that proposal",
            )
        ],
    ),
}
_PROOF = (
    "A time counts only if that call's output matched an independent oracle. Code that only copies "
    "or only reads is shown as a floor, and is never a baseline."
)


def introduction(run: Run, times: pd.DataFrame) -> Section:
    timers = set(times.loc[times["status"] == "ok", "timer"]) - {"host"}
    return Section("What is measured", [*_subjects(run, times), Paragraph(_PROOF), terms(timers)])


def _subjects(run: Run, times: pd.DataFrame) -> Iterator[Block]:
    for family in run.header.families:
        text, links = _SUBJECTS.get(family.name, ("", []))
        featured = featured_impl(family, times[times["family"] == family.name])
        if text:
            yield from (Paragraph(text), Links(links))
        for impl in family.implementations:
            if impl.name == featured and featured not in text and family.name != CALLS_FAMILY:
                yield Paragraph(
                    f"For {family.name}, this report features {featured}. {impl.summary}"
                )
