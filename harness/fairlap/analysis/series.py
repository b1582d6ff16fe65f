"""A run's measurements by name, for setting one run against another."""

from dataclasses import dataclass
from typing import NamedTuple

from fairlap.analysis.change import SAME_CARD, Timing
from fairlap.results.records import CaseRecord, Header, ImplementationInfo, Measurement, Run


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

    @property
    def timing(self) -> Timing:
        return Timing.of(self.measurement.rounds, self.measurement.resolution_us)

    def is_gated(self, on_gpu: bool) -> bool:
        """Host times drift too far to fail a GPU's gate. Without a GPU they are all there is."""
        ours = not (self.impl.reference or self.impl.peer)
        return ours and (self.measurement.timer in SAME_CARD or not on_gpu)


def index(run: Run) -> dict[Key, Series]:
    impls = {(f.name, impl.name): impl for f in run.header.families for impl in f.implementations}
    return {
        Key(case.experiment, case.case, one.impl, one.timer): Series(
            case, impls[case.family, one.impl], one
        )
        for case in run.cases
        for one in case.measurements
    }


def model(header: Header) -> str:
    """What a run's times are a property of: its GPU, or its CPU where it used none."""
    return header.provenance.gpu.name if header.provenance.gpu else header.provenance.cpu.model


def on_same_card(a: Header, b: Header) -> bool:
    first, second = (one.provenance.gpu and one.provenance.gpu.card for one in (a, b))
    return first is not None and first == second


def is_near_l2(case: CaseRecord, header: Header) -> bool:
    """Whether its input is neither sure to stay in the cache nor sure not to."""
    gpu = header.provenance.gpu
    return gpu is not None and gpu.l2_bytes / 2 <= case.valid_bytes <= 1.5 * gpu.l2_bytes
