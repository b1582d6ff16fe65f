"""What a kernel family gives the harness: axes, workloads with an oracle, and implementations."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar, get_args

import msgspec
import numpy as np
import torch

from fairlap.errors import unknown
from fairlap.jit import Library
from fairlap.launch import DeviceType, Launch
from fairlap.results.records import Covers, TimerName

Tensors = Mapping[str, torch.Tensor]
Check = Callable[[Tensors], str | None]  # given the outputs, says what is wrong with them
Data = Mapping[str, Mapping[str, Any]]  # kind -> file name -> what was read from the file
AxesT = TypeVar("AxesT", bound=msgspec.Struct)


@dataclass(frozen=True, kw_only=True)
class Workload:
    """One case's data, on the host, and how to tell a right answer."""

    inputs: Tensors  # must come through a call unchanged
    outputs: Tensors  # as they are on entry: poison, or the state that the op updates
    params: Mapping[str, Any]  # the arguments that are not tensors
    check: Check
    # By name, for the references that do part of the job. Any other must write nothing.
    reference_checks: Mapping[str, Check] = field(default_factory=dict)
    # By name, for the peers whose outputs have a form of their own.
    peer_checks: Mapping[str, Check] = field(default_factory=dict)
    valid_bytes: int  # the input without padding: what read_floor reads
    needed_bytes: int  # what even a perfect implementation reads; 0 where there is no work
    idempotent: bool = True  # a second call on the first one's outputs repeats it

    def __post_init__(self) -> None:
        for name, tensor in {**self.inputs, **self.outputs}.items():
            if not isinstance(tensor, torch.Tensor):
                raise TypeError(f"a workload's {name} must be a torch tensor, or one of its params")


class Inputs(dict[str, Any]):
    """A workload's inputs, outputs and params by name, with the tensors on `device`."""

    def __init__(self, values: Mapping[str, Any], device: torch.device, valid_bytes: int) -> None:
        super().__init__(values)
        self.device = device
        self.valid_bytes = valid_bytes


@dataclass(frozen=True, kw_only=True)
class Implementation:
    name: str
    summary: str
    prepare: Callable[[Inputs], Launch]  # untimed; the launch that it returns is timed
    device: DeviceType  # where its tensors are
    covers: Covers = "compute"  # what its time includes
    # What it needs for a case's axes. All are built in parallel before the run.
    libraries: Callable[[Any], Iterable[Library]] = lambda axes: ()
    reference: bool = False  # does not do the whole job, so it is in no speedup
    peer: bool = False  # another project's code: compared, but it never fails the gate
    on_request: bool = False  # runs only where an experiment or --only names it
    # Of code that is not fairlap's, for the run's provenance. None where it is absent.
    version: Callable[[], str | None] = lambda: None
    # For one that only some machines have. Where it is false, it is as if `on_request`.
    runs_if: Callable[[], bool] | None = None

    def __post_init__(self) -> None:
        if self.device not in get_args(DeviceType):
            raise ValueError(unknown("device", self.device, get_args(DeviceType)))
        if self.covers not in get_args(Covers):
            raise ValueError(unknown("covers", self.covers, get_args(Covers)))
        if not callable(self.libraries):
            raise TypeError("libraries must be a function, such as `lambda axes: [library]`")

    @property
    def runs_by_default(self) -> bool:
        return not self.on_request and (self.runs_if is None or self.runs_if())

    @property
    def timers(self) -> tuple[TimerName, ...]:
        on_device = self.device == "cuda" and self.covers == "compute"
        return ("cold", "warm", "wall") if on_device else ("wall",)


@dataclass(frozen=True)
class Case:
    name: str
    axes: Any  # of the family's `axes` type


@dataclass(frozen=True)
class Trial:
    """An input for `fairlap check`."""

    workload: Callable[[], Workload]
    # Simpler inputs, the boldest cut first. The first that still fails is cut down in its turn.
    smaller: Callable[[], Iterable["Trial"]] = tuple
    axes: Any = None  # if given, the implementation's libraries for them are built beforehand


@dataclass(frozen=True)
class DataKind(Generic[AxesT]):
    """A kind of file that users can hand to a run."""

    read: Callable[[Path], Any]
    is_used_by: Callable[[AxesT], bool]


@dataclass(frozen=True, kw_only=True)
class Family(Generic[AxesT]):
    name: str
    summary: str
    axes: type[AxesT]  # its fields are the axes, and its types validate experiments
    generate: Callable[[AxesT, int, Data], Workload]  # with a seed; Skipped for want of a file
    # The bytes of a workload's tensors, without making them, so that a run can refuse in time.
    footprint: Callable[[AxesT], int] = lambda axes: 0
    implementations: tuple[Implementation, ...]
    # Weakest first: a baseline is itself compared only with those before it.
    baselines: tuple[str, ...] = ()
    data_kinds: Mapping[str, DataKind[AxesT]] = field(default_factory=dict)
    # For cases whose number or shape depends on the user's files.
    expand: Callable[[Case, Data], Iterable[Case]] = lambda case, data: (case,)
    units: Mapping[str, str] = field(default_factory=dict)  # of axes
    # By name, each with the keys of an experiment file but `family`.
    experiments: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    guests: tuple[str, ...] = ()  # a plug-in's implementations, which join every shipped experiment
    # For `fairlap check`. A family with neither is checked on its experiments' cases.
    edge_cases: Callable[[], Mapping[str, Trial]] = dict
    random_case: Callable[[np.random.Generator], Trial] | None = None

    def __post_init__(self) -> None:
        doing_the_job = {impl.name for impl in self.implementations if not impl.reference}
        if false_baselines := set(self.baselines) - doing_the_job:
            raise ValueError(f"a baseline must do the whole job: {sorted(false_baselines)}")


def equal_to(expected: Tensors) -> Check:
    """A check for outputs that have one right answer."""

    def check(outputs: Tensors) -> str | None:
        for name, right in expected.items():
            differing = (outputs[name] != right).nonzero()
            if len(differing):
                slot = tuple(differing[0].tolist())
                return (
                    f"{name}{list(slot)} is {outputs[name][slot].item()}, not "
                    f"{right[slot].item()} ({len(differing)} of {right.numel()} slots differ)"
                )
        return None

    return check
