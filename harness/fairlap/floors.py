"""Two lower bounds that any family can show beside its kernels: a launch, and a plain read."""

import torch

from fairlap.family import Implementation, Inputs
from fairlap.launch import Launch
from fairlap.measure.timing.device import DEVICE_LIBRARY, empty_launch, streaming_read
from fairlap.results import records


def _prepare_read(inputs: Inputs) -> Launch:
    # Pack the bytes end to end, which is the fastest layout to read.
    tensors = [value for value in inputs.values() if isinstance(value, torch.Tensor)]
    packed = torch.cat([tensor.reshape(-1).view(torch.uint8) for tensor in tensors])
    return streaming_read(packed[: inputs.valid_bytes])


EMPTY_LAUNCH = Implementation(
    name=records.EMPTY_LAUNCH,
    summary="A kernel that does nothing: the least that any launch costs.",
    prepare=lambda inputs: empty_launch(inputs.device),
    device="cuda",
    libraries=lambda axes: [DEVICE_LIBRARY],
    reference=True,
)

READ_FLOOR = Implementation(
    name=records.READ_FLOOR,
    summary="A streaming read of as many bytes as the valid input holds.",
    prepare=_prepare_read,
    device="cuda",
    libraries=lambda axes: [DEVICE_LIBRARY],
    reference=True,
)
