"""What the ops accept, and how they refuse the rest."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from fairlap.common.paths import KERNELS
from fairlap.jit.cache import build
from fairlap.jit.toolchain import cuda_compiler
from fairlap.topk import OutputPadding, batched_topk, batched_topk_keys
from fairlap.topk.variant import Variant

KEYS = torch.tensor([[5.0, 1, 9, 7], [2, 8, 0, 0]])
SM80, SM90 = (8, 0), (9, 0)


def int32(*values):
    return torch.tensor(values, dtype=torch.int32)


def test_outputs_are_made_where_none_are_given():
    padding = OutputPadding(-math.inf, -1)
    top, indices = batched_topk(KEYS, 3, lengths=int32(4, 2), sorted=True, padding=padding)
    assert top.tolist() == [[9, 7, 5], [8, 2, -math.inf]]
    assert indices.tolist() == [[2, 3, 0], [1, 0, -1]] and indices.dtype == torch.int32
    assert batched_topk_keys(KEYS, 1, largest=False).tolist() == [[1], [0]]


def test_numpy_arrays_are_written_in_place():
    out = np.zeros((2, 1), np.float32), np.zeros((2, 1), np.int32)
    batched_topk(KEYS.numpy(), np.int64(1), out=out)
    assert out[1].tolist() == [[2], [1]]


def test_a_prepared_call_reads_its_tensors_afresh():
    lengths = int32(4, 4)
    launch = batched_topk.prepare(KEYS, 1, lengths=lengths)
    lengths[:] = 1
    assert launch()[0].tolist() == [[5], [2]]


def test_a_rows_k_is_clamped_to_the_output():
    out = torch.zeros(2, 2)
    assert batched_topk_keys(KEYS, int32(9, 1), sorted=True, out=out).tolist() == [[9, 7], [8, 0]]


@pytest.mark.parametrize(
    ("dtype", "pad"),
    [
        (torch.int64, -(2.0**63)),
        (torch.int64, -(2**63)),
        (torch.int64, 2**63 - 1),
        (torch.int32, -1.0),
        (torch.half, 65504),
    ],
)
def test_a_pad_at_the_edge_of_its_dtype_is_exact(dtype, pad):
    assert batched_topk_keys(KEYS.to(dtype), 5, padding=OutputPadding(pad))[0, 4].item() == pad


@pytest.mark.parametrize(
    ("dtype", "pad", "limit"),
    [
        (torch.float16, -1e9, "65,504"),
        (torch.float16, 1e-30, "65,504"),
        (torch.float32, 1e39, r"3\.40282e\+38"),
        pytest.param(torch.float32, 10**400, r"3\.40282e\+38", id="beyond-float64"),
        (torch.int32, 2**31, "2,147,483,647"),
        (torch.int32, -math.inf, "whole numbers"),
        (torch.int64, -(2**63) - 1, "whole numbers"),
        (torch.int64, 0.5, "whole numbers"),
        (torch.int64, math.nan, "whole numbers"),
    ],
)
def test_a_pad_that_the_dtype_cannot_hold_is_refused(dtype, pad, limit):
    with pytest.raises(ValueError, match=f"padding.key is .* holds only .*{limit}"):
        batched_topk_keys(KEYS.to(dtype), 5, padding=OutputPadding(pad))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"keys": torch.empty(2, 2**21 + 1)}, r"the limit is 2,097,152 \(2\^21\)"),
        ({"keys": KEYS.new_empty(1, 2**28 + 1)}, r"\(2\^28\) in a batch of one"),
        ({"keys": KEYS.byte()}, "keys must be torch.float32 or"),
        ({"keys": KEYS[0]}, r"keys must have shape \[rows, width\]"),
        ({"keys": KEYS[:, ::2]}, "keys must have adjacent items"),
        ({"keys": KEYS.tolist()}, "keys must be a tensor"),
        ({"k": 4}, r"out\[0\] is too small: it has 3 slots a row, and needs 4"),
        ({"k": 2.0}, "k must be an int"),
        ({"k": np.timedelta64(2)}, "k must be an int"),
        ({"k": 2**70}, "k is too large"),
        ({"k": 2**31}, "the limit is 2,147,483,647"),
        ({"k": int32(1, 1), "out": None}, "a tensor with an out"),
        ({"lengths": torch.ones(2, dtype=torch.int16)}, "lengths must be torch.int32 or"),
        ({"lengths": int32(1, 1, 1)}, "lengths has 3 rows, but keys has 2"),
        ({"values": torch.ones(2, 3)}, "values has shape"),
        ({"values": torch.ones(2, 4)}, r"out\[1\] must be torch.float32"),
        ({"padding": OutputPadding(0)}, r"OutputPadding\(key, value\)"),
        ({"padding": OutputPadding(0, 2**31)}, "padding.value is 2,147,483,648"),
        ({"padding": (0, -1)}, "padding must be an OutputPadding"),
        ({"out": KEYS.clone()}, "out must be a pair"),
        ({"tie_break": "smaller"}, "Did you mean 'smaller_index'"),
        ({"largest": "no"}, "largest must be True or False"),
        ({"impl": "cub_fused"}, "takes cuda tensors"),
        ({"impl": "fastest"}, "unknown impl"),
    ],
)
def test_a_bad_call_names_the_argument_and_writes_nothing(change, message):
    out = torch.zeros(2, 3), torch.zeros(2, 3, dtype=torch.int32)
    with pytest.raises((TypeError, ValueError), match=message):
        batched_topk(**{"keys": KEYS, "k": 3, "out": out} | change)
    assert not out[0].any() and not out[1].any()


def test_an_output_may_not_overlap_the_input():
    keys = KEYS.clone()
    with pytest.raises(ValueError, match="out is written in place, but overlaps keys"):
        batched_topk_keys(keys, 2, out=keys[:, 2:])
    assert torch.equal(keys, KEYS)


def variant(**changes):
    plain = Variant(key=torch.float32, width=9, k=9, largest=True, sorted=False, tie_break=None)
    return replace(plain, **changes)


def test_widths_in_a_bucket_share_a_build_whatever_k_is():
    builds = [variant(width=width, k=width).defines(SM90) for width in (4097, 8191, 8192)]
    assert builds[0] == builds[1] != builds[2]


@pytest.mark.parametrize(
    ("changes", "gpu", "message"),
    [
        (
            {"width": 8193},
            SM80,
            "more than 8,192 items .* needs SM90 or later, and this GPU is SM80",
        ),
        ({"width": 4097, "value_bytes": 8}, SM80, "more than 4,096 items"),
        ({"tie_break": "larger_index"}, SM80, "tie_break needs SM90"),
        ({"width": 9000, "k": 8193, "sorted": True}, SM90, "CUB sorts at most 8,192"),
    ],
)
def test_what_cub_cannot_do_is_refused_before_any_build(changes, gpu, message):
    with pytest.raises(ValueError, match=message):
        variant(**changes).defines(gpu)


@pytest.mark.slow
def test_cub_builds_everything_up_to_those_limits():
    items = [(torch.float16, 0), (torch.float32, 4), (torch.int64, 8)]
    largest = [variant(key=key, value_bytes=size, indices=False) for key, size in items]
    jobs = [
        ("sm_80", replace(one, width=one.block_items, k=one.block_items, sorted=True).defines(SM80))
        for one in largest
    ]
    jobs.append(("sm_90", variant(tie_break="larger_index").defines(SM90)))
    source = KERNELS / "topk/cub_fused.cu"
    with ThreadPoolExecutor() as pool:
        built = set(pool.map(lambda job: build(source, cuda_compiler(job[0]), job[1]), jobs))
    assert len(built) == len(jobs)
