"""A workload as text, short enough to read."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import torch

from fairlap.common.items import spell_items
from fairlap.family import EqualTo, Tensors, Workload

_MOST_ROWS = 8
_MOST_ITEMS = 40
_SHORTEST_RUN = 5


def show(workload: Workload, written: Tensors | None = None) -> str:
    lines = ["Input:", *(f"  {name} = {value!r}" for name, value in workload.params.items())]
    lines += _tensors({**workload.inputs, **workload.outputs})
    if written:
        lines += "Output:", *_tensors(written)
        if workload.expected:
            lines += "One right output:", *_tensors(workload.expected())
        elif isinstance(workload.check, EqualTo):
            lines += "Expected output:", *_tensors(workload.check.expected)
    return "\n".join(lines)


def _tensors(tensors: Tensors) -> Iterator[str]:
    for name, tensor in tensors.items():
        label = f"  {name}: {str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)} ="
        if tensor.dim() < 2:
            yield f"{label} {_row(tensor.reshape(-1))}"
        else:
            rows = [_row(row) for row in tensor.flatten(end_dim=-2)[: _MOST_ROWS + 1]]
            yield label
            yield from (f"    {row}" for row in _cut(rows, _MOST_ROWS))


def _row(row: torch.Tensor) -> str:
    """A value that repeats many times is written once, with its count."""
    items = []
    for text, run in groupby(spell_items(row)):
        count = len(list(run))
        items += [f"{text} ×{count}"] if count >= _SHORTEST_RUN else [text] * count
    return f"[{', '.join(_cut(items, _MOST_ITEMS))}]"


def _cut(items: Sequence[str], most: int) -> list[str]:
    return [*items[:most], "..."] if len(items) > most else list(items)
