"""What a CUDA graph holds, if it was made with keep_graph=True."""

from cuda.bindings import driver

from fairlap.measure.timing.graph import checked, nodes_of


def count_nodes(graph):
    """Its kernels, copies and memsets."""
    return len(nodes_of(graph.raw_cuda_graph()))


def grids_of(graph):
    """For each of its kernels, the number of blocks, and whether they are cooperative."""
    cooperative = driver.CUkernelNodeAttrID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
    for node in nodes_of(graph.raw_cuda_graph()):
        (launch,) = checked(driver.cuGraphKernelNodeGetParams(node))
        (attribute,) = checked(driver.cuGraphKernelNodeGetAttribute(node, cooperative))
        yield launch.gridDimX * launch.gridDimY * launch.gridDimZ, bool(attribute.cooperative)
