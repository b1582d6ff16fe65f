"""Seeded keys for each `pattern`, and lengths for each of `lengths`."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from fairlap.benchmarks.topk.axes import ANDED_KEYS, Axes

_STEPS_PER_UNIT = 32  # of the quantised patterns
_NARROW_RANGE = 0.245  # such keys share their top 11 bits, and so one bin of a first radix pass
_SMOOTHED_KEYS = 64
_SHORT_SHARE = 0.93
_WHOLE_VECTOR = 4  # past any other length SGLang's fastest kernel writes, and so could not be timed
# As in kernels/topk/native/sample.cuh. A test fails if `misleading` no longer misleads it.
_SAMPLE_STRIDE_BITS, _SAMPLED_RUN, _GOLDEN_RATIO = range(6, 11), 4, 0x9E3779B9
_SPARE_DECOY_RUNS = 10  # beyond twice the sample's share of k
_CROWD = 24_000  # more than its list of candidates ever holds
_LEVELS = 64  # of tie_heavy
_PIECE_KEYS = 1 << 21  # a longer draw is made by several threads
_OTHER_SEED = 2**40  # beyond any --seed


def make_rows(axes: Axes, rng: np.random.Generator) -> tuple[torch.Tensor, np.ndarray]:
    """The keys and the lengths."""
    assert axes.rows and axes.width
    shape = axes.rows, axes.width
    keys, lengths = make_keys(axes, shape, rng), make_lengths(axes, shape, rng)
    if axes.pattern == "pivot_tie":
        winners = max(1, min(axes.k // 4, axes.width // 8))
        keys[torch.from_numpy(np.arange(axes.width) >= lengths[:, None] - winners)] *= 2
    return keys, lengths


def make_keys(axes: Axes, shape: tuple[int, int], rng: np.random.Generator) -> torch.Tensor:
    keys: np.ndarray
    dtype = getattr(torch, axes.dtype)
    match axes.pattern:
        case "equal" | "pivot_tie":
            keys = np.ones(shape, np.float32)
        case "tie_heavy":
            levels = torch.arange(shape[1]).repeat(shape[0], 1) % _LEVELS
            return (levels / _LEVELS if dtype.is_floating_point else levels).to(dtype)
        case "uniform":
            return _uniform_keys(axes, shape, rng)
        case "misleading":
            return _misleading_keys(axes, shape, rng)
        case "narrow":
            keys = 1 + np.float32(_NARROW_RANGE) * rng.random(shape, np.float32)
        case _:
            keys = rng.standard_normal(shape, np.float64 if dtype == torch.float64 else np.float32)
    if axes.pattern in ("quantised", "relu"):
        keys = np.round(keys * _STEPS_PER_UNIT) / _STEPS_PER_UNIT
    if axes.pattern == "relu":
        keys = np.where(keys > 0, keys, np.float32(0))
    if axes.pattern == "ascending":
        keys.sort()
    if axes.pattern == "smooth":
        from scipy.ndimage import uniform_filter1d  # slow to import, and seldom needed

        keys = uniform_filter1d(keys, _SMOOTHED_KEYS, mode="wrap") * _SMOOTHED_KEYS**0.5
    return _as_keys(keys, dtype)


def _as_keys(reals: np.ndarray, dtype: torch.dtype) -> torch.Tensor:
    """An integer type gets the reals times a scale at which those up to 8 fit."""
    scale = 1 << min(20, 8 * dtype.itemsize - 4)
    return torch.from_numpy(reals if dtype.is_floating_point else reals * scale).to(dtype)


def _uniform_keys(axes: Axes, shape: tuple[int, int], rng: np.random.Generator) -> torch.Tensor:
    """As in CUB's benchmarks: integers over their whole range, and floats over the positive one."""
    dtype = getattr(torch, axes.dtype)
    integer = f"int{8 * dtype.itemsize}"

    def draw_bits(rng: np.random.Generator, count: int) -> np.ndarray:
        if not dtype.is_floating_point:
            return np.frombuffer(bytearray(rng.bytes(count * dtype.itemsize)), integer)
        reals = torch.from_numpy(rng.random(count) * torch.finfo(dtype).max)
        return reals.to(dtype).view(getattr(torch, integer)).numpy()

    def draw(rng: np.random.Generator, count: int) -> torch.Tensor:
        anded = draw_bits(rng, count)
        for _ in range(ANDED_KEYS[1.0 if axes.entropy is None else axes.entropy] - 1):
            anded &= draw_bits(rng, count)
        return torch.from_numpy(anded).view(dtype)

    if axes.entropy == 0:
        return draw(rng, 1).expand(shape).contiguous()
    return _in_pieces(draw, shape[0] * shape[1], rng).view(shape)


