"""A Corpus, and prompt_lookup's search of it."""

import copy
import pickle
from collections import deque
from functools import partial
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch

from fairlap.benchmarks.ngram.oracle import look_up
from fairlap.measure.timing.device import DeviceTimer
from fairlap.ngram import Corpus, prompt_lookup
from fairlap.ngram.backends import LOOKUP_BACKENDS
from fairlap.ngram.corpus import MAX_CAPACITY
from graphs import count_nodes
from lookup_calls import assert_matches_oracle, every_form, every_impl, run
from op_calls import DEVICES

every_device = pytest.mark.parametrize("device", DEVICES)


@every_impl
@pytest.mark.parametrize(
    ("history", "documents", "options", "drafts", "n"),
    [
        ([1], [[1, 8, 9]], {}, [8, 9], 1),
        ([], [[1, 8, 9]], {}, [], 0),
        ([1, 5, 1], [[1, 8]], {}, [5, 1], 1),
        ([1, 5, 1], [[1, 8]], {"match": "last"}, [5, 1], 1),
        ([1, 5, 1], [[5, 1, 8]], {}, [8], 2),
        ([4, 1], [[1, 7, 1, 8], [1, 9]], {}, [7, 1, 8], 1),
        ([4, 1], [[1, 7, 1, 8], [1, 9]], {"match": "last"}, [9], 1),
        ([4, 1], [[1, 7], [4, 1], [8]], {}, [7], 1),
        ([4, 1], [[1, 7, 4], [1, 8]], {}, [7, 4], 1),
        ([-1, 1], [[5, 1, 7], [1, 8]], {}, [7], 1),
        ([4, -1], [[4], [8, 9]], {}, [], 0),
        ([4, 1], [[1, 7]], {"min_n": 2}, [], 0),
        ([4, 1], [[4, 1, 7]], {"min_n": 2}, [7], 2),
        ([2**32 + 1], [[1, 7], [2**32 + 1, 2**40]], {}, [2**40], 1),
        ([4, 1], [[4, 1, 7, 8, 9]], {"match_factor": 1}, [7, 8], 2),
        ([1, 5, 4, 1], [[4, 1, 99]], {"stop_tokens": [99]}, [], 2),
        ([4, 1], [[4, 1, 7]], {"max_counts": [0]}, [], 2),
    ],
)
def test_the_rule(impl, history, documents, options, drafts, n):
    tokens = np.array([[*history, 0]])
    options = {"min_n": 1, "max_n": 3, "k": 3, "corpus": documents} | options
    right = [[drafts + [-1] * (3 - len(drafts))], [len(drafts)], [n]]
    found = run(impl, tokens, [len(history)], match_lengths=True, **options)
    assert [one.tolist() for one in found] == right
    answer = look_up(tokens, [len(history)], **options)
    assert [one.tolist() for one in (answer.drafts, answer.counts, answer.match_lengths)] == right


def by_brute_force(history, documents, max_n, match):
    for n in range(min(max_n, len(history)), 0, -1):
        for texts in ([history], documents):
            drafts = [
                text[end:]
                for text in texts
                for end in range(n, len(text))
                if text[end - n : end] == history[-n:]
            ]
            if drafts:
                return drafts[0 if match == "first" else -1]
    return []


@pytest.mark.parametrize("match", ["first", "last"])
def test_the_oracle_agrees_with_brute_force(match):
    rng = np.random.default_rng(0)
    for _ in range(300):
        history, *documents = (rng.integers(3, size=rng.integers(1, 9)).tolist() for _ in range(5))
        options = {"min_n": 1, "max_n": 4, "k": 9, "match": match, "corpus": documents}
        answer = look_up(np.array([history]), [len(history)], **options)
        right = by_brute_force(history, documents, 4, match)
        assert answer.drafts[0, : answer.counts[0]].tolist() == right


