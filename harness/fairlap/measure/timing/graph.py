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
                captured = checked(driver.cuStreamGetCaptureInfo(stream.cuda_stream))[2]
                for call in calls:
                    call()
                    self._nodes.append(nodes_of(captured).difference(*self._nodes))
                    tensors = call.results().values() if isinstance(call, Allocating) else ()
                    returned.append(list(map(_place_of, tensors)))
            finally:
                self._graph.capture_end()
        self._returned = [tuple(_tensor_at(*place) for place in places) for places in returned]
        self._graph.replay()  # the first replay uploads the graph
        self.node_count = sum(map(len, self._nodes))
        self._alone: dict[int, Launch | None] = {}

    def replay(self) -> None:
        self._graph.replay()

    def alone(self, call: int) -> Launch | None:
        """A replay of just that call's nodes. None if the graph allocates: CUDA cannot copy it."""
        if call not in self._alone:
            self._alone[call] = self._copy_of(call)
        return self._alone[call]

    def show_results_of(self, call: int) -> None:
        """Points an `Allocating` launch at the tensors that this call of it returned."""
        if isinstance(launch := self._calls[call], Allocating):
            launch.returned = self._returned[call]

    def _copy_of(self, call: int) -> Launch | None:
        # Switching nodes off would be simpler, but clustered and cooperative kernels then fault.
        status, copy = driver.cuGraphClone(self._graph.raw_cuda_graph())
        if status != driver.CUresult.CUDA_SUCCESS:
            return None
        for node in set[int]().union(*self._nodes) - self._nodes[call]:
            (twin,) = checked(driver.cuGraphNodeFindInClone(node, copy))
            checked(driver.cuGraphDestroyNode(twin))
        (instance,) = checked(driver.cuGraphInstantiate(copy, 0))
        checked(driver.cuGraphDestroy(copy))
        weakref.finalize(self, driver.cuGraphExecDestroy, instance)
        return lambda: checked(
            driver.cuGraphLaunch(instance, torch.cuda.current_stream().cuda_stream)
        )


def checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0] != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"a call to CUDA's graph API gave {result[0].name}")
    return result[1:]


def nodes_of(graph: Any) -> set[int]:
    _, count = checked(driver.cuGraphGetNodes(graph))
    return set(map(int, checked(driver.cuGraphGetNodes(graph, count))[0])) if count else set()


def _place_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    """Holding on to the tensor would give every call other memory, and change the time."""
    storage, layout = tensor.untyped_storage(), (tensor.shape, tensor.stride())
    return storage.data_ptr(), storage.nbytes(), tensor.dtype, *layout, tensor.storage_offset()


def _tensor_at(address: int, size: int, dtype: torch.dtype, *layout: Any) -> torch.Tensor:
    interface = {"data": (address, False), "shape": (size,), "typestr": "|u1", "version": 2}
    memory = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
    return memory.view(dtype).as_strided(*layout)
