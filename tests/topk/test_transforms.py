"""The two sparse-attention transforms. tests/check runs their trials too."""

import numpy as np
import pytest
import torch

from fairlap.benchmarks.catalog import FAMILIES
from fairlap.benchmarks.topk.axes import Axes
from fairlap.errors import Skipped
from fairlap.family import Implementation
from fairlap.measure.verify import Originals, Subject
from fairlap.topk import top_k_page_table_transform, top_k_ragged_transform
from topk_calls import CPU, FUSED, NARROW, WIDE, on, random_keys

every_impl = pytest.mark.parametrize("impl", [CPU, FUSED, on("cuda", "native")])


def int32(values, device="cpu"):
    return torch.tensor(np.asarray(values), dtype=torch.int32, device=device)


def assert_holds(found, keys, starts, lengths, k, translate):
    """Keys are distinct, so there is one right set."""
    assert found.dtype == torch.int32 and found.shape == (len(keys), k)
    for row, (slots, start, length) in enumerate(zip(found.tolist(), starts, lengths, strict=True)):
        best = keys[row, start : start + length].argsort(descending=True)[:k].tolist()
        assert sorted(slots[: len(best)]) == sorted(translate(row, index) for index in best)
        assert slots[len(best) :] == [-1] * (k - len(best))


def distinct_keys(rows, width):
    return random_keys(rows, width).argsort().float()


