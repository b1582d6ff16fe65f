"""Every implementation against the oracle."""

import math

import numpy as np
import pytest
import torch

from fairlap.topk.variant import CUDA_TYPES, WIDTH_BUCKETS
from topk_calls import CPU, FUSED, NARROW, TORCH, WIDE, WORKAROUNDS, around, check, random_keys

DTYPES = list(CUDA_TYPES)
every_impl = pytest.mark.parametrize("impl", [CPU, FUSED, *WORKAROUNDS, *TORCH])
# The workarounds' selection is stock CUB, and each option would cost them a build of their own.
selections = pytest.mark.parametrize("impl", [CPU, FUSED, *TORCH])
bit_ordered = pytest.mark.parametrize("impl", [CPU, FUSED])
both_backends = pytest.mark.parametrize("width", [NARROW, WIDE])


@every_impl
@both_backends
@pytest.mark.sanitize
@pytest.mark.parametrize("k", [-2, 0, 1, 37, 999, 1000, 1001])
def test_lengths_on_every_side_of_k(impl, width, k):
    check(random_keys(10, width), k, around(k, width), **impl)


@every_impl
@both_backends
def test_without_padding_the_tails_are_untouched(impl, width):
    check(random_keys(10, width), 37, around(37, width), padded=False, **impl)


@every_impl
@both_backends
@pytest.mark.parametrize("padded", [True, False])
def test_a_k_for_each_row(impl, width, padded):
    counts = [-3, 0, 1, 40, 41, width, width + 1]
    k, lengths = (grid.ravel().tolist() for grid in np.meshgrid(counts, counts))
    check(random_keys(len(k), width), k, lengths, padded=padded, **impl)


@every_impl
@both_backends
@pytest.mark.parametrize("lengths", [None, [0, 5, 900]])
def test_k_far_above_the_width(impl, width, lengths):
    check(random_keys(3, width), 300_000, lengths, **impl)


@every_impl
@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("rows", "width", "lengths"),
    [(4, NARROW, [0] * 4), (4, WIDE, [0] * 4), (4, 0, None), (4, 0, [0, 9, -1, 0]), (0, 9, None)],
    ids=["device", "device-wide", "host", "host-clamped", "no-rows"],
)
def test_nothing_to_select(impl, rows, width, lengths):
    check(random_keys(rows, width), 700, lengths, **impl)


@every_impl
@both_backends
@pytest.mark.sanitize
@pytest.mark.parametrize("skew", [1, 2, 3])
def test_unaligned_and_strided_rows(impl, width, skew):
    check(random_keys(10, width), 50, around(50, width), skew=skew, **impl)


@every_impl
def test_more_rows_than_a_wave_of_blocks(impl):
    lengths = np.random.default_rng(0).integers(20, size=70_000).tolist()
    check(random_keys(70_000, 19), 8, lengths, **impl)


@bit_ordered
@pytest.mark.parametrize("width", [1, *WIDTH_BUCKETS])
def test_the_edge_of_each_bucket(impl, width):
    """8191 and 8192 are either side of CUB's switch of backend."""
    check(random_keys(3, width), 300, [width, 299, width - 1], **impl)


@selections
@both_backends
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(impl, width, dtype):
    check(random_keys(10, width, dtype), 64, around(64, width), skew=1, **impl)


@pytest.mark.parametrize("impl", [CPU, FUSED, *WORKAROUNDS, *TORCH])
@pytest.mark.parametrize(
    ("keys", "values", "width"),
    [
        (torch.int64, torch.bfloat16, NARROW),
        (torch.float16, torch.int64, WIDE),
        (torch.float32, None, NARROW),
        (torch.int8, None, NARROW),
    ],
    ids=str,
)
def test_values_of_another_size_and_keys_alone(impl, keys, values, width):
    check(random_keys(10, width, keys), 61, around(61, width), values=values, skew=1, **impl)


@selections
@both_backends
def test_smallest(impl, width):
    check(random_keys(10, width), 64, around(64, width), largest=False, **impl)


@selections
@both_backends
@pytest.mark.parametrize("k", [100, [100, 0, 5, 100, 100, 100, 99, 1, -1, 100]], ids=["int", "row"])
def test_sorted(impl, width, k):
    check(random_keys(10, width), k, around(100, width), sorted=True, **impl)


@pytest.mark.parametrize("impl", [CPU, FUSED, *WORKAROUNDS])
@pytest.mark.sanitize
def test_sorted_with_k_above_the_width(impl):
    check(random_keys(10, NARROW), 20_000, around(100, NARROW), sorted=True, largest=False, **impl)


@selections
@both_backends
@pytest.mark.parametrize("tie_break", ["smaller_index", "larger_index"])
def test_tie_breaks(impl, width, tie_break):
    keys = random_keys(10, width).round() + 9
    check(keys, 300, around(300, width), tie_break=tie_break, **impl)


@every_impl
@both_backends
@pytest.mark.parametrize("key", [1.0, -math.inf])
def test_all_keys_equal(impl, width, key):
    """At -inf a short row's own keys tie with the mask that torch_topk puts past its end."""
    check(torch.full((10, width), key), 300, around(300, width), **impl)


def drawn_from(items, width):
    return items[torch.randint(len(items), (10, width), generator=torch.Generator().manual_seed(0))]


@selections
@both_backends
@pytest.mark.parametrize("largest", [True, False])
def test_infinities_and_signed_zeros(impl, width, largest):
    keys = drawn_from(torch.tensor([math.inf, -math.inf, 0.0, -0.0, 1e-45, -1e-45]), width)
    check(keys, width // 2, around(width // 2, width), largest=largest, **impl)


@bit_ordered
@both_backends
@pytest.mark.parametrize("largest", [True, False])
def test_nans_order_by_their_bits(impl, width, largest):
    nans = torch.tensor([0x7FC00000, 0x7FFFFFFF, -1, -0x400000], dtype=torch.int32)
    keys = drawn_from(torch.cat([nans.view(torch.float32), torch.tensor([math.inf, 2.0])]), width)
    for k in (9, width // 2, width - 9):
        check(keys, k, around(k, width), largest=largest, **impl)


@selections
@both_backends
@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64], ids=str)
def test_the_extreme_integers(impl, width, dtype):
    limits = torch.iinfo(dtype)
    keys = drawn_from(torch.tensor([limits.min, 0, limits.max], dtype=dtype), width)
    check(keys, width - 9, around(width - 9, width), **impl)


@pytest.mark.parametrize("seed", range(60))
def test_seeded_cpu_calls(seed):
    rng = np.random.default_rng(seed)
    rows, width, k = rng.integers(1, 9), int(rng.integers(3000)), int(2 ** rng.uniform(0, 11))
    keys = random_keys(rows, width, DTYPES[seed // 4 % len(DTYPES)], seed)
    keys = [keys, keys.sort().values, keys.sort(descending=True).values, keys.sign()][seed % 4]
    options = {
        "largest": rng.random() < 0.5,
        "sorted": rng.random() < 0.5,
        "tie_break": [None, "smaller_index", "larger_index"][seed % 3],
    }
    check(keys, k, rng.integers(-9, width + 9, rows).tolist(), device="cpu", **options)
