"""Arrays that come through DLPack."""

import importlib.util

import numpy as np
import pytest
import torch

from fairlap.topk import batched_topk_keys
from processes import run_script

KEYS = [[1.0, 4, 2, 3]]


class Exporter:
    """An array that is known only through the protocol."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("wrap", [np.asarray, Exporter])
def test_a_read_only_buffer_is_read_but_not_written(wrap):
    keys, out = np.array(KEYS, np.float32), np.zeros((1, 1), np.float32)
    keys.flags.writeable = out.flags.writeable = False
    assert batched_topk_keys(wrap(keys), 1).item() == 4
    with pytest.raises(ValueError, match="out is written in place, but is read-only"):
        batched_topk_keys(torch.tensor(KEYS), 1, out=wrap(out))
    assert not out.any()


@pytest.mark.gpu
def test_a_jax_array_is_read_but_not_written(monkeypatch):
    """In its own process: a thread of JAX's would invalidate later tests' graph captures."""
    if not importlib.util.find_spec("jax"):
        pytest.skip("needs JAX")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    script = f"""
import jax.numpy as jnp, pytest
from fairlap.topk import batched_topk_keys
keys, out = jnp.array({KEYS}), jnp.zeros((1, 1))
assert batched_topk_keys(keys, 1).item() == 4
with pytest.raises(ValueError, match="out is written in place, but is read-only"):
    batched_topk_keys(keys, 1, out=out)
assert not out.any()
"""
    run_script(script)


@pytest.mark.gpu
def test_cupy_reads_the_result_on_the_stream_that_it_shares():
    """With the line that docs/torch.md gives."""
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        keys, out = cupy.array(KEYS, cupy.float32), cupy.zeros((1, 1), cupy.float32)
        batched_topk_keys(keys, 1)
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(100_000_000)
            batched_topk_keys(keys, 1, out=out)
        assert out.get().item() == 4


@pytest.mark.gpu
def test_cupy_arguments_can_be_captured():
    cupy = pytest.importorskip("cupy")
    keys, out = cupy.array(KEYS, cupy.float32), cupy.zeros((1, 1), cupy.float32)
    batched_topk_keys(keys, 1, out=out)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        batched_topk_keys(keys, 1, out=out)
    keys[0, 0] = 9
    torch.cuda.synchronize()
    graph.replay()
    torch.cuda.synchronize()
    assert out.get().item() == 9
