"""A whole new family: the largest value of each row, by a CUDA kernel and by torch."""

from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import torch

from fairlap.family import Data, Family, Implementation, Inputs, Workload, equal_to
from fairlap.floors import EMPTY_LAUNCH, READ_FLOOR
from fairlap.jit import Library
from fairlap.launch import Launch

KERNEL = Library(Path(__file__).with_suffix(".cu"))


class Axes(msgspec.Struct, frozen=True):
    rows: Annotated[int, msgspec.Meta(ge=1)]
    width: Annotated[int, msgspec.Meta(ge=1)]


def generate(axes: Axes, seed: int, data: Data) -> Workload:
    x = np.random.default_rng(seed).standard_normal((axes.rows, axes.width), np.float32)
    return Workload(
        inputs={"x": torch.from_numpy(x)},
        outputs={"y": torch.full((axes.rows,), torch.nan)},
        params={},
        check=equal_to({"y": torch.from_numpy(x.max(axis=1))}),
        valid_bytes=x.nbytes,
        needed_bytes=x.nbytes,
    )


def with_cuda(inputs: Inputs) -> Launch:
    return KERNEL.bind("row_max", inputs["x"], inputs["y"], *inputs["x"].shape)


def with_torch(inputs: Inputs) -> Launch:
    return lambda: torch.amax(inputs["x"], dim=1, out=inputs["y"])


FAMILIES = [
    Family(
        name="row_max",
        summary="The largest value of each row.",
        axes=Axes,
        generate=generate,
        footprint=lambda axes: 4 * axes.rows * (axes.width + 1),
        implementations=(
            Implementation(
                name="cub_block",
                summary="One block per row, with cub::BlockReduce.",
                prepare=with_cuda,
                call=lambda inputs: lambda: with_cuda(inputs)(),
                device="cuda",
                libraries=lambda axes: [KERNEL],
            ),
            Implementation(
                name="torch",
                summary="torch.amax.",
                prepare=with_torch,
                call=with_torch,
                device="cuda",
            ),
            Implementation(
                name="torch_cpu",
                summary="The same.",
                prepare=with_torch,
                call=with_torch,
                device="cpu",
            ),
            READ_FLOOR,
            EMPTY_LAUNCH,
        ),
        baselines=("torch_cpu", "torch"),
        experiments={"row_max_width": {"axes": {"rows": 512, "width": [100, "4K", "64K"]}}},
    )
]
