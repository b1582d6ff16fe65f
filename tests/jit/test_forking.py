import os
import subprocess
import sys

import pytest

from fairlap.common.paths import PACKAGE

PROGRAM = """
import os, signal, torch
from fairlap.ngram import prompt_lookup
from fairlap.topk import batched_topk

tokens, keys = torch.arange(1 << 22).view(256, -1), torch.arange(1 << 22).float().view(256, -1)
lengths = torch.full((256,), tokens.shape[1], dtype=torch.int32)

def is_right():
    _, counts = prompt_lookup(tokens, lengths, min_n=1, max_n=3, k=3)
    return not counts.any() and (batched_topk(keys, 1)[1] == keys.shape[1] - 1).all()

assert is_right()
if not (child := os.fork()):
    signal.alarm(60)
    os._exit(0 if is_right() else 1)
assert os.waitpid(child, 0)[1] == 0 and is_right()
"""


@pytest.mark.slow
def test_the_cpu_ops_work_on_both_sides_of_a_fork():
    env = os.environ | {"OMP_NUM_THREADS": "2", "PYTHONPATH": str(PACKAGE.parent)}
    assert subprocess.run([sys.executable, "-c", PROGRAM], env=env).returncode == 0
