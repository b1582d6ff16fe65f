"""`deterministic`, and the tie-breaks of the transforms."""

import warnings

import pytest
import torch

from fairlap.topk import (
    batched_topk,
    batched_topk_keys,
    top_k_page_table_transform,
    top_k_ragged_transform,
)
from topk_calls import CPU, FUSED, NARROW, TORCH, WIDE, on, random_keys

NATIVE = on("cuda", "native")
DEFAULTS = [on("cpu", None), on("cuda", None)]


def tied_keys(rows, width, dtype=torch.float32):
    return (random_keys(rows, width) * 2).round().add(20).to(dtype)


def winners(row, k, tie_break=None):
    columns = range(len(row))
    preferred = reversed(columns) if tie_break == "larger_index" else columns
    keys = row.tolist()
    return sorted(sorted(preferred, key=lambda column: -keys[column])[:k])


@pytest.mark.parametrize("impl", [CPU, NATIVE, *TORCH])
@pytest.mark.parametrize(
    ("length", "k"), [(6, 8), (100, 8), (1500, 8), (1500, 700), (14_000, 2048), (40_000, 512)]
)
@pytest.mark.parametrize(
    ("sort", "tie_break"),
    [(False, None), (True, None), (False, "larger_index"), (True, "larger_index")],
)
def test_a_row_gets_the_same_slots_in_any_batch(impl, length, k, sort, tie_break):
    """The batches reach different kernels, with and without clusters and aligned rows."""
    row, results = tied_keys(1, length)[0], []
    batches = [(1, length), (3, length + 1), (2, 70_000)]
    batches += [(140, length + 3), (1100, length)] * (impl["impl"] == "native")
    for rows, width in batches:
        keys = torch.zeros(rows, width, device=impl["device"])
        keys[-1, :length] = row
        lengths = torch.full((rows,), length, device=impl["device"], dtype=torch.int32)
        options = {"sorted": sort, "tie_break": tie_break, "impl": impl["impl"]}
        for _ in range(3):
            indices = batched_topk(keys, k, lengths=lengths, deterministic=True, **options)[1]
            results.append(indices[-1, : min(k, length)].tolist())
    assert all(result == results[0] for result in results)
    assert sorted(results[0]) == winners(row, k, tie_break)


@pytest.mark.parametrize("impl", [CPU, NATIVE, *TORCH])
@pytest.mark.parametrize(("width", "k"), [(100, 8), (1500, 100), (1500, 700), (40_000, 4096)])
@pytest.mark.parametrize("tie_break", ["smaller_index", "larger_index"])
def test_sorted_output_has_the_winner_of_each_tie_first(impl, width, k, tie_break):
    keys = tied_keys(1, width)
    options = {"sorted": True, "tie_break": tie_break, "impl": impl["impl"]}
    indices = batched_topk(keys.to(impl["device"]), k, **options)[1]
    preferred = sorted(winners(keys[0], k, tie_break), reverse=tie_break == "larger_index")
    assert indices[0].tolist() == sorted(preferred, key=lambda column: -keys[0, column])


@pytest.mark.parametrize("impl", DEFAULTS)
@pytest.mark.parametrize(("dtype", "k"), [(torch.int32, 50), (torch.bfloat16, 5000)], ids=str)
def test_what_native_does_not_take_is_deterministic_too(impl, dtype, k):
    keys = tied_keys(2, WIDE, dtype).to(impl["device"])
    first, second = (batched_topk(keys, k, deterministic=True) for _ in range(2))
    assert torch.equal(first[1], second[1]) and sorted(first[1][1].tolist()) == winners(keys[1], k)
    assert torch.equal(batched_topk_keys(keys, k, deterministic=True), first[0])


@pytest.mark.parametrize("impl", DEFAULTS)
def test_so_is_a_transform_that_native_does_not_take(impl):
    keys, k, short = tied_keys(2, WIDE), 5000, 4000
    scores, lengths = keys.to(impl["device"]), torch.tensor([WIDE, short], device=impl["device"])
    table = torch.arange(WIDE, dtype=torch.int32, device=impl["device"]).flip(0).expand(2, -1)
    results = []
    for _ in range(2):
        raw = table.new_full((2, k + 1), 7)
        options = {"out_raw_indices": raw, "deterministic": True}
        results.append(top_k_page_table_transform(scores, table, lengths, k, **options))
    assert torch.equal(*results)
    assert torch.equal(results[0], torch.where(raw < 0, -1, WIDE - 1 - raw)[:, :k])
    assert sorted(raw[0, :k].tolist()) == winners(keys[0], k)
    assert raw[1, short:].tolist() == [-1] * (k - short) + [7]


@pytest.mark.parametrize("impl", [CPU, FUSED, NATIVE])
@pytest.mark.parametrize("tie_break", ["smaller_index", "larger_index"])
def test_the_transforms_break_ties(impl, tie_break):
    keys, device = tied_keys(2, WIDE), impl["device"]
    starts, lengths = torch.tensor([[0, 3], [NARROW, WIDE - 9]], dtype=torch.int32, device=device)
    options = {"row_starts": starts, "tie_break": tie_break, "impl": impl["impl"]}
    found = [top_k_ragged_transform(keys.to(device), starts, lengths, 99, **options)]
    if impl["impl"] != "cub_fused":  # which would take another build
        table = torch.arange(WIDE, dtype=torch.int32, device=device).expand(2, -1)
        found.append(top_k_page_table_transform(keys.to(device), table, lengths, 99, **options))
    right = [
        winners(keys[0, :NARROW], 99, tie_break),
        [3 + index for index in winners(keys[1, 3:-6], 99, tie_break)],
    ]
    assert all(one.sort().values.tolist() == right for one in found)


@pytest.mark.parametrize("impl", DEFAULTS)
@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])  # on CUDA, native's and CUB's
def test_torchs_setting_turns_it_on_after_calls_without_it(impl, requires_grad, dtype, request):
    keys = tied_keys(40, 100).to(dtype).to(impl["device"]).requires_grad_(requires_grad)
    right = batched_topk(keys, 8, deterministic=True)[1]
    for _ in range(3):
        batched_topk(keys, 8)
    request.getfixturevalue("deterministic_torch")
    assert all(torch.equal(batched_topk(keys, 8)[1], right) for _ in range(3))


@pytest.mark.parametrize("impl", [FUSED])
def test_cub_refuses_to_be_deterministic_but_only_warns_of_torchs_setting(
    impl, deterministic_torch
):
    keys = tied_keys(2, NARROW).cuda()
    with pytest.raises(ValueError, match="CUB does not fix the order"):
        batched_topk(keys, 8, deterministic=True, impl=impl["impl"])
    with pytest.warns(UserWarning, match="this top-k is not deterministic"):
        top = batched_topk(keys, 8, impl=impl["impl"])[0]
    assert torch.equal(top.sort(descending=True).values, keys.topk(8).values)
    with warnings.catch_warnings(action="error"):
        batched_topk(keys, 8)


def test_bad_values_are_refused():
    keys, one = torch.ones(1, 4), torch.ones(1, dtype=torch.int32)
    with pytest.raises(TypeError, match="deterministic must be True or False"):
        batched_topk(keys, 1, deterministic=1)
    with pytest.raises(ValueError, match="Did you mean 'larger_index'"):
        top_k_ragged_transform(keys, one, one, 1, tie_break="larger")
