"""A call gives the same answer by the same code, whatever came before it."""

import copy
import math
import pickle
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch

from fairlap import ngram
from fairlap.binding.binding import Binding
from fairlap.common.paths import PACKAGE
from fairlap.topk import OutputPadding, batched_topk, batched_topk_keys, topk
from op_calls import DEVICES, NAMES, WIDTH, as_function, calls, scores

every_device = pytest.mark.parametrize("device", DEVICES)


def without_choosing_a_kernel():
    return mock.patch.object(Binding, "convert", side_effect=AssertionError("it took the slow way"))


@every_device
@pytest.mark.parametrize("name", NAMES)
def test_a_new_shape_goes_straight_to_its_kernel(name, device):
    function, tensors = as_function(name, device)
    function(*tensors)
    function, tensors = as_function(name, device, rows=37, seed=1)
    with without_choosing_a_kernel():
        first = function(*tensors)
    again = function(*as_function(name, device, rows=37, seed=1)[1])
    torch.testing.assert_close(first, again, rtol=0, atol=0)


@every_device
def test_so_does_every_width_and_k(device):
    batched_topk(scores(device), 1)
    with without_choosing_a_kernel():
        for width in (1, 77, 4097, 70_001):
            k = min(width, 4096)
            assert batched_topk(scores(device, 1, width), k)[0].min() == width - k


@every_device
def test_a_seeded_sample_of_tied_logits_repeats(device):
    logits = torch.randn(32, 50_021, generator=torch.Generator().manual_seed(0)).bfloat16()

    def sample():
        values, indices = topk(logits.to(device), 50)
        chosen = values.cpu().float().softmax(-1).multinomial(1, generator=torch.manual_seed(1))
        return indices.cpu().gather(1, chosen).tolist()

    assert sample() == sample() == sample()


@every_device
@pytest.mark.parametrize("impl", [None, "torch_topk"])
@pytest.mark.parametrize(
    ("dtype", "largest", "worst"),
    [
        (torch.float32, True, -math.inf),
        (torch.bfloat16, False, math.inf),
        (torch.int32, True, -(2**31)),
    ],
)
def test_every_slot_that_it_allocates_is_defined(device, impl, dtype, largest, worst):
    keys, options = scores(device, 2).to(dtype), {"largest": largest, "impl": impl}
    batched_topk(keys, 4, **options)  # whose freed results the next ones reuse
    lengths = torch.tensor([1, 0], device=device)
    top, indices = batched_topk(keys, 4, lengths=lengths, **options)
    assert top.tolist() == [[keys[0, 0], *[worst] * 3], [worst] * 4]
    assert indices.tolist() == [[0, -1, -1, -1], [-1] * 4]
    assert batched_topk(keys, 4, lengths=lengths, values=keys, **options)[1][1].tolist() == [-1] * 4
    assert batched_topk_keys(keys, WIDTH + 1, **options)[:, -1].tolist() == [worst] * 2


@pytest.mark.gpu
@pytest.mark.parametrize("impl", ["cub_unpadded", "cub_no_property", "cub_upstream"])
def test_even_where_the_impl_cannot_pad(impl):
    _, indices = batched_topk(scores("cuda", 1), 2, lengths=torch.tensor([1]).cuda(), impl=impl)
    assert indices.tolist() == [[0, -1]]


@every_device
def test_a_negated_view_is_never_read_as_it_is_stored(device):
    negated = torch.tensor([[1 + 6j]], device=device).conj().imag
    for call in (batched_topk, batched_topk_keys, batched_topk.prepare):
        with pytest.raises(ValueError, match="keys is a negated view"):
            call(negated, 1)
    with pytest.raises(ValueError, match="out is a negated view"):
        batched_topk_keys(scores(device, 1), 1, out=negated)
    wide = torch._neg_view(scores(device, 1, 5000))
    assert topk(wide, 1, largest=False).values.item() == -4999


def test_a_prepared_call_follows_memory_that_moves():
    """As it does when a tensor is sent to another process."""
    keys = scores("cpu", 1, 100_000)
    launch = batched_topk.prepare(keys, 1)
    keys.share_memory_()[0, 7] = math.inf
    assert launch()[1].item() == 7 and launch()[0] is launch()[0]


