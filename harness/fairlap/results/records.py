"""The stored format, as docs/runs.md describes it. A released version must stay readable."""

import statistics
from typing import Literal, TypeVar, get_args

from msgspec import Struct

FORMAT_VERSION = 3
# The references that the analysis knows by name.
READ_FLOOR, EMPTY_LAUNCH = "read_floor", "empty_launch"
STOCK_CUB, TUNED_CUB = "cub_unpadded", "cub_tuned"
CALLS_FAMILY = "calls"
ENGINES, CUB = "the engines' kernels", "CUB"  # the groups of top-k's baselines

# "impossible" is never stored. analysis/plausibility.py gives it to a time that cannot be true.
Status = Literal["ok", "wrong", "skipped", "error", "impossible"]
StopReason = Literal["interval width", "time budget", "round limit"]
Covers = Literal["compute", "transfers", "both"]  # what an implementation's time includes
TimerName = Literal["cold", "warm", "wall", "call", "step", "host"]
TIMERS: tuple[str, ...] = get_args(TimerName)
DEVICE_TIMERS = "cold", "warm"  # those that the host has no part in
AxisValue = int | float | str | bool | None
Rounds = list[list[float]]  # microseconds: the samples of each round
Place = tuple[str, str]  # an experiment's name and a case's

T = TypeVar("T")


def share_of(cases: list[T], shard: tuple[int, int] | None) -> list[T]:
    """A shard's cases: every Nth, which balances the shards because neighbours cost alike."""
    number, count = shard or (1, 1)
    return cases[number - 1 :: count]


class Gpu(Struct, kw_only=True):
    name: str
    compute_capability: str
    multiprocessors: int
    memory_bytes: int
    l2_bytes: int
    card: str | None = None  # a hash of its UUID, to tell whether two runs used the same GPU
    driver: str | None = None
    max_sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    peak_bytes_per_us: float | None = None  # of its memory, from the bus and its highest clock
    pcie: str | None = None  # generation and width, which bound every copy


class Cpu(Struct, kw_only=True):
    model: str
    cores: int  # that the process may use
    threads: int  # that a threaded implementation gets
    memory_bytes: int


class Provenance(Struct, kw_only=True):
    started: str
    gpu: Gpu | None
    cpu: Cpu
    system: str
    software: dict[str, str]
    compilers: dict[str, str]  # version -> flags
    cccl: str | None
    commit: str | None  # ends in "-dirty" where the checkout had changes
    kernel_sha256: dict[str, str]
    code_sha256: str | None = None  # of fairlap's Python
    plugin_commits: dict[str, str] = {}  # by file name, for the plug-ins that git tracks

    @property
    def commit_id(self) -> str:
        """Empty where it is unknown."""
        return (self.commit or "").removesuffix("-dirty")

    @property
    def is_dirty(self) -> bool:
        return (self.commit or "").endswith("-dirty")


class Sampling(Struct, kw_only=True, frozen=True):
    min_rounds: int
    max_rounds: int
    burst: int  # samples per round
    budget_s: float  # per case
    relative_width: float  # stop when every interval is this narrow, relative to its median


class DataFile(Struct, kw_only=True):
    kind: str
    name: str
    sha256: str


class Settings(Struct, kw_only=True):
    seed: int
    quick: bool
    sampling: Sampling
    experiments: list[str] = []  # shipped names and file names; empty for every shipped one
    only: list[str]
    data: list[DataFile]
    note: str
    overrides: list[str] = []  # --set
    plugins: list[DataFile] = []
    cccl: str | None = None  # the name of the folder given with --cccl
    shard: tuple[int, int] | None = None  # its number from 1, and how many there are


class ImplementationInfo(Struct, kw_only=True):
    name: str
    summary: str
    device: str
    covers: str
    reference: bool
    peer: bool = False
    optional: bool = False  # only some machines have it
    group: str = ""  # baselines of one group share a headline
    backend: str = ""  # which of a peer's backends it is

    @property
    def label(self) -> str:
        return f"{self.name} ({self.backend})" if self.backend else self.name