# On a GPU: few blocks, a sample and then a filter, wide rows, groups of rows, and two passes.
@every_impl
@every_form
@pytest.mark.parametrize(
    ("batch", "width", "size", "vocabulary"),
    [
        pytest.param(7, 50, 300, 3, marks=pytest.mark.sanitize),
        pytest.param(20, 100, 200_000, 300, marks=pytest.mark.sanitize),
        (256, 70, 1_000_000, 3000),
        (3, 90_000, 100_000, 20),
        (1000, 45, 30_000, 2),
        (2100, 45, 150_000, 40),
    ],
)
@pytest.mark.slow
def test_random_calls(impl, dtype, match, batch, width, size, vocabulary):
    rng = np.random.default_rng([batch, size])
    text = rng.integers(vocabulary, size=size, dtype=dtype)
    documents = np.split(text, np.sort(rng.integers(size, size=20)))
    tokens = rng.integers(-1, vocabulary, (batch, width), dtype)
    lengths = rng.integers(width + 1, size=batch)
    for row in range(0, batch, 2):  # quotes of any length, which often share their end
        end, n = size - 1 - rng.integers(30) * (size // 40), rng.integers(min(lengths[row], 44) + 1)
        tokens[row, lengths[row] - n : lengths[row]] = text[end - n : end]
    for min_n, max_n in [(1, 1), (1, 5), (3, 32), (1, 42)]:
        options = {"min_n": min_n, "max_n": max_n, "k": 4, "match": match, "corpus": documents}
        answer = assert_matches_oracle(impl, tokens, lengths, match_lengths=True, **options)
    assert any(hit and hit.region == "corpus" for hit in answer.hits.values())


@every_impl
@every_form
@pytest.mark.parametrize("n", [1, 2, 7, 8, 9, 32])
@pytest.mark.slow
def test_a_match_at_every_position_of_a_stretch(impl, dtype, match, n):
    """The stretch is longer than a block's share, and the ring wraps in it, at an offset that n
    shifts. So it crosses every kind of boundary. With min_n = n, the filter needs all n tokens."""
    device = LOOKUP_BACKENDS[impl].device
    text = torch.from_numpy(np.arange(300_001, dtype=dtype)).to(device)
    corpus = Corpus(len(text), dtype=text.dtype, device=device)
    for document in (text, text[: 149_000 + n], text):
        corpus.add(document)
    tokens = text[149_000:153_000].unfold(0, n, 1).contiguous()
    lengths = torch.full((len(tokens),), n, dtype=torch.int32, device=device)
    options = {"min_n": n, "max_n": n, "k": 1, "match": match, "corpus": corpus}
    matched = torch.zeros_like(lengths)
    drafts, _ = prompt_lookup(tokens, lengths, impl=impl, out_match_lengths=matched, **options)
    assert drafts.equal(tokens[:, -1:] + 1) and (matched == n).all()


@every_impl
@every_form
def test_a_row_takes_the_best_place_among_deeper_matches_of_other_rows(impl, dtype, match):
    """The rows share 0 to 20 newest tokens, and each document goes a different way down them."""
    phrase = np.arange(100, 120, dtype=dtype)
    tokens = np.tile(phrase, (21, 1))
    np.fill_diagonal(tokens, 99)
    lengths = np.random.default_rng(0).permutation(np.arange(1, 20, 3))
    documents = [np.append(phrase[-length:], length).astype(dtype) for length in lengths]
    options = {"min_n": 1, "max_n": 20, "k": 1, "match": match, "corpus": documents}
    for rows in (tokens, tokens[::-1].copy()):
        assert_matches_oracle(impl, rows, [20] * len(rows), match_lengths=True, **options)


@every_impl
@every_form
@pytest.mark.parametrize("max_n", [32, 50])
def test_a_corpus_of_one_token(impl, dtype, match, max_n):
    tokens = np.full((45, 45), 7, dtype)
    np.fill_diagonal(tokens, 8)
    documents = [np.array([7] * 20_000 + [end], dtype) for end in (1, 2)]
    options = {"min_n": 1, "max_n": max_n, "k": 2, "match": match, "corpus": documents}
    assert_matches_oracle(impl, tokens, [45] * 45, match_lengths=True, **options)


@every_impl
@pytest.mark.sanitize
def test_a_prepared_call_follows_additions_and_drops(impl):
    rng, device = np.random.default_rng(0), LOOKUP_BACKENDS[impl].device
    tokens, lengths = rng.integers(6, size=(30, 3), dtype=np.int32), np.full(30, 3, np.int32)
    corpus, held, options = Corpus(20, device=device), [], {"min_n": 1, "max_n": 3, "k": 4}
    tensors = (torch.tensor(array, device=device) for array in (tokens, lengths))
    launch = prompt_lookup.prepare(*tensors, corpus=corpus, impl=impl, **options)
    for length in [0, 5, 15, 20, *[1] * 25, None, *rng.integers(12, size=20)]:
        if length is None:
            corpus.clear()
            held.clear()
        else:
            held.append(rng.integers(6, size=length))
            corpus.add(torch.tensor(held[-1], device=device) if length % 2 else held[-1].tolist())
        while sum(map(len, held)) > 20:
            del held[0]
        assert len(corpus) == sum(map(len, held))
        assert (
            launch()[0].tolist() == look_up(tokens, lengths, corpus=held, **options).drafts.tolist()
        )


def draft_after_one(corpus):
    tokens = torch.ones((1, 1), dtype=torch.int32, device=corpus.storage.device)
    return prompt_lookup(tokens, tokens[0], min_n=1, max_n=1, k=2, corpus=corpus)[0]


def holding(*documents, device="cpu"):
    corpus = Corpus(8, device=device)
    for document in documents:
        corpus.add(document)
    return corpus


@every_device
@pytest.mark.sanitize
@pytest.mark.parametrize("header", [(-5, 99), (2**31 - 1, 2**31 - 1), (16, 16), (3, -1)])
def test_the_storage_may_hold_anything(device, header):
    corpus = holding(device=device)
    corpus.storage.fill_(1)[:2] = torch.tensor(header)
    assert draft_after_one(corpus).tolist() == [[1, 1] if header[1] > 0 else [-1, -1]]


@every_device
@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("match", ["first", "last"])
def test_a_full_ring_is_filtered_without_reading_outside_it(device, dtype, match):
    corpus = Corpus(1001, dtype=dtype, device=device)
    tokens = torch.ones((1, 1), dtype=dtype, device=device)
    options = {"min_n": 1, "max_n": 1, "k": 1, "match": match, "corpus": corpus}
    for oldest in (0, 1, 1000, 2003):
        corpus.storage.fill_(2)[:2] = torch.tensor([oldest, 2004])
        assert prompt_lookup(tokens, tokens[0].int(), **options)[1].tolist() == [0]


@every_impl
@every_form
@pytest.mark.sanitize
@pytest.mark.parametrize("max_n", [1, 4, 32])
def test_rows_that_all_have_one_pattern(impl, dtype, match, max_n):
    """The last row then follows another's path to the very end of the trie."""
    tokens = np.tile(np.arange(32, dtype=dtype), (200, 1))
    options = {"min_n": 1, "max_n": max_n, "k": 1, "match": match}
    drafts, _ = run(impl, tokens, [32] * 200, corpus=[np.arange(33, dtype=dtype)], **options)
    assert (drafts == 32).all()


@pytest.mark.parametrize("size", [0, 512, 514, 517])
def test_storage_of_another_size_is_refused(size):
    corpus = Corpus(1)
    corpus.storage = torch.zeros(size, dtype=torch.int32)
    with pytest.raises(ValueError, match="corpus is not the storage of a Corpus"):
        draft_after_one(corpus)


@every_device
def test_a_remembered_call_searches_the_corpus_that_it_is_given(device):
    for token in range(5):
        assert draft_after_one(holding([1, token], device=device)).tolist() == [[token, -1]]


@every_device
@pytest.mark.parametrize("how", ["compile", "export"])
@pytest.mark.slow
def test_a_traced_call_sees_later_additions(device, how):
    corpus = holding(device=device)

    class Drafter(torch.nn.Module):
        def forward(self, tokens):
            return prompt_lookup(tokens, tokens[0], min_n=1, max_n=1, k=2, corpus=corpus)[0]

    tokens = torch.ones((1, 1), dtype=torch.int32, device=device)
    if how == "compile":
        traced = torch.compile(Drafter(), fullgraph=True)
    else:
        traced = torch.export.export(Drafter(), (tokens,)).module()
    assert traced(tokens).tolist() == [[-1, -1]]
    corpus.add([1, 8, 9])
    with torch.compiler.set_stance("fail_on_recompile"):
        assert traced(tokens).tolist() == [[8, 9]]


@pytest.mark.parametrize(
    "twin_of",
    [
        copy.copy,
        copy.deepcopy,
        lambda one: pickle.loads(pickle.dumps(one)),
        lambda _: holding([1, 7]),
    ],
)
def test_a_twin_made_in_inference_mode_takes_its_own_additions_outside_it(twin_of):
    corpus = holding([1, 7])
    with torch.inference_mode():
        twin = twin_of(corpus)
    assert draft_after_one(twin).tolist() == [[7, -1]]
    twin.add([1, 8, 8, 8, 8, 8, 8])
    assert (len(corpus), draft_after_one(corpus).tolist()) == (2, [[7, -1]])
    assert (len(twin), draft_after_one(twin).tolist()) == (7, [[8, 8]])


@pytest.mark.parametrize("device", DEVICES)
def test_sending_it_to_another_process_leaves_a_prepared_call_working(device):
    corpus = Corpus(100_000, device=device)
    for document in (range(10, 99_990), range(10, 99_990), [1, 7, 8]):  # so that the ring wraps
        corpus.add(document)
    tokens = torch.ones(1, 1, dtype=torch.int32, device=device)
    search = partial(prompt_lookup.prepare, tokens, tokens[0], min_n=1, max_n=1, k=2, match="last")
    launch, address = search(corpus=corpus), corpus.storage.data_ptr()
    received = pickle.loads(ForkingPickler.dumps(corpus))
    corpus.add([1, 5, 6])
    assert corpus.storage.data_ptr() == address and launch()[0].tolist() == [[5, 6]]
    assert search(corpus=received)()[0].tolist() == [[7, 8]] and len(received) == 99_983


def test_a_pickle_holds_no_token_that_was_dropped():
    corpus, secret = Corpus(100_000), np.int32(0x1234_5678)
    corpus.add([secret] * 100_000)
    assert secret.tobytes() in pickle.dumps(corpus)
    for drop in (lambda: corpus.add([1]), corpus.clear):
        corpus.add([secret] * 100_000)
        drop()
        assert secret.tobytes() not in pickle.dumps(corpus) and len(pickle.dumps(corpus)) < 1000


@pytest.mark.parametrize("kind", [tuple, deque, np.uint16, np.uint32, np.int32, torch.tensor])
def test_a_document_may_be_of_any_usual_kind(kind):
    corpus = holding()
    assert corpus and len(corpus) == 0
    corpus.add(kind([1, 50_000]))
    assert draft_after_one(corpus).tolist() == [[50_000, -1]]


@pytest.mark.parametrize(
    ("tokens", "message"),
    [
        ([3, -100], "the id -100, which is not in 0 to"),
        (torch.tensor([3, 2**31]), "the id 2147483648"),
        ([2**64], "int64 cannot hold"),
        ([1, 2.5], "each of tokens must be an int, not float"),
        ([[1, 2]], "each of tokens must be an int, not list"),
        (torch.ones((1, 2), dtype=torch.int64), r"one document, of shape \[n\], not \[1, 2\]"),
        (torch.ones(2), "tokens must be torch.int32 or torch.int64"),
        ("text", "each of tokens must be an int, not str"),
        (range(9), "tokens has 9 ids, and the corpus holds 8"),
    ],
)
def test_a_bad_document_is_refused_and_drops_nothing(tokens, message):
    corpus = holding([1, 2, 3, 4, 5, 6, 7, 8])
    with pytest.raises((TypeError, ValueError), match=message):
        corpus.add(tokens)
    assert len(corpus) == 8 and draft_after_one(corpus).tolist() == [[2, 3]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"capacity": 0}, "capacity must be at least 1"),
        ({"capacity": MAX_CAPACITY + 1}, "the limit is 33,554,432"),
        ({"capacity": 8, "dtype": torch.int16}, "dtype must be torch.int32 or torch.int64"),
    ],
)
def test_a_bad_corpus_is_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Corpus(**arguments)


