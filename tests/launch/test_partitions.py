"""Launches on a part of the GPU, and from other threads."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from cuda.bindings import driver

from fairlap.measure.timing.graph import checked
from graphs import grids_of
from kernel_calls import every_kernel

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module", params=[8, 16, 64])
def green(request):
    """A stream that has only some of the SMs, and their number."""
    torch.zeros(1, device="cuda")
    (device,) = checked(driver.cuDeviceGet(torch.cuda.current_device()))
    kind = driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
    (whole,) = checked(driver.cuDeviceGetDevResource(device, kind))
    if whole.sm.smCount <= request.param:
        pytest.skip("the GPU has too few SMs")
    parts, *_ = checked(driver.cuDevSmResourceSplitByCount(1, whole, 0, request.param))
    (description,) = checked(driver.cuDevResourceGenerateDesc(parts, 1))
    flags = driver.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM
    (context,) = checked(driver.cuGreenCtxCreate(description, device, flags))
    flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
    (stream,) = checked(driver.cuGreenCtxStreamCreate(context, flags, 0))
    # They are never destroyed, since torch keeps the stream for the memory that was used on it.
    return torch.cuda.ExternalStream(int(stream)), parts[0].sm.smCount


@every_kernel
def test_a_launch_fits_the_sms_of_its_stream(green, make_call):
    """Nothing runs until its grid is known to fit: a cooperative one that does not could hang."""
    (stream, multiprocessors), call = green, make_call()
    originals = [tensor.clone() for tensor in call.tensors]
    graph = torch.cuda.CUDAGraph(keep_graph=True)
    with torch.cuda.graph(graph, stream=stream):
        call.launch()
    ((blocks, is_cooperative),) = grids_of(graph)
    assert blocks <= multiprocessors or not is_cooperative

    for run in (graph.replay, call.launch):
        with torch.cuda.stream(stream):
            for tensor, original in zip(call.tensors, originals, strict=True):
                tensor.copy_(original)
            run()
        stream.synchronize()
        call.check()


@every_kernel
def test_a_launch_may_be_a_threads_first_use_of_cuda(make_call):
    call = make_call()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(call.launch).result()
    call.check()
