"""What a captured CUDA graph holds."""

from cuda.bindings import driver


def count_nodes(graph):
    """The kernels, copies and memsets in a graph that was made with keep_graph=True."""
    status, _, nodes = driver.cuGraphGetNodes(driver.CUgraph(graph.raw_cuda_graph()))
    assert status == driver.CUresult.CUDA_SUCCESS
    return nodes
