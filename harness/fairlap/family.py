"""What a kernel family gives the harness: axes, workloads with an oracle, and implementations."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar, get_args

import msgspec
import numpy as np
import torch

from fairlap.common.items import spell_items
from fairlap.errors import unknown
from fairlap.jit import Library
from fairlap.launch import DeviceType, Launch
from fairlap.results.records import Covers, TimerName

Tensors = Mapping[str, torch.Tensor]
Check = Callable[[Tensors], str | None]  # takes the outputs; returns what is wrong, or None
Data = Mapping[str, Mapping[str, Any]]  # kind -> file name -> what was read from the file
AxesT = TypeVar("AxesT", bound=msgspec.Struct)


@dataclass(frozen=True)
class Edit:
    """A small change to a workload's inputs, which changes the answer and not the work."""

    # By input: an index tensor for each of its dimensions, and the values to put there.
    writes: Mapping[str, tuple[tuple[torch.Tensor, ...], torch.Tensor]]
    # Turns outputs that are right for the edited inputs, and no others, into ones that are right
    # for the workload's own. It works in place, on their device.
    restore: Callable[[Tensors], None]


@dataclass(frozen=True, kw_only=True)
class Workload:
    """One case's tensors and arguments, on the host, and the check of its outputs."""

    inputs: Tensors  # a call must leave these unchanged
    outputs: Tensors  # their values before the call: poison, or state that the op updates
    params: Mapping[str, Any]  # the arguments that are not tensors
    check: Check
    # Checks for references that do part of the job, by name. Other references must write nothing.
    reference_checks: Mapping[str, Check] = field(default_factory=dict)
    # Checks for peers whose outputs have a different form, by name.
    peer_checks: Mapping[str, Check] = field(default_factory=dict)
    valid_bytes: int  # the input's size without padding; read_floor reads this much
    needed_bytes: int  # the least that any implementation must read; 0 if there is no work
    idempotent: bool = True  # False if a second call on the same outputs gives another result
    # A workload with the same shapes and params, and another answer. Its inputs replace these
    # after timing, which exposes a launch that repeats a saved answer. Default: the next seed's.
    changed: Callable[[], "Workload"] | None = None
    # Draws an edit for each timed call, so that no earlier answer is right.
    edit: Callable[[np.random.Generator], Edit] | None = None
    # Where many outputs are right: takes the inputs and a stack of outputs, on one device. Outputs
    # whose digest equals that of ones which `check` has accepted are right, and it need not run.
    digest: Callable[[Tensors, Tensors], Sequence[torch.Tensor]] | None = None
    # One right set of outputs, which `fairlap check` prints. `equal_to` supplies its own.
    expected: Callable[[], Tensors] | None = None
    # What a caller would know about the inputs without reading them, such as "full_rows".
    known: frozenset[str] = frozenset()
    # Optional features that it uses. An implementation that does not list them all is skipped, so
    # that a new argument never turns an older plug-in's result into a wrong one.
    features: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        for name, tensor in {**self.inputs, **self.outputs}.items():
            if not isinstance(tensor, torch.Tensor):
                raise TypeError(f"a workload's {name} must be a torch tensor, or one of its params")


class Inputs(dict[str, Any]):
    """A workload's inputs, outputs and params by name, with the tensors on `device`."""

    def __init__(
        self,
        values: Mapping[str, Any],
        device: torch.device,
        valid_bytes: int,
        known: frozenset[str] = frozenset(),
        timer: TimerName | None = None,  # the one that the launch is for
    ) -> None:
        super().__init__(values)
        self.device = device
        self.valid_bytes = valid_bytes
        self.known = known
        self.timer = timer


