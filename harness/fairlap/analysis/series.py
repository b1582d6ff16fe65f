"""A run's measurements by name, for comparing one run with another."""

from dataclasses import dataclass
from typing import NamedTuple

from fairlap.analysis.change import SAME_CARD, Timing
from fairlap.analysis.plausibility import screened
from fairlap.results.records import (
    STOCK_CUB,
    TUNED_CUB,
    CaseRecord,
    Header,
    ImplementationInfo,
    Measurement,
    Run,
)


class Key(NamedTuple):
    experiment: str
    case: str
    impl: str
    timer: str


@dataclass(frozen=True)
class Series:
    case: CaseRecord
    impl: ImplementationInfo
    measurement: Measurement
    header: Header  # of its run

    @property
    def timing(self) -> Timing:
        return Timing.of(self.measurement.rounds, self.measurement.resolution_us)

    def is_gated(self, on_gpu: bool) -> bool:
        """Whether a slowdown fails the regression gate. Host times count only in CPU-only runs."""
        # Stock CUB does not pad, so it is a reference. But a change to CCCL must not slow it.
        is_cub = self.impl.name in (STOCK_CUB, TUNED_CUB)
        ours = is_cub or not (self.impl.reference or self.impl.peer)
        return ours and (self.measurement.timer in SAME_CARD or not on_gpu)


def index(run: Run) -> dict[Key, Series]:
    impls = {(f.name, impl.name): impl for f in run.header.families for impl in f.implementations}
    return {
        Key(case.experiment, case.case, one.impl, one.timer): Series(
            case, impls[case.family, one.impl], one, run.header
        )
        for case in screened(run).cases
        for one in case.measurements
    }


def model(header: Header) -> str:
    """The model of the run's GPU, or of its CPU if it used no GPU."""
    return header.provenance.gpu.name if header.provenance.gpu else header.provenance.cpu.model


def on_same_card(a: Header, b: Header) -> bool:
    first, second = (one.provenance.gpu and one.provenance.gpu.card for one in (a, b))
    return first is not None and first == second


def is_near_l2(case: CaseRecord, header: Header) -> bool:
    """Whether the input is close enough to L2's size that it may or may not stay cached."""
    gpu = header.provenance.gpu
    return gpu is not None and gpu.l2_bytes / 2 <= case.valid_bytes <= 1.5 * gpu.l2_bytes