@every_device
@pytest.mark.slow
def test_the_largest_corpus_is_searched_to_both_ends(device):
    corpus = Corpus(MAX_CAPACITY, device=device)
    corpus.add(torch.arange(MAX_CAPACITY, dtype=torch.int32, device=device))
    tokens = torch.tensor([[0], [MAX_CAPACITY - 2]], dtype=torch.int32, device=device)
    for match in ("first", "last"):
        options = {"min_n": 1, "max_n": 1, "k": 1, "match": match, "corpus": corpus}
        assert prompt_lookup(tokens, torch.ones_like(tokens), **options)[0].equal(tokens + 1)


@pytest.mark.gpu
def test_a_call_is_one_launch_whose_graph_sees_later_additions():
    corpus, graph = holding(device="cuda"), torch.cuda.CUDAGraph(keep_graph=True)
    tokens = torch.ones((1, 1), dtype=torch.int32, device="cuda")
    with torch.cuda.graph(graph):
        drafts, _ = prompt_lookup(tokens, tokens[0], min_n=1, max_n=32, k=2, corpus=corpus)
        with pytest.raises(RuntimeError, match="cannot capture a change"):
            corpus.add([1, 2])
    assert count_nodes(graph) == 1
    for token in range(4):
        corpus.add([1, token, 5, 5, 5])
        graph.replay()
        assert drafts.tolist() == [[token, 5]]


@pytest.mark.gpu
@pytest.mark.parametrize("source", ["list", "cpu", "cuda"])
def test_adding_and_searching_never_wait_for_the_gpu(source):
    corpus, found = holding(device="cuda"), []
    document = [1, 8, 9] if source == "list" else torch.tensor([1, 8, 9], device=source)

    def step():
        corpus.clear()
        corpus.add(document)
        found.append(draft_after_one(corpus))

    step()  # loading a kernel may wait
    # DeviceTimer blocks the stream during the call, and raises if the call waits for it.
    DeviceTimer().device_time_us(step)
    assert found[-1].tolist() == [[8, 9]]


@pytest.mark.gpu
@pytest.mark.parametrize("bad", [-1, -(2**32) + 9, 2**32 + 9])
def test_a_bad_id_on_the_gpu_ends_the_document(bad):
    corpus = holding(torch.tensor([1, 8, bad, 7], device="cuda"), device="cuda")
    assert draft_after_one(corpus).tolist() == [[8, -1]]
