"""The family that times the ops' Python calls, beside `torch.topk` as a yardstick."""

import operator
from collections.abc import Iterator
from functools import partial
from itertools import cycle

import torch

from fairlap.benchmarks.calls.workloads import (
    NGRAM_OPS,
    ROWS,
    WIDTH,
    WIDTHS,
    Axes,
    K,
    call_of,
    edge_cases,
    generate,
    own_axes,
)
from fairlap.benchmarks.ngram.family import NGRAM
from fairlap.benchmarks.topk.family import TOPK
from fairlap.errors import Skipped
from fairlap.family import Family, Implementation, Inputs
from fairlap.jit import Library
from fairlap.launch import Allocating, DeviceType, Launch
from fairlap.ngram.backends import DEFAULTS
from fairlap.results.records import CALLS_FAMILY
from fairlap.topk import topk
from fairlap.topk.drop_in import libraries_for


def _prepare(inputs: Inputs, *, prepared: bool) -> Launch:
    op, (first, *others), keywords, outputs = call_of(inputs)
    if inputs.get("shape") == "changing":
        if prepared:
            raise Skipped("a prepared launch has one shape")
        views = (first[:, :width] for width in range(first.shape[1] - WIDTHS, first.shape[1]))
        calls = cycle([partial(op, view, *others, **keywords) for view in views])
        call = partial(next, map(operator.call, calls))
    elif not prepared:
        call = partial(op, first, *others, **keywords)
    elif op is topk:
        raise Skipped("like torch.topk, it has no prepared form")
    else:
        call = op.prepare(first, *others, **keywords)
    return Allocating(call, *outputs) if outputs else call


def _yardstick(inputs: Inputs) -> Launch:
    keys = torch.randn(ROWS, WIDTH, generator=torch.Generator().manual_seed(0)).to(inputs.device)
    return partial(torch.topk, keys, K, sorted=False)


def _libraries(device: DeviceType, axes: Axes) -> list[Library]:
    if axes.function == "topk":
        return list(libraries_for(device, torch.float32))
    kernels, name = TOPK.implementations, "native" if device == "cuda" else "cpu"
    if axes.function in NGRAM_OPS:
        kernels, name = NGRAM.implementations, DEFAULTS[device]
    default = next(one for one in kernels if one.name == name)
    return list(default.libraries(own_axes(axes)))


def _implementations(device: DeviceType) -> Iterator[Implementation]:
    make = partial(Implementation, device=device, back_to_back=True)
    for name, summary in (("plain", "The op's plain call"), ("prepared", "A prepared launch")):
        yield make(
            name=f"{name}_{device}",
            summary=f"{summary}, on {device.upper()} tensors.",
            prepare=partial(_prepare, prepared=name == "prepared"),
            libraries=partial(_libraries, device),
        )
    yield make(
        name=f"yardstick_{device}",
        summary=f"torch.topk(sorted=False) of {K} from {ROWS} x {WIDTH} {device.upper()} keys.",
        prepare=_yardstick,
        reference=True,
        peer=True,
    )


CALLS = Family(
    name=CALLS_FAMILY,
    summary="What each public op's Python call costs the host, on an input too small to matter.",
    axes=Axes,
    generate=generate,
    edge_cases=edge_cases,
    implementations=(*_implementations("cuda"), *_implementations("cpu")),
)