@pytest.mark.parametrize("seed", range(3))
def test_an_overlap_is_found_exactly(seed):
    rng, memory = np.random.default_rng(seed), torch.zeros(300)

    def view(rows, width):
        return memory.as_strided((rows, width), (rng.integers(width, 12), 1), rng.integers(40))

    outcomes = set()
    for _ in range(300):
        rows, width = rng.integers(1, 6, size=2)
        keys, out = view(rows, width), view(rows, rng.integers(1, 4))
        overlaps = np.shares_memory(keys.numpy(), out.numpy())
        outcomes.add(overlaps)
        if overlaps:
            with pytest.raises(ValueError, match="overlaps keys"):
                batched_topk_keys(keys, 1, out=out)
        else:
            batched_topk_keys(keys, 1, out=out)
    assert outcomes == {True, False}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_a_pad_is_rounded_as_torch_rounds(dtype):
    limits, rng = torch.finfo(dtype), np.random.default_rng(0)
    drawn = 2 ** rng.uniform(math.log2(limits.tiny) - 5, math.log2(limits.max) - 1, 200)
    if dtype != torch.float64:  # torch rounds to float32 first
        drawn = drawn.astype(np.float32)
    edges = 0.0, -0.0, math.inf, limits.max, limits.tiny * limits.eps, 1 + limits.eps / 2, 5
    for pad in (*drawn, *-drawn, *edges):
        found = batched_topk_keys(torch.ones(1, 0, dtype=dtype), 1, padding=OutputPadding(pad))
        right = torch.tensor([[float(pad)]], dtype=dtype)
        assert torch.equal(found.view(torch.uint8), right.view(torch.uint8)), pad
    assert batched_topk_keys(found[:, :0], 1, padding=OutputPadding(math.nan)).isnan()


@pytest.mark.parametrize("k", [True, 1.0, None, "1"])
def test_an_equal_value_of_another_type_is_refused(k):
    batched_topk(scores("cpu"), 1)
    with pytest.raises(TypeError, match="k must be an int"):
        batched_topk(scores("cpu"), k)


@pytest.mark.parametrize("name", ["padded", "row_k", "ragged", "paged"])
def test_a_per_row_tensor_may_be_a_matrix_of_one_column(name):
    function, tensors = as_function(name, "cpu")
    columns = [one[:, None] if one.ndim == 1 else one for one in as_function(name, "cpu")[1]]
    assert torch.equal(function(*columns)[0], function(*tensors)[0])


def test_a_changed_threshold_variable_is_seen(monkeypatch):
    found = []
    for threshold in ("100", " 3 ", "100"):
        monkeypatch.setenv("INFER_WITH_REFERENCE_TOKENUM_THRESHOLD", threshold)
        arguments = calls("cpu")["ngram_match"][1]
        ngram.ngram_match(**arguments)
        found.append(int(arguments["seq_lens_this_time"].sum()))
    assert found == [9, 3, 9]


def test_every_call_returns_the_out_that_it_was_given():
    out = torch.empty(3, 11, dtype=torch.float64)
    assert all(batched_topk_keys(scores("cpu").double(), 11, out=out) is out for _ in range(2))


def test_an_op_is_copied_and_pickled_as_a_function_is():
    for op in (batched_topk, ngram.ngram_match):
        assert copy.deepcopy(op) is op and pickle.loads(pickle.dumps(op)) is op


def test_a_call_keeps_no_reference():
    keys, out, stop_tokens = scores("cpu"), torch.empty(3, 2), [10**10]
    lookup, history = calls("cpu")["lookup"]
    watched = keys, out, stop_tokens, stop_tokens[0], torch.float32
    batched_topk_keys(keys, 2, out=out)
    before = list(map(sys.getrefcount, watched))
    for _ in range(5):
        batched_topk_keys(keys, 2, out=out), batched_topk.prepare(keys, 2)
        lookup(**history, stop_tokens=stop_tokens)
        with pytest.raises(ValueError, match="too small"):
            batched_topk_keys(keys, 3, out=out)
    assert list(map(sys.getrefcount, watched)) == before
    fresh, top = torch.empty(0), batched_topk_keys(keys, 2)
    assert sys.getrefcount(top) == sys.getrefcount(fresh)


@every_device
def test_threads(device):
    def work(thread):
        stream = torch.cuda.Stream() if device == "cuda" else None
        with torch.cuda.stream(stream):
            for step in range(100):
                width = 1 + (thread + step // 3) % 20
                keys = torch.arange(width, device=device).float()[None] + thread
                assert batched_topk_keys(keys, 1).item() == width - 1 + thread

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@every_device
def test_inference_mode(device):
    with torch.inference_mode():
        keys, out = scores(device), torch.empty(3, 1, device=device)
        batched_topk_keys(keys, 1, out=out)
        with without_choosing_a_kernel():
            assert batched_topk_keys(keys + 1, 1, out=out).tolist() == [[WIDTH]] * 3
            assert batched_topk_keys(keys, 1).is_inference()


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_a_plain_call_can_be_captured(name):
    function, tensors = as_function(name, "cuda")
    function(*tensors)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = function(*tensors)
    others = as_function(name, "cuda", seed=1)[1]
    for tensor, other in zip(tensors, others, strict=True):
        tensor.copy_(other)
    graph.replay()
    torch.testing.assert_close(found, function(*others), rtol=0, atol=0)


def test_torchs_private_names_stand_in_one_file():
    private = re.compile(r"\b(?:torch|forward_ad)(?:\.\w+)*\._(?!_)\w+|from torch\S* import.* _\w")
    files = [path.name for path in PACKAGE.rglob("*.py") if private.search(path.read_text())]
    assert files == ["torch_private.py"]
