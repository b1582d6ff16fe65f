"""Runs a top-k op on poisoned, guarded outputs, and has the oracle judge the result."""

import numpy as np
import pytest
import torch

from fairlap.benchmarks.topk.oracle import Oracle, Output, bits
from fairlap.measure.arena import Arena
from fairlap.topk import OutputPadding, batched_topk, batched_topk_keys

PADS = -101, -1
POISON = -55
SPARE_SLOTS = 3
# A width for each of CUB's backends. Each new bucket, dtype or option is a build, so tests share.
NARROW, WIDE = 1000, 20_000


def on(device, impl):
    marks = [pytest.mark.gpu, pytest.mark.sm90] if device == "cuda" else []
    return pytest.param({"device": device, "impl": impl}, id=f"{impl}-{device}", marks=marks)


CPU, FUSED = on("cpu", "cpu"), on("cuda", "cub_fused")
WORKAROUNDS = [on("cuda", "cub_prefill"), on("cuda", "cub_tail_kernel")]
TORCH = [on("cpu", "torch_topk"), on("cuda", "torch_topk")]


def random_keys(rows, width, dtype=torch.float32, seed=0):
    keys = torch.randn(rows, width, generator=torch.Generator().manual_seed(seed))
    return (keys if dtype.is_floating_point else keys.double() * 2 ** (8 * dtype.itemsize - 5)).to(
        dtype
    )


def around(k, width):
    """Lengths on every side of k and of the row."""
    return [-5, 0, 1, k - 1, k, k + 1, width // 2, width - 1, width, width + 7]


class Trial:
    """`values` is "indices", a dtype, or None for keys alone. `skew` misaligns every row."""

    def __init__(
        self, keys, k, lengths=None, *, device, values="indices", padded=True, skew=0, **options
    ):
        rows, width = keys.shape
        self.options = {
            name: value for name, value in options.items() if name not in ("impl", "deterministic")
        }
        self.k, self.skew, self.padded = np.array(k), skew, padded
        inputs = {"keys": torch.nn.functional.pad(keys, (skew, 0))}
        if lengths is not None:
            inputs["lengths"] = torch.tensor(lengths, dtype=torch.int32)
        if self.k.ndim:
            inputs["k"] = torch.tensor(k, dtype=torch.int32)
        dtypes = [keys.dtype, torch.int32][: 2 if values else 1]
        self.value_offsets = 0
        if isinstance(values, torch.dtype):
            # A value's bits are its column and its row's offset, which needs every byte.
            dtypes[1] = values
            self.value_offsets = np.arange(rows)[:, None] + (1 << 8 * values.itemsize - 5)
            inputs["values"] = torch.empty((rows, width + skew), dtype=values)
            bits(inputs["values"])[:, skew:] = self.value_offsets + np.arange(width)
        slots = self.k.max(initial=0) + SPARE_SLOTS + skew
        self.outputs = [f"out{i}" for i in range(len(dtypes))]
        poisoned = {
            name: torch.full((rows, slots), POISON, dtype=dtype)
            for name, dtype in zip(self.outputs, dtypes, strict=True)
        }
        self.arena = Arena.pack(inputs | poisoned).copy_to(torch.device(device))

        self.tensors = {
            name: tensor[:, skew:] if tensor.dim() == 2 else tensor
            for name, tensor in self.arena.tensors.items()
        }
        out = [self.tensors[name] for name in self.outputs]
        self.op = batched_topk if values else batched_topk_keys
        self.arguments = {
            "k": k,
            **{name: self.tensors[name] for name in inputs},
            "out": tuple(out) if values else out[0],
            "padding": OutputPadding(*PADS[: len(dtypes)]) if padded else None,
            **options,
        }

    def run(self):
        self.op(**self.arguments)
        return self

    def poison(self):
        for name in self.outputs:
            self.tensors[name].fill_(POISON)

    def check(self):
        arena = self.arena.copy_to(torch.device("cpu"))
        assert arena.broken_guard() is None
        keys = arena.tensors["keys"][:, self.skew :]
        lengths = arena.tensors.get("lengths", torch.full((len(keys),), keys.shape[1])).numpy()
        outputs = []
        for name, pad, offsets in zip(self.outputs, PADS, (0, self.value_offsets), strict=False):
            tensor = arena.tensors[name]
            assert (tensor[:, : self.skew] == POISON).all()
            found = bits(tensor[:, self.skew :])
            poison, pad = (bits(torch.tensor(item, dtype=tensor.dtype)) for item in (POISON, pad))
            found = np.where((found == poison) | (found == pad), found, found - offsets)
            outputs.append(Output(found, poison, pad if self.padded else None))
        assert Oracle(keys, lengths, self.k, **self.options).fault(*outputs) is None


def check(*arguments, **options):
    Trial(*arguments, **options).run().check()