@every_impl
@pytest.mark.sanitize
@pytest.mark.parametrize("width", [NARROW, WIDE])
@pytest.mark.parametrize("windowed", [False, True])
def test_both_translate_the_best_of_each_window(impl, width, windowed):
    device, k, keys = impl["device"], 64, distinct_keys(7, width)
    lengths = [0, 1, 63, 64, 65, width // 2, width - 9]
    starts = [width, 5, 3, 0, 1, width // 2, 6] if windowed else [0] * 7
    shared = {"input": keys.to(device), "lengths": int32(lengths, device), "k": k}
    shared |= {"row_starts": int32(starts, device) if windowed else None, "impl": impl["impl"]}

    offsets = [10**6 * row + 7 for row in range(7)]
    found = top_k_ragged_transform(offsets=int32(offsets, device), **shared)
    assert_holds(found, keys, starts, lengths, k, lambda row, index: offsets[row] + index)

    table = np.random.default_rng(0).integers(2**31, size=(7, width + 3))
    batches = [2, 2, 0, 1, 6, 0, 1] if windowed else range(7)
    found = top_k_page_table_transform(
        src_page_table=int32(table, device),
        row_to_batch=int32(batches, device) if windowed else None,
        **shared,
    )
    assert_holds(found, keys, starts, lengths, k, lambda r, i: table[batches[r], starts[r] + i])


@every_impl
@pytest.mark.sanitize
@pytest.mark.parametrize("width", [NARROW, WIDE])
def test_no_value_leads_out_of_bounds(impl, width):
    """A window is cut to the keys and the table, and a row with no table is empty."""
    device, keys, pages = impl["device"], distinct_keys(6, width), width - 100
    table = np.arange(2 * pages).reshape(2, pages)
    found = top_k_page_table_transform(
        keys.to(device),
        int32(table, device),
        int32([2**31 - 1, 50, -4, 50, 50, 50], device),
        10,
        int32([1, 1, 1, 1, 2, -1], device),
        row_starts=int32([7, -9, 0, 2**31 - 1, 0, 0], device),
        impl=impl["impl"],
    )
    starts, lengths = [7, 0, 0, 0, 0, 0], [pages - 7, 41, 0, 0, 0, 0]
    assert_holds(found, keys, starts, lengths, 10, lambda row, index: pages + starts[row] + index)


@every_impl
def test_a_window_before_the_row_keeps_only_its_part_inside(impl):
    device = impl["device"]
    one = {"lengths": int32([3], device), "row_starts": int32([-2], device), "impl": impl["impl"]}
    keys = distinct_keys(1, NARROW).to(device)
    assert top_k_ragged_transform(keys, int32([100], device), k=3, **one).tolist() == [
        [102, -1, -1]
    ]


@every_impl
def test_an_offset_wraps_as_int32_does(impl):
    device, keys = impl["device"], torch.arange(NARROW).float().expand(2, -1)
    offsets, lengths = torch.tensor([[2**31 - 2, 2**32 + 5], [4, 4]], device=device)
    found = top_k_ragged_transform(keys.to(device), offsets, lengths, 1, impl=impl["impl"])
    assert found.tolist() == [[1 - 2**31], [8]]


@every_impl
def test_pages_of_64(impl):
    device, keys = impl["device"], torch.arange(NARROW).float()[None]
    arguments = keys.to(device), int32([[3, 9]], device), torch.tensor([128], device=device), 2
    found = top_k_page_table_transform(*arguments, page_size=64, impl=impl["impl"])
    assert sorted(found[0].tolist()) == [638, 639]


@every_impl
@pytest.mark.sanitize
@pytest.mark.parametrize("width", [NARROW, WIDE])
@pytest.mark.parametrize("page_size", [1, 16, 2**30])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_any_values_give_the_formula_on_the_indices_that_exist(impl, width, page_size, dtype):
    device, rng, rows, k = impl["device"], np.random.default_rng(0), 200, 12
    keys, pages = distinct_keys(rows, width), max(width // page_size - 3, 1)
    table = rng.integers(max(2**31 // page_size, 1), size=(3, pages))
    limits = torch.iinfo(dtype)
    wild = [limits.min, limits.max, limits.max // 2**20 + 2]

    def draw(*usual):
        return [int(rng.choice(usual if rng.random() < 0.9 else wild)) for _ in range(rows)]

    columns = {
        "lengths": draw(-1, 0, 5, k + 1, width // 2, width, width + 9),
        "row_to_batch": draw(0, 1, 2, 2, -1, 3),
        "row_starts": draw(0, 0, 3, -2, -40, width - 5, width),
        "page_table_row_starts": draw(0, 0, 0, 2, -1, pages - 1, pages),
    }
    # Every other item of a tensor, so that the stride counts too.
    given = {
        name: torch.tensor(values, dtype=dtype, device=device).repeat_interleave(2)[::2]
        for name, values in columns.items()
    }
    raw = torch.full((rows, k + 1), 7, dtype=torch.int32, device=device)
    found = top_k_page_table_transform(
        *(keys.to(device), int32(table, device)),
        **given | {"k": k, "page_size": page_size, "out_raw_indices": raw, "impl": impl["impl"]},
    ).tolist()
    clamped = np.clip(list(columns.values()), -(2**31), 2**31 - 1)
    for row, (length, batch, start, first_page) in enumerate(clamped.T):
        index = np.arange(width) - start
        entry = first_page + index // page_size
        exists = (index >= 0) & (index < length) & (entry >= 0) & (entry < pages) & (0 <= batch < 3)
        best = index[exists][np.argsort(-keys[row].numpy()[exists])[:k]]
        indices = raw[row].tolist()
        assert sorted(indices[: len(best)]) == sorted(best)
        assert indices[len(best) :] == [-1] * (k - len(best)) + [7]
        assert found[row] == [
            table[batch, first_page + i // page_size] * page_size + i % page_size if i >= 0 else -1
            for i in indices[:k]
        ]


@pytest.mark.parametrize("impl", [CPU, on("cuda", None)])
@pytest.mark.parametrize("k", [0, 5, 3000])
def test_k_may_be_anything_and_out_is_written(impl, k):
    device = impl["device"]
    keys = torch.tensor([[3.0, 1, 2]], dtype=torch.bfloat16)
    out = torch.full((1, k + 1), 9, dtype=torch.int32, device=device)
    top_k_ragged_transform(keys.to(device), int32([4], device), int32([3], device), k, out=out)
    assert_holds(out[:, :k], keys, [0], [3], k, lambda row, index: 4 + index)
    assert out[0, k] == 9


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input": torch.ones(2, 4, dtype=torch.int32)}, "input must be torch.float32"),
        ({"src_page_table": torch.ones(2, 4)}, "src_page_table must be torch.int32"),
        ({"src_page_table": int32([[1]])}, "has 1 rows, but input needs 2; pass row_to_batch"),
        ({"lengths": [4, 4]}, "lengths must be a tensor"),
        ({"row_ends": int32([4, 4])}, "lengths or row_ends, not both"),
        ({"lengths": None, "row_ends": int32([4]), "next_n": 2}, "need lengths"),
        ({"next_n": 2}, "lengths has 2 requests of next_n = 2 rows, but input has 2 rows"),
        ({"next_n": 0}, "next_n must be at least 1"),
        ({"compress_ratio": 0}, "compress_ratio must be at least 1"),
        ({"row_starts": int32([0])}, "row_starts has 1 rows, but input has 2"),
        ({"k": -1}, "k must be at least 0"),
        ({"out": int32([[0], [0]])}, "out is too small"),
        ({"page_size": 48}, "page_size must be a power of two"),
        ({"page_size": 0}, "page_size must be at least 1"),
        ({"page_size": 2, "row_starts": int32([0, 0])}, "row_starts needs page_table_row_starts"),
        ({"out_raw_indices": int32([[0], [0]])}, "out_raw_indices is too small"),
        (dict.fromkeys(["out", "out_raw_indices"], int32(np.ones((2, 2)))), "overlaps"),
        ({"impl": "torch_topk"}, "has no transforms"),
    ],
)
def test_a_bad_argument_is_named(change, message):
    good = {"input": torch.ones(2, 4), "src_page_table": int32(np.ones((2, 4)))}
    with pytest.raises((TypeError, ValueError), match=message):
        top_k_page_table_transform(**good | {"lengths": int32([4, 4]), "k": 2} | change)


@every_impl
@pytest.mark.sanitize
@pytest.mark.parametrize("width", [NARROW, WIDE])
def test_each_way_to_give_lengths(impl, width):
    device, k, keys = impl["device"], 8, distinct_keys(6, width)
    shared = {"input": keys.to(device), "k": k, "impl": impl["impl"]}
    starts, ends = [0, 5, 9, 7, 1, width], [3, width + 9, 4, -(2**31), 99, 2**31 - 1]
    given = {"offsets": None, "lengths": None, "row_starts": int32(starts, device)}
    found = top_k_ragged_transform(**shared, **given, row_ends=int32(ends, device))
    assert_holds(found, keys, starts, [3, width - 5, 0, 0, 98, 0], k, lambda row, index: index)
    found = top_k_ragged_transform(**shared, **given)
    assert_holds(found, keys, starts, [width - one for one in starts], k, lambda row, index: index)

    table = np.arange(2 * width).reshape(2, width)
    shared["src_page_table"] = int32(table, device)
    for tokens, ratio, lengths in [
        ([1, 30], 1, [0, 0, 1, 28, 29, 30]),
        ([-(2**31), 401], 4, [0, 0, 0, 99, 100, 100]),
        ([9, 2**31 - 1], 4, [1, 2, 2, width, width, width]),
    ]:
        found = top_k_page_table_transform(
            **shared, lengths=int32(tokens, device), next_n=3, compress_ratio=ratio
        )
        assert_holds(found, keys, [0] * 6, lengths, k, lambda row, index: table[row // 3, index])


@pytest.mark.parametrize("transform", ["ragged", "page_table"])
def test_the_workloads_check_finds_each_fault(transform):
    workload = FAMILIES["topk"].generate(Axes(rows=2, width=9, k=4, transform=transform), 0, {})
    keys, given = workload.inputs["keys"], workload.inputs
    order = keys.argsort(descending=True)
    if transform == "ragged":
        ranked = (order + given["offsets"][:, None]).int()
    else:
        ranked = given["src_page_table"][given["row_to_batch"]].gather(1, order)
    assert workload.check({"values_out": ranked[:, :4]}) is None
    for wrong in (ranked[0, 4], ranked[0, 0], ranked[1, 3], -1):
        spoilt = ranked[:, :4].clone()
        spoilt[0, 3] = wrong
        assert workload.check({"values_out": spoilt}).startswith("row 0")


def test_the_check_finds_a_wrong_page_and_a_wrong_raw_index():
    axes = Axes(rows=2, width=99, k=4, transform="page_table", page_size=8, raw_indices=True)
    workload = FAMILIES["topk"].generate(axes, 0, {})
    assert workload.check(workload.expected()) is None
    for name, error in [("values_out", 8), ("values_out", 1), ("out_raw_indices", 1)]:
        spoilt = workload.expected()
        spoilt[name][1, 2] += error
        assert workload.check(spoilt).startswith("row 1")


def test_an_implementation_that_knows_no_pages_is_skipped():
    axes = Axes(rows=1, width=99, k=4, transform="page_table", page_size=8)
    older = Implementation(name="older", summary="", prepare=print, device="cpu")
    with pytest.raises(Skipped, match="its features do not include page_size"):
        Subject(older, Originals(FAMILIES["topk"].generate(axes, 0, {})))
