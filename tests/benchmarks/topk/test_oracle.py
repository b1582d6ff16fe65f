"""The oracle accepts every right answer, and names what is wrong with the others."""

import numpy as np
import pytest
import torch

from fairlap.benchmarks.topk.oracle import Oracle, Output

# The row's length is 5, so the 9 is not part of it. Pads are -1, and poison is -7.
KEYS = torch.tensor([[4, 6, 4, 1, 8, 9]], dtype=torch.int32)


def fault(keys, indices, k=3, **options):
    outputs = (Output(np.array([row], np.int32), -7, -1) for row in (keys, indices))
    return Oracle(KEYS, np.array([5]), k, **options).fault(*outputs)


def test_any_order_and_either_tie_is_right():
    assert fault([4, 8, 6, -7], [0, 4, 1, -7]) is None
    assert fault([6, 4, 8, -7], [1, 2, 4, -7]) is None
    assert fault([4, 6, 4, 1, 8, -1, -7], [0, 1, 2, 3, 4, -1, -7], k=6) is None


@pytest.mark.parametrize(
    ("keys", "indices", "options", "message"),
    [
        ([8, 6, 1], [4, 1, 3], {}, "differ from the best at rank 2"),
        ([9, 8, 6], [5, 4, 1], {}, "differ from the best"),
        ([8, 6, -7], [4, 1, -7], {}, "differ from the best"),
        ([8, 6, 4], [4, 1, 3], {}, "slot 2 is another key's"),
        ([8, 6, 4], [4, 1, -1], {}, "slot 2 is outside the row"),
        ([8, 6, 4, 4], [4, 1, 0, 0], {"k": 4}, "an index is repeated"),
        ([8, 6, 4, -1], [4, 1, 0, -7], {}, "keys_out slot 3 must be untouched"),
        ([4, 6, 4, 1, 8, -1], [0, 1, 2, 3, 4, -7], {"k": 6}, "values_out slot 5 is not the pad"),
        ([6, 8, 4], [1, 4, 0], {"sorted": True}, "slot 0 is out of order"),
        ([8, 6, 4], [4, 1, 2], {"tie_break": "smaller_index"}, "did not go to the smaller_index"),
        ([8, 6, 4], [4, 1, 0], {"tie_break": "larger_index"}, "did not go to the larger_index"),
        ([8, 6, 4], [4, 1, 0], {"largest": False}, "differ from the best"),
    ],
)
def test_a_wrong_result_is_named(keys, indices, options, message):
    assert message in fault(keys, indices, **options)
