"""What the engines' kernels share: how they are built, and how each case gets their fastest."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

from fairlap.benchmarks.peers import Peer
from fairlap.benchmarks.topk.axes import Axes
from fairlap.benchmarks.topk.calls import call_of, variant_of
from fairlap.benchmarks.topk.transforms import DECODE
from fairlap.binding.backend import Call
from fairlap.common.paths import KERNELS
from fairlap.errors import Skipped
from fairlap.family import Implementation, Inputs
from fairlap.jit import Library
from fairlap.launch import NativeLaunch
from fairlap.measure.timing.device import DeviceTimer
from fairlap.results.records import ENGINES
from fairlap.topk.backends import OP_LIBRARY
from fairlap.topk.variant import Variant

_TRIAL_SAMPLES, _CALLS_IN_A_WARM_TRIAL = 7, 8


class Shape(NamedTuple):
    """What decides which of a peer's kernels are built."""

    variant: Variant
    rows: int
    page_size: int


def engine_kernel(
    name: str,
    summary: str,
    peer: Peer,
    libraries: Callable[[Shape], Iterable[Library]],
    launches: Callable[[Shape, Call[Variant], Inputs], Iterable[NativeLaunch]],
    **traits: Any,
) -> Implementation:
    """`libraries` raises Skipped for a shape that it cannot run.

    `launches` gives each of its kernels that can run the call. They may assume contiguous tensors,
    which the harness's are, and lengths that lie within the row.
    """

    def libraries_for(axes: Axes) -> list[Library]:
        try:
            shape = Shape(variant_of(axes, padded=True), axes.rows or 0, axes.page_size or 1)
            return [OP_LIBRARY, *libraries(shape)] if shape.rows else []
        except Skipped:
            return []

    def prepare(inputs: Inputs) -> NativeLaunch:
        call, lengths = call_of(inputs), inputs["lengths"]
        shape = Shape(call.variant, len(inputs["keys"]), inputs.get("page_size", 1))
        list(libraries(shape))
        if lengths.min() < 0 or (lengths + inputs.get("row_starts", 0)).max() > call.variant.width:
            raise Skipped("it does not clamp lengths to the row")
        return _fastest(list(launches(shape, call, inputs)), is_warm=inputs.timer == "warm")

    return Implementation(
        name=name,
        summary=summary,
        prepare=prepare,
        device="cuda",
        libraries=libraries_for,
        peer=True,
        group=ENGINES,
        on_request=True,
        version=peer.version,
        **traits,
    )


def caller(
    source: str,
    peer: Peer,
    includes: Iterable[Path],
    defines: Iterable[str] = (),
    flags: Iterable[str] = (),
) -> Library:
    """One of kernels/peers, which includes the peer's headers."""
    return Library(
        KERNELS / "peers" / source,
        (*defines, f"PEER_FILES={peer.digest()}"),  # so that it is rebuilt when they change
        follows_cccl=False,
        flags=("--expt-relaxed-constexpr", *flags, *(f"-I{folder}" for folder in includes)),
    )


def require_transform(variant: Variant) -> None:
    if not variant.transform:
        raise Skipped("it writes indices alone, so it is compared on the transforms")


def require_decode(inputs: Inputs) -> None:
    if DECODE not in inputs.known:
        raise Skipped("it takes only a decoding step's inputs: no offsets, and no shared pages")


def zeroed_scratch(size: int, call: Call[Variant]) -> torch.Tensor:
    return torch.zeros(size, dtype=torch.uint8, device=call.device)


def _fastest(launches: Sequence[NativeLaunch], *, is_warm: bool) -> NativeLaunch:
    def time_us(launch: NativeLaunch) -> float:
        def calls() -> None:
            for _ in range(_CALLS_IN_A_WARM_TRIAL if is_warm else 1):
                launch()

        launch()  # loading a kernel would deadlock against the timer's blocking kernel
        before = [] if is_warm else [_timer().flush_l2]
        times = (_timer().device_time_us(calls, before=before) for _ in range(_TRIAL_SAMPLES))
        return statistics.median(times)

    return launches[0] if len(launches) == 1 else min(launches, key=time_us)


_timer = cache(DeviceTimer)
