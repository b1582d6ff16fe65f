"""A CUDA graph of many calls, any one of which can also be replayed alone."""

import weakref
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from cuda.bindings import driver

from fairlap.common.garbage import collection_paused
from fairlap.launch import Allocating, Launch


class CallGraph:
    def __init__(self, calls: Sequence[Launch], stream: torch.cuda.Stream) -> None:
        self._calls = calls
        self._graph = torch.cuda.CUDAGraph(keep_graph=True)
        self._nodes: list[set[int]] = []  # each call's kernels, copies and memsets
        returned = []
        # torch.cuda.graph() would also empty the allocator's cache, for every capture.
        # Collecting an unreachable graph would destroy it, which invalidates the capture.
        with torch.cuda.stream(stream), collection_paused():
            # The default mode fails if any other thread synchronises, as one of JAX's does.
            self._graph.capture_begin(capture_error_mode="thread_local")
            try:
                captured = _checked(driver.cuStreamGetCaptureInfo(stream.cuda_stream))[2]
                for call in calls:
                    call()
                    self._nodes.append(_nodes_of(captured).difference(*self._nodes))
                    tensors = call.returned if isinstance(call, Allocating) else ()
                    returned.append(list(map(_place_of, tensors)))
            finally:
                self._graph.capture_end()
        self._returned = [tuple(_tensor_at(*place) for place in places) for places in returned]
        self._graph.replay()  # the first replay uploads the graph
        self._all = self._enabled = set[int]().union(*self._nodes)
        self.node_count = len(self._all)

        # Nodes are switched off in a second instance, so that the timed one stays as it is.
        status, self._switched = driver.cuGraphInstantiate(self._graph.raw_cuda_graph(), 0)
        self._has_one_instance = status != driver.CUresult.CUDA_SUCCESS  # one that allocates does
        if self._has_one_instance:
            self._switched = self._graph.raw_cuda_graph_exec()
        else:
            weakref.finalize(self, driver.cuGraphExecDestroy, self._switched)

    def replay(self) -> None:
        self._graph.replay()

    def replay_alone(self, call: int) -> None:
        self._enable(self._nodes[call])
        _checked(driver.cuGraphLaunch(self._switched, torch.cuda.current_stream().cuda_stream))
        if self._has_one_instance:
            self._enable(self._all)
            _checked(driver.cuGraphUpload(self._switched, torch.cuda.current_stream().cuda_stream))

    def show_results_of(self, call: int) -> None:
        """Points an `Allocating` launch at the tensors that this call of it returned."""
        if isinstance(launch := self._calls[call], Allocating):
            launch.returned = self._returned[call]

    def _enable(self, nodes: set[int]) -> None:
        for node in nodes ^ self._enabled:
            # It refuses a node that does no work, such as an allocation, which may then stay on.
            driver.cuGraphNodeSetEnabled(self._switched, node, node in nodes)
        self._enabled = nodes


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0] != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"a call to CUDA's graph API gave {result[0].name}")
    return result[1:]


def _nodes_of(graph: Any) -> set[int]:
    _, count = _checked(driver.cuGraphGetNodes(graph))
    return set(map(int, _checked(driver.cuGraphGetNodes(graph, count))[0])) if count else set()


def _place_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    """Holding on to the tensor would give every call other memory, and change the time."""
    storage, layout = tensor.untyped_storage(), (tensor.shape, tensor.stride())
    return storage.data_ptr(), storage.nbytes(), tensor.dtype, *layout, tensor.storage_offset()


def _tensor_at(address: int, size: int, dtype: torch.dtype, *layout: Any) -> torch.Tensor:
    interface = {"data": (address, False), "shape": (size,), "typestr": "|u1", "version": 2}
    memory = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
    return memory.view(dtype).as_strided(*layout)