class FamilyInfo(Struct, kw_only=True):
    name: str
    implementations: list[ImplementationInfo]
    baselines: list[str]
    units: dict[str, str]
    defaults: dict[str, AxisValue] = {}  # of the axes that have one

    @property
    def references(self) -> set[str]:
        return {impl.name for impl in self.implementations if impl.reference}


class Overhead(Struct, frozen=True, forbid_unknown_fields=True):
    """Asks the report to plot each time minus that of `over`, along `axis`."""

    axis: str
    over: str
    note: str = ""  # a line under the figure's title
    of: tuple[str, ...] = ()  # the implementations to plot. Default: all of ours on the GPU


class ExperimentInfo(Struct, kw_only=True):
    name: str
    family: str
    title: str
    description: str
    swept: list[str]
    overhead: Overhead | None = None
    cases: list[str]  # as planned; a run that was cut short has fewer
    sha256: str | None = None  # of its cases' axes and its implementations


class Kernel(Struct, kw_only=True):
    name: str
    sha256: str  # of its instructions, with addresses set aside; the first 16 digits
    instructions: int
    registers: int  # per thread
    spilled_bytes: int  # stored, as ptxas counts them
    stack_bytes: int
    shared_bytes: int  # static


class Header(Struct, kw_only=True):
    """run.json"""

    format_version: int = FORMAT_VERSION
    provenance: Provenance
    settings: Settings
    families: list[FamilyInfo]
    experiments: list[ExperimentInfo]
    elapsed_s: float | None = None  # set when the run ends, if it ran in one go
    peak_host_bytes: int | None = None
    resumed: list[str] = []  # the time of each resumption
    merged_from: list[Provenance] = []  # each shard's provenance, in order
    kernels: dict[str, list[Kernel]] = {}  # by the hashes in CaseRecord.machine_code

    @property
    def planned(self) -> list[Place]:
        """The (experiment, case) pairs that the run is to hold."""
        cases = [(one.name, case) for one in self.experiments for case in one.cases]
        return share_of(cases, self.settings.shard)

    def family(self, name: str) -> FamilyInfo:
        return next(family for family in self.families if family.name == name)


class Measurement(Struct, kw_only=True, omit_defaults=True):
    impl: str
    timer: TimerName
    status: Status
    reason: str = ""  # unless ok
    missing: str = ""  # if skipped: one of errors.Missing, or a plug-in's own word
    resolution_us: float = 0.0
    launches: int | None = None  # per call, for a timer that captures a graph
    with_python: bool = False  # a `wall` time of a launch that is written in Python
    serial_samples: int = 0  # taken on one thread, because more threads were slower
    rounds: Rounds = []  # only if ok
    parts: dict[str, Rounds] = {}

    def __post_init__(self) -> None:
        series = [self.rounds, *self.parts.values()] if self.status == "ok" else []
        if not all(rounds and all(rounds) for rounds in series):
            raise ValueError("a time has no samples")
        if min(map(min, self.rounds), default=1) <= 0:
            raise ValueError("a time is not positive")

    @property
    def median_us(self) -> float:
        """The median of the rounds' medians. Only if ok."""
        return statistics.median(map(statistics.median, self.rounds))

    @property
    def is_broken(self) -> bool:
        return self.status in ("wrong", "error", "impossible")


class Telemetry(Struct, kw_only=True):
    sm_clocks_mhz: list[int] = []  # each value seen; empty where NVML did not answer
    throttled_by: list[str] = []
    other_processes: int = 0


class CaseRecord(Struct, kw_only=True):
    """A line of measurements.jsonl"""

    family: str
    experiment: str
    case: str
    axes: dict[str, AxisValue]
    seed: int
    input_sha256: str | None = None
    valid_bytes: int = 0
    needed_bytes: int = 0
    stopped_by: StopReason | None = None
    telemetry: Telemetry | None = None
    host_load: float | None = None  # the share of the run's cores that other processes used
    data: list[str] = []  # the kinds of the user's files that its input comes from
    machine_code: dict[str, str] = {}  # by implementation: a hash of its libraries' kernels
    measurements: list[Measurement]

    @property
    def place(self) -> Place:
        return self.experiment, self.case


class Run(Struct):
    header: Header
    cases: list[CaseRecord]
