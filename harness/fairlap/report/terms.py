"""The terms that a page defines before it uses them."""

from collections.abc import Collection

from fairlap.analysis.intervals import CONFIDENCE
from fairlap.report import tables
from fairlap.report.blocks import Bullets, Table
from fairlap.results.records import FamilyInfo

_TIMERS = {
    "cold": "the GPU's time for one call, with nothing in its L2 cache.",
    "warm": "the GPU's time per call in a CUDA graph, with the inputs in L2 if they fit.",
    "wall": "the host's time from a launch to its result, with no Python. CPU code runs in a hot "
    "loop, with its threads awake and its input in their caches. GPU code pays a launch and a "
    "sync, with nothing in L2.",
    "call": "the same as wall, but around the public Python call, with its checks and allocations.",
    "step": "what a call adds to a decoding step: the GPU's time from the end of a stand-in "
    "forward pass, of at least 5 ms, until the outputs are on the GPU. CPU code keeps its input on "
    "the host and gets its fastest thread setting, but pays a sync and two small copies.",
    "host": "what one call costs the host, when it does not wait for the GPU.",
}
_SPEEDUP = (
    "A speedup is another implementation's time divided by ours, in one case and under one timer. "
    'Under 1, it is written as so many times "slower". A mean of speedups is geometric.'
)
_INTERVAL = (
    f"A time is a median. Its {CONFIDENCE:.0%} interval, in brackets, covers the noise within this "
    "run. A case counts as won or lost only if its speedup's interval excludes 1."
)


def terms(timers: Collection[str]) -> Bullets:
    defined = [f"The {name} timer is {text}" for name, text in _TIMERS.items() if name in timers]
    return Bullets([*defined, _SPEEDUP, _INTERVAL])


def implementations(family: FamilyInfo, names: Collection[str], caption: str) -> Table:
    rows = [
        [impl.label, impl.summary + " It does not do the whole job." * impl.reference]
        for impl in family.implementations
        if impl.name in names
    ]
    return Table(caption, ["implementation", "what it is"], rows, labels=2)


MARKS = (
    f"{tables.WITH_PYTHON} marks a time that includes Python, which is compared only with others "
    "like it. Launches are the nodes that one call adds to a graph."
)