@dataclass(frozen=True, kw_only=True)
class Implementation:
    name: str
    summary: str
    prepare: Callable[[Inputs], Launch]  # untimed; the launch that it returns is timed
    # For the `call` timer: returns a function that makes the public Python call, unprepared.
    # If it raises Skipped, the case has no `call` time.
    call: Callable[[Inputs], Launch] | None = None
    device: DeviceType  # where its tensors are
    covers: Covers = "compute"  # what its time includes
    # The libraries that it needs for a case's axes. They are built in parallel before the run.
    libraries: Callable[[Any], Iterable[Library]] = lambda axes: ()
    call_libraries: Callable[[Any], Iterable[Library]] = lambda axes: ()  # any more, for `call`
    reference: bool = False  # it does only part of the job, so it appears in no speedup
    peer: bool = False  # another project's code; its slowdowns never fail the regression gate
    group: str = ""  # baselines of one group share a headline, which is over their fastest
    backend: str = ""  # which of a peer's backends this is, for the labels in a report
    on_request: bool = False  # runs only where an experiment or --only names it
    # The version of a peer's code, which the run records. None if the peer is not installed.
    version: Callable[[], str | None] = lambda: None
    # Whether this machine has the implementation. If not, it behaves as `on_request`.
    runs_if: Callable[[], bool] | None = None
    features: Collection[str] = ()  # those of Workload.features that it handles
    back_to_back: bool = False  # timed by the `host` timer, in place of the others

    def __post_init__(self) -> None:
        if self.device not in get_args(DeviceType):
            raise ValueError(unknown("device", self.device, get_args(DeviceType)))
        if self.covers not in get_args(Covers):
            raise ValueError(unknown("covers", self.covers, get_args(Covers)))
        if not callable(self.libraries):
            raise TypeError("libraries must be a function, such as `lambda axes: [library]`")

    def builds(self, axes: Any) -> list[Library]:
        """Everything to build before it runs a case."""
        return [*self.libraries(axes), *self.call_libraries(axes)]

    @property
    def runs_by_default(self) -> bool:
        return not self.on_request and (self.runs_if is None or self.runs_if())

    @property
    def timers(self) -> tuple[TimerName, ...]:
        if self.back_to_back:
            return ("host",)
        on_device = self.device == "cuda" and self.covers == "compute"
        prepared: tuple[TimerName, ...] = ("cold", "warm", "wall") if on_device else ("wall",)
        return (*prepared, "call") if self.call else prepared


@dataclass(frozen=True)
class Case:
    name: str
    axes: Any  # of the family's `axes` type


@dataclass(frozen=True)
class Trial:
    """An input for `fairlap check`."""

    workload: Callable[[], Workload]
    # Smaller inputs to try if this one fails, smallest first. Shrinking continues from the first
    # one that fails too.
    smaller: Callable[[], Iterable["Trial"]] = tuple
    axes: Any = None  # if given, the libraries for these axes are built before the trial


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
    generate: Callable[[AxesT, int, Data], Workload]  # (axes, seed, data); may raise Skipped
    # Estimates a workload's bytes, so that a case that is too large is refused before the run.
    footprint: Callable[[AxesT], int] = lambda axes: 0
    implementations: tuple[Implementation, ...]  # the report features the first
    # The names of the baselines, weakest first. Each is compared only with those before it.
    baselines: tuple[str, ...] = ()
    data_kinds: Mapping[str, DataKind[AxesT]] = field(default_factory=dict)
    # Replaces a case with others, where their number or shape depends on the user's files.
    expand: Callable[[Case, Data], Iterable[Case]] = lambda case, data: (case,)
    units: Mapping[str, str] = field(default_factory=dict)  # by axis, for the labels of figures
    # Experiments by name. Each has the keys of an experiment file, without `family`.
    experiments: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    guests: tuple[str, ...] = ()  # from --plugin or --policy; they join every shipped experiment
    # For `fairlap check`. A family with neither is checked on its experiments' cases.
    edge_cases: Callable[[], Mapping[str, Trial]] = dict
    random_case: Callable[[np.random.Generator], Trial] | None = None

    def __post_init__(self) -> None:
        doing_the_job = {impl.name for impl in self.implementations if not impl.reference}
        if false_baselines := set(self.baselines) - doing_the_job:
            raise ValueError(f"a baseline must do the whole job: {sorted(false_baselines)}")

    def workload(self, axes: AxesT, seed: int, data: Data) -> Workload:
        workload = self.generate(axes, seed, data)
        next_seed = partial(self.generate, axes, seed + 1, data)
        return replace(workload, changed=workload.changed or next_seed)


def equal_to(expected: Tensors) -> Check:
    """A check for outputs that have one right answer. A NaN equals any NaN."""
    return EqualTo(expected)


@dataclass(frozen=True)
class EqualTo:
    expected: Tensors

    def __call__(self, outputs: Tensors) -> str | None:
        for name, right in self.expected.items():
            found = outputs[name]
            differing = ((found != right) & ~(found.isnan() & right.isnan())).nonzero()
            if len(differing):
                slot = tuple(differing[0].tolist())
                found_text, right_text = (spell_items(one[slot])[0] for one in (found, right))
                return (
                    f"{name}{list(slot)} is {found_text}, not {right_text} "
                    f"({len(differing)} of {right.numel()} slots differ)"
                )
        return None
