"""The native top-k, on the inputs that have broken kernels of its kind."""

import math
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

from fairlap.benchmarks.topk.axes import Axes
from fairlap.benchmarks.topk.oracle import bits
from fairlap.benchmarks.topk.rows import make_keys
from fairlap.jit import Library
from fairlap.topk import batched_topk, top_k_ragged_transform
from fairlap.topk.backends import default_for
from fairlap.topk.limits import FLOATS
from topk_calls import Trial, around, check, random_keys

NATIVE = {"device": "cuda", "impl": "native"}
gpu = pytest.mark.gpu
# A few rows take more threads or a cluster, and many take neither.
few_and_many = pytest.mark.parametrize("rows", [10, 140])
every_kernel = pytest.mark.parametrize("width", [250, 1000, 4096, 8192, 15_000, 40_000])


def cycled(items, rows):
    return np.resize(items, rows).tolist()


@gpu
@pytest.mark.sanitize
@few_and_many
@every_kernel
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_lengths_on_every_side_of_k(rows, width, dtype):
    check(random_keys(rows, width, dtype), 100, cycled(around(100, width), rows), **NATIVE)


@gpu
@few_and_many
@pytest.mark.parametrize("edge", [64, 128, 256, 384, 512, 4096, 6144, 12288, 16384, 65536])
def test_the_edge_of_each_kernel(rows, edge):
    for width, k in [(edge, min(edge // 2, 2047)), (edge + 1, min(edge, 4096)), (edge + 4, 1)]:
        check(random_keys(rows, width), k, cycled(range(width - 6, width + 1), rows), **NATIVE)


@gpu
@pytest.mark.parametrize("rows", [1, 9, 15, 17, 22, 30, 39, 66, 70])
@pytest.mark.parametrize("k", [1, 4096])
def test_each_size_of_cluster(rows, k):
    lengths = cycled([100_003, 6145, 6144, 12_289, 70_001, 3], rows)
    check(random_keys(rows, 100_003), k, lengths, **NATIVE)


@gpu
@pytest.mark.parametrize("width", [250, 4096, 100_003])
def test_the_build_for_sm80_which_has_no_clusters(width, monkeypatch):
    """A later GPU runs it from its PTX."""
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: (8, 0))
    trial = Trial(random_keys(10, width), 100, cycled(around(100, width), 10), **NATIVE)
    with mock.patch.object(Library, "load", autospec=True, side_effect=Library.load) as load:
        batched_topk.prepare(**trial.arguments)()  # a plain call would keep this kernel
    assert load.call_args.args[0].target() == "sm_80"
    trial.check()


@gpu
@pytest.mark.parametrize("k", [3, 4096])
def test_the_widest_rows(k):
    check(random_keys(3, 2**21), k, [2**21, 2**19 + 1, 2**21 - 1], **NATIVE)


@gpu
def test_the_widest_rows_in_sorted_chunks():
    normal = random_keys(1, 2**21)
    rows = [normal.view(-1, chunk).sort().values.ravel() for chunk in (2**12, 2**17, 2**19)]
    check(torch.stack(rows), 2048, **NATIVE)


@gpu
def test_a_few_long_rows_more_than_the_gpu_holds_at_once():
    rows = 2 * torch.cuda.get_device_properties().multi_processor_count + 1
    check(random_keys(rows, 2**17), 2048, cycled(around(2048, 2**17), rows), **NATIVE)


@gpu
@pytest.mark.sanitize
@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_sample_of_more_runs_than_threads(dtype, largest):
    """The second row is not aligned."""
    check(random_keys(2, 2**19 + 9, dtype), 2048, largest=largest, **NATIVE)


@gpu
@pytest.mark.sanitize
@few_and_many
@pytest.mark.parametrize("width", [999, 20_000])
@pytest.mark.parametrize(
    ("dtype", "skew"), [(torch.float32, 1), (torch.float16, 3), (torch.bfloat16, 2)]
)
def test_rows_that_are_not_aligned(rows, width, dtype, skew):
    keys = random_keys(rows, width, dtype)
    check(keys, 50, cycled(around(50, width), rows), skew=skew, largest=skew == 1, **NATIVE)


@gpu
@pytest.mark.parametrize("rows", [33, 140])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_more_keys_in_one_bin_than_any_buffer_holds(rows, dtype):
    keys = 1 + 0.245 * torch.rand(rows, 16_385, generator=torch.Generator().manual_seed(0))
    check(keys.to(dtype), 2048, **NATIVE)


@gpu
@few_and_many
@every_kernel
@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_rows_that_are_mostly_nan(rows, width, largest, dtype):
    """The NaN with every bit set is the worst key, as the filler past a row's end is."""
    keys, rng = random_keys(rows, width, dtype), np.random.default_rng(0)
    most = np.iinfo(bits(keys).dtype).max
    nans = np.resize([-1, most, most - 9], (rows, 1))
    bits(keys)[:] = np.where(rng.random((rows, width)) < 0.999, nans, bits(keys))
    check(keys, 200, cycled([width, width - 1, 201, 230], rows), largest=largest, **NATIVE)


@gpu
@few_and_many
@pytest.mark.parametrize("k", [8, 2048])
def test_sorted_periodic_and_tied_rows(rows, k):
    width = 70_000
    normal, columns = random_keys(1, width)[0], torch.arange(width)
    patterns = [
        normal.sort().values,
        normal.sort(descending=True).values,
        *(normal[columns % period] for period in (2, 32, 68, 1024)),
        (columns // 5000).float(),
        normal.round().clamp(max=0),
        torch.where(normal > 3.7, normal, -math.inf),
        torch.zeros(width).copysign(normal),
    ]
    check(torch.stack(patterns).repeat(rows // 10, 1), k, **NATIVE)


def rows_to_guess_wrong(width):
    """The first radix pass covers a few octaves around the best of 32 keys."""
    normal, columns = random_keys(1, width)[0], torch.arange(width)
    is_looked_at = columns % (width // 32 | 1) == 0
    return [
        torch.where(is_looked_at, 1e4, normal),
        torch.where(is_looked_at, -1e4, normal),
        normal * 2.0 ** (columns % 13 * 3 - 25),
        normal.abs() * 1e-41,  # denormals, and in float16 zeros
        torch.where(is_looked_at, math.inf, 3e38 * normal.clamp(-1, 1)),
    ]


def rows_of_ties(width):
    """Few ties at the kth key are found by sparse passes, and many by dense ones."""
    normal, columns = random_keys(1, width)[0], torch.arange(width)
    return [
        *((normal * steps).round().add(0.5) / steps for steps in (1, 300, 20_000)),
        1 + normal.argsort() % 997 * 2.0**-23,
        torch.where(columns > width * 0.9, 7.0, normal.abs()),  # all in the last blocks
    ]


@gpu
@pytest.mark.parametrize(
    ("repeats", "width"),
    [(1, 7000), pytest.param(1, 20_001, marks=pytest.mark.sanitize), (1, 100_000), (4, 30_000)],
)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {"k": 2000, "tie_break": "smaller_index"},
        {"k": 33, "tie_break": "larger_index", "largest": False},
        {"k": 4096, "tie_break": "larger_index", "sorted": True},
    ],
    ids=lambda options: str(options["k"]),
)
def test_held_rows_with_ties_or_a_wrong_guess(repeats, width, dtype, options):
    keys = torch.stack([*rows_to_guess_wrong(width), *rows_of_ties(width)]).repeat(repeats, 1)
    check(keys.to(dtype), **options, **NATIVE)


@gpu
@pytest.mark.parametrize(
    ("rows", "width"),
    [pytest.param(45, 2**17, marks=pytest.mark.sanitize), (33, 2**18), (90, 2**16)],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_rows_of_any_lengths_share_a_cluster(rows, width, dtype):
    keys, rng = random_keys(rows, width, dtype), np.random.default_rng(0)
    on_gpu, starts = keys.cuda(), torch.arange(rows) % 5
    for lengths in (
        np.full(rows, width),
        rng.integers(width, size=rows),
        np.where(np.arange(rows) % 17 == 3, width, rng.integers(9000, size=rows)),
        rng.choice([0, 512, 513, 6144, 6145, 30_000, width], rows),
    ):
        given = {"lengths": torch.tensor(lengths), "row_starts": starts}
        options = {"offsets": None, "k": 512, "tie_break": "larger_index"}
        right = top_k_ragged_transform(keys, **given, **options)
        given = {name: tensor.cuda() for name, tensor in given.items()}
        found = top_k_ragged_transform(on_gpu, **given, **options, impl="native")
        assert torch.equal(found.cpu().sort().values, right.sort().values)


def count_fallbacks(keys, k, **options):
    """Checks the result too."""
    call = Trial(keys, k, **NATIVE, **options)
    launch = batched_topk.prepare(**call.arguments)
    fallbacks = torch.zeros(1, dtype=torch.int32, device="cuda")
    launch.arguments[2] = fallbacks.data_ptr()  # the word after the scratch
    launch()
    call.check()
    return fallbacks.item()


def keys_of(pattern, rows, width, k, **more):
    axes = Axes(rows=rows, width=width, k=k, pattern=pattern, **more)
    return make_keys(axes, (rows, width), np.random.default_rng(0))


@gpu
@pytest.mark.parametrize(
    ("rows", "width"),
    [pytest.param(2, 270_000, marks=pytest.mark.sanitize), (22, 2**17), (140, 40_000), (1, 2**21)],
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("largest", "tie_break"), [(True, None), (False, "larger_index")])
def test_every_misleading_row_takes_the_fallback(rows, width, dtype, largest, tie_break):
    keys = keys_of("misleading", rows, width, 2048, dtype=dtype, largest=largest)
    assert count_fallbacks(keys, 2048, largest=largest, tie_break=tie_break) == rows


@gpu
@pytest.mark.sanitize
@pytest.mark.parametrize("rows", [50, 70])
def test_a_sample_of_only_the_best_keys_takes_the_fallback(rows):
    """Too few keys pass its threshold. Two blocks share each of 50 rows, and cannot hold it."""
    keys = keys_of("misleading", rows, 25_000, 1)  # at this k it has no decoys
    is_sampled = (keys == 1) & (torch.arange(25_000) >= 1000)
    assert count_fallbacks(random_keys(rows, 25_000) + 20 * is_sampled, 4096) == rows


@gpu
@pytest.mark.parametrize("pattern", ["normal", "relu", "equal", "narrow", "ascending"])
@pytest.mark.parametrize("k", [30, 2048])
def test_ordinary_rows_need_no_fallback(pattern, k):
    """At any length, since a shorter row gets a denser sample."""
    lengths = cycled([400_000, 200_001, 200_000, 100_000, 50_000, 40_000], 40)
    assert count_fallbacks(keys_of(pattern, 40, 400_000, k), k, lengths=lengths) == 0


@gpu
@pytest.mark.parametrize("width", [37, 64, 128, 250, 380, 512, 2200])
@pytest.mark.parametrize("k", [1, 8, 20])
def test_a_small_k_on_many_rows(width, k):
    """An odd number of them, so that the last has a warp to itself."""
    rows, columns = 1201, torch.arange(width)
    keys = random_keys(rows, width)
    keys[1::5], keys[2::5] = keys[1::5].round(), (columns // 32).float()
    keys[3::5] = torch.where(columns % 32 < 7, columns, -columns).float()
    lengths = cycled([*around(k, width), width], rows)
    check(keys, k, lengths, **NATIVE)
    check(
        keys, cycled([k, 0, k, 1], rows), lengths, sorted=True, tie_break="larger_index", **NATIVE
    )


@gpu
@pytest.mark.sanitize
@pytest.mark.parametrize(("width", "k"), [(64, 8), (128, 8), (250, 20), (384, 8), (512, 3)])
def test_each_small_k_kernel_on_ties(width, k):
    keys = random_keys(1101, width, torch.bfloat16).round()
    check(keys, k, cycled(around(k, width), 1101), tie_break="smaller_index", **NATIVE)


@gpu
@few_and_many
@pytest.mark.parametrize(
    ("width", "k"),
    [
        (200, 50),
        pytest.param(3000, 1000, marks=pytest.mark.sanitize),
        (16384, 4096),
        (40_000, 256),
        (40_000, 4096),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_sorted_output_by_buckets_and_by_merging(rows, width, k, dtype):
    """The ties crowd a bucket."""
    keys = random_keys(rows, width, dtype)
    keys[1::3], keys[2::3, ::7] = keys[1::3].round(), -math.inf
    check(keys, k, cycled(around(k, width), rows), sorted=True, largest=k != 256, **NATIVE)


@gpu
def test_a_cluster_finishes_while_another_kernel_holds_the_sms():
    call, matrix = Trial(random_keys(3, 2**18), 2048, **NATIVE).run(), torch.ones(8192, 8192).cuda()
    call.poison()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        product = matrix @ matrix
    for _ in range(20):
        call.run()
    torch.cuda.synchronize()
    call.check()
    assert product[0, 0] == 8192


@gpu
def test_short_and_long_rows_take_turns_in_one_prepared_call():
    rng = np.random.default_rng(0)
    call = Trial(random_keys(600, 30_000), 512, [0] * 600, **NATIVE)
    launch = batched_topk.prepare(**call.arguments)
    for _ in range(4):
        lengths = rng.choice([0, 511, 513, 8192, 8193, 30_000], 600)
        call.tensors["lengths"].copy_(torch.from_numpy(lengths))
        call.poison()
        launch()
        call.check()


@gpu
@pytest.mark.parametrize("width", [200, 20_000])
@pytest.mark.parametrize("padded", [True, False])
@pytest.mark.parametrize("values", ["indices", None, torch.bfloat16, torch.int64], ids=str)
def test_a_k_for_each_row_with_each_kind_of_value(width, padded, values):
    counts = [-3, 0, 1, 40, 41, 2045]
    k, lengths = (grid.ravel().tolist() for grid in np.meshgrid(counts, [*counts, width]))
    check(random_keys(len(k), width), k, lengths, padded=padded, values=values, **NATIVE)


@gpu
@pytest.mark.parametrize(("width", "k"), [(200, 8), (5000, 50), (70_000, 2048)])
def test_values_of_one_byte(width, k):
    keys = random_keys(3, width).cuda()
    values = random_keys(3, width, torch.int8, seed=1).cuda()
    indices = batched_topk(keys, k, impl="native")[1]
    found = batched_topk(keys, k, values=values, impl="native")[1]
    assert torch.equal(found, values.gather(1, indices.long()))


@gpu
@pytest.mark.parametrize(("rows", "width"), [(0, 9), (4, 0), (70_001, 19)])
def test_extreme_shapes(rows, width):
    check(random_keys(rows, width), 8, cycled([0, 5, 19], rows), **NATIVE)


@gpu
def test_more_than_two_to_the_31_keys():
    if torch.cuda.mem_get_info()[0] < 6e9:
        pytest.skip("needs 6 GB of GPU memory")
    keys = torch.zeros(2**15 + 9, 2**16, dtype=torch.bfloat16, device="cuda")
    rows = torch.arange(len(keys), device="cuda")
    keys[rows, rows] = 1
    assert torch.equal(batched_topk(keys, 1, impl="native")[1][:, 0], rows.int())


@pytest.mark.parametrize(
    ("change", "impl"),
    [
        ({}, "native"),
        ({"largest": False, "keys": torch.ones(1, 9, dtype=torch.float16)}, "native"),
        ({"k": 4096, "sorted": True, "tie_break": "larger_index", "deterministic": True}, "native"),
        ({"values": torch.ones(1, 9, dtype=torch.int8)}, "native"),
        ({"k": 4097}, "cub_fused"),
        ({"keys": torch.ones(1, 9000), "k": 9000, "sorted": True}, "torch_topk"),
        ({"k": 4097, "deterministic": True}, "torch_topk"),
        ({"keys": torch.ones(1, 9, dtype=torch.int32)}, "cub_fused"),
    ],
)
def test_it_is_the_default_where_it_applies(change, impl):
    call = batched_topk.describe(**{"keys": torch.ones(1, 9), "k": 2048} | change, impl="cpu")
    on_gpu = replace(call.variant, device=torch.device("cuda"), capability=(9, 0))
    assert default_for(on_gpu) == impl
