"""What the ops accept, and how they refuse the rest."""

import numpy as np
import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from fairlap.benchmarks.ngram.oracle import solve
from fairlap.ngram import hybrid_mtp_ngram, ngram_match
from fairlap.ngram.ops import WRITTEN
from ngram_calls import decoding, random_call, to_tensors


def two_rows():
    return decoding([[1, 2, 3, 4]] * 2, [[1]] * 2)


def test_numpy_arrays_are_written_in_place():
    arguments = two_rows()
    arguments["token_ids_all"].flags.writeable = False
    assert ngram_match(**arguments | {"max_ngram_size": np.int64(3)}) is None
    assert arguments["draft_tokens"].tolist() == [[-7, 2, 3, 4]] * 2


def test_a_prepared_call_keeps_its_memory_alive():
    tensors = to_tensors(two_rows(), "cpu")
    tensors["token_ids_all"] = tensors["token_ids_all"].clone()
    memory = StorageWeakRef(tensors["token_ids_all"].untyped_storage())
    launch = ngram_match.prepare(**tensors)
    tensors["token_ids_all"].data = torch.zeros(2, 5, dtype=torch.int64)
    assert not memory.expired()
    launch()
    assert tensors["draft_tokens"].tolist() == [[-7, 2, 3, 4]] * 2


def test_a_prepared_call_reads_its_tensors_afresh():
    tensors = to_tensors(two_rows(), "cpu")
    launch = ngram_match.prepare(**tensors)
    assert tensors["seq_lens_this_time"].tolist() == [-7, -7]
    tensors["token_ids_all"][1, -1] = 3
    launch()
    assert tensors["draft_tokens"].tolist() == [[-7, 2, 3, 4], [-7, 4, -7, -7]]


def test_columns_of_one_state_matrix_are_accepted():
    state = torch.tensor([[-7, 0, 1]] * 2, dtype=torch.int32)
    names = "seq_lens_this_time", "seq_lens_encoder", "seq_lens_decoder"
    ngram_match(**two_rows() | dict(zip(names, state.T, strict=True)))
    assert state.tolist() == [[4, 0, 1]] * 2


@pytest.mark.parametrize(
    ("op", "variable", "default"),
    [
        (ngram_match, "INFER_WITH_REFERENCE_TOKENUM_THRESHOLD", 128),
        (hybrid_mtp_ngram, "SPEC_TOKENUM_THRESHOLD", 1024),
    ],
)
def test_threshold_comes_from_the_environment(monkeypatch, op, variable, default):
    arguments = random_call(op.__name__, np.random.default_rng(0), default // 3, 60, 2)
    outcomes = []
    for text, threshold in [("", default), (str(default // 2), default // 2), ("99999", 99999)]:
        monkeypatch.setenv(variable, text)
        tensors = to_tensors(arguments, "cpu")
        op(**tensors)
        outcomes.append(tensors["seq_lens_this_time"].tolist())
        assert outcomes[-1] == solve(op.__name__, arguments, threshold).seq_lens_this_time.tolist()
    assert outcomes[0] not in outcomes[1:]

    monkeypatch.setenv(variable, "many")
    with pytest.raises(ValueError, match=variable):
        op(**arguments)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("token_ids_all", torch.zeros(2, 5, dtype=torch.int32), "must be torch.int64"),
        ("seq_lens_decoder", np.ones(2, np.int64), "must be torch.int32"),
        ("token_ids_all", [[1], [2]], "DLPack"),
        ("token_ids_all", np.zeros((2, 5), ">i8"), "DLPack"),
        ("token_ids_all", np.zeros(2, np.int64), "shape"),
        ("token_ids_all", np.zeros((2, 10), np.int64)[:, ::2], "adjacent"),
        ("token_ids_all", np.zeros((2, 5), np.int64)[::-1], "negative stride"),
        ("token_ids_all", torch.empty(2**26, dtype=torch.int64).expand(2, -1), "limit"),
        ("step_idx", np.ones(3, np.int64), "has 3 rows"),
        ("step_idx", np.ones((2, 2), np.int64), "shape"),
        ("step_idx", torch.tensor(1), "shape"),
        ("step_idx", torch.ones(2, dtype=torch.int64, device="meta"), "step_idx is on meta"),
        ("draft_tokens", read_only(np.zeros((2, 4), np.int64)), "read-only"),
        ("draft_tokens", torch.zeros(1, 4, dtype=torch.int64).expand(2, 4), "rows overlap"),
        ("max_ngram_size", 0, "at least 1"),
        ("max_ngram_size", 2.0, "must be an int"),
        ("max_draft_tokens", True, "must be an int"),
        ("pad_to_max", 1, "must be True or False"),
        ("threshold", -1, "at least 0"),
        ("impl", "cpu_tunned", "Did you mean 'cpu_tuned'"),
        ("impl", "copy_only", "unknown"),
        ("impl", "gpu_fused", "takes cuda tensors"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_written(name, value, message):
    arguments = two_rows()
    with pytest.raises((TypeError, ValueError), match=message) as refused:
        ngram_match(**arguments | {name: value})
    assert name in str(refused.value)
    assert all((arguments[output] == -7).all() for output in WRITTEN)


def test_an_output_may_not_overlap_an_input():
    arguments = two_rows()
    with pytest.raises(ValueError, match=r"draft_tokens .* overlaps token_ids_all"):
        ngram_match(**arguments | {"draft_tokens": arguments["token_ids_all"][:, 1:]})


def test_pad_to_max_needs_room():
    with pytest.raises(ValueError, match="draft_tokens has 4 slots a row, and pad_to_max needs"):
        ngram_match(**two_rows() | {"max_draft_tokens": 4}, pad_to_max=True)


def test_min_ngram_size_may_not_exceed_the_max():
    arguments = random_call("hybrid_mtp_ngram", np.random.default_rng(0), 2, 9, 2)
    with pytest.raises(ValueError, match="min_ngram_size"):
        hybrid_mtp_ngram(**arguments | {"min_ngram_size": 4, "max_ngram_size": 3})