def _in_pieces(
    draw: Callable[[np.random.Generator, int], torch.Tensor], count: int, rng: np.random.Generator
) -> torch.Tensor:
    counts = [min(_PIECE_KEYS, count - start) for start in range(0, count, _PIECE_KEYS)]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return torch.cat(list(pool.map(draw, rng.spawn(len(counts)), counts)))


def _misleading_keys(axes: Axes, shape: tuple[int, int], rng: np.random.Generator) -> torch.Tensor:
    """The worst that we can build for `native`, which reads such a row seven times.

    Its sample sees a few decoys that tie, and otherwise the lowest key. So one read finds nothing
    above the decoys, and a second finds too few of them. The other keys differ only in their last
    bits, which takes every radix pass, and the k-th is one of a crowd of ties: two more reads.
    """
    width, dtype = shape[1], getattr(torch, axes.dtype)
    is_raised = np.arange(width + _SAMPLED_RUN) >= width - _CROWD
    is_decoy = np.zeros_like(is_raised)
    for stride_bits in _SAMPLE_STRIDE_BITS:
        run = np.arange(width >> stride_bits, dtype=np.uint32)
        hashed = (run + 1) ** 2 * np.uint32(_GOLDEN_RATIO) >> np.uint32(32 - stride_bits)
        first = (run << stride_bits) + hashed // _SAMPLED_RUN * _SAMPLED_RUN
        sampled = first[:, None] + np.arange(_SAMPLED_RUN)
        is_raised[sampled] = False
        is_decoy[sampled[: (2 * axes.k >> stride_bits) + _SPARE_DECOY_RUNS]] = True
    steps = is_raised[:width] * (1 + (rng.random(shape, np.float32) < axes.k / 2 / _CROWD))
    if is_decoy.sum() < axes.k / 2:  # or the decoys would be the answer
        steps[:, is_decoy[:width]] = 3
    last_bit = torch.finfo(dtype).eps if dtype.is_floating_point else 1
    keys = torch.from_numpy(steps).to(dtype) * last_bit + 1
    return keys if axes.largest else -keys


def make_lengths(axes: Axes, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    rows, width = shape
    lengths = np.full(rows, axes.filled_slots if axes.padded else width, np.int32)
    match axes.lengths:
        case "ragged":
            lengths[:] = rng.integers(width + 1, size=rows)
        case "at_least_k":
            lengths[:] = rng.integers(min(axes.k, width), width + 1, size=rows)
        case "causal":
            lengths[:] = np.minimum(np.arange(rows) + 1, width)
        case "short" | "one_long":
            assert axes.longest
            drawn = rng.integers(axes.longest // 3, axes.longest + 1, size=rows)
            lengths[:] = drawn - drawn % _WHOLE_VECTOR
            if axes.lengths == "one_long":
                lengths[rows // 2] = width
        case "mostly_short":
            short = rng.permutation(rows)[: round(_SHORT_SHARE * rows)]
            lengths[short] = rng.integers(min(axes.k, width + 1), size=len(short))
    return lengths


def other_rows(keys: torch.Tensor, longest: np.ndarray | int) -> tuple[torch.Tensor, np.ndarray]:
    """Keys and lengths that give another answer. One row is repeated, which is quick to make."""
    rng, (rows, width) = np.random.default_rng(_OTHER_SEED), keys.shape

    def draw(rng: np.random.Generator, count: int) -> torch.Tensor:
        return _as_keys(1 + rng.random(count, np.float32), keys.dtype)

    lengths = rng.integers((longest + 1) // 2, longest + 1, size=rows, dtype=np.int32)
    return _in_pieces(draw, width, rng).expand(rows, width), lengths
