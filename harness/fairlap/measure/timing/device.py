"""Python's side of kernels/timing/device.cu."""

import ctypes
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import cycle, pairwise

import torch

from fairlap.common.paths import KERNELS
from fairlap.common.torch_private import current_stream
from fairlap.errors import FairlapError
from fairlap.jit import Library
from fairlap.jit.driver import why_driver_is_too_old
from fairlap.launch import Launch, NativeLaunch, raise_for
from fairlap.measure.timing.sampling import Sample, Sampler
from fairlap.measure.verify import Subject
from fairlap.results.records import TimerName

DEVICE_LIBRARY = Library(KERNELS / "timing/device.cu", follows_cccl=False)
FLUSH_L2_MULTIPLE = 5
NEEDLE = 0x9E3779B9
_VECTOR_BYTES = 16


class _Read(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("vectors", ctypes.c_int64),
        ("needle", ctypes.c_uint32),
        ("found", ctypes.c_void_p),
    )


def why_no_gpu() -> str | None:
    if torch.version.cuda is None:
        return f"no GPU: torch {torch.__version__} is built without CUDA"
    if not torch.cuda.is_available():
        # A torch for CUDA 13 sees no device under an older driver.
        return f"no GPU: {why_driver_is_too_old() or 'torch sees no CUDA device'}".rstrip(".")
    return None


def refuse_blocking_launches() -> None:
    if os.environ.get("CUDA_LAUNCH_BLOCKING", "").strip() not in ("", "0"):
        raise FairlapError(
            "CUDA_LAUNCH_BLOCKING makes every launch wait for the GPU, so nothing can be timed. "
            "Unset it."
        )


def empty_launch(device: torch.device) -> NativeLaunch:
    return NativeLaunch(DEVICE_LIBRARY.entry("fairlap_empty_launch", device), None, device)


def streaming_read(data: torch.Tensor, found: torch.Tensor | None = None) -> NativeLaunch:
    """Reads `data`'s whole 16-byte vectors, and sets `found` if one's words XOR to NEEDLE."""
    if found is None:
        found = torch.zeros(1, dtype=torch.int32, device=data.device)
    read = _Read(data.data_ptr(), data.nbytes // _VECTOR_BYTES, NEEDLE, found.data_ptr())
    entry = DEVICE_LIBRARY.entry("fairlap_read", data.device)
    return NativeLaunch(entry, read, data.device, keep=(data, found))


class DeviceTimer:
    """Measures device time on the current GPU, with CUDA events.

    A blocking kernel holds the stream until the host has queued the events and the launch. That
    keeps the host's launch cost out of the measured time.
    """

    def __init__(self) -> None:
        refuse_blocking_launches()
        self._index = torch.cuda.current_device()
        size = FLUSH_L2_MULTIPLE * torch.cuda.get_device_properties().L2_cache_size
        # Flush by reading. A memset would leave dirty lines, and their write-back would be timed.
        self.flush_l2 = streaming_read(torch.ones(size, dtype=torch.uint8, device="cuda"))
        self._blocking_kernel = DEVICE_LIBRARY.entry("fairlap_hold_stream")
        self._flags_memory = torch.zeros(2, dtype=torch.int32, pin_memory=True)
        self._flags = self._flags_memory.numpy()  # released, timed_out
        self._empty_launch = empty_launch(torch.device("cuda", self._index))
        self._adds_a_launch = cycle((True, False))
        self._start = torch.cuda.Event(enable_timing=True)
        self._stop = torch.cuda.Event(enable_timing=True)
        # Load the kernel now: lazy loading would deadlock against the blocking kernel.
        self.flush_l2()
        self.resolution_us = self._event_tick_us()

    def device_time_us(
        self, launch: Launch, *, before: Iterable[Launch] = (), after: Launch = tuple
    ) -> float:
        """The device time of `launch`. The others run just before and after it, on its stream."""
        # On an H100 every fourth launch starts 1 us late if it has large parameters. With a fixed
        # number of launches per sample, the timed one could be that one for a whole round.
        if next(self._adds_a_launch):
            self._empty_launch()
        with self._stream_blocked():
            for step in before:
                step()
            self._start.record()
            launch()
            self._stop.record()
            after()
        return float(self._start.elapsed_time(self._stop)) * 1000

    def empty_l2(self) -> None:
        """Flushes L2 and waits, so that a host timer starts from an idle GPU and a cold cache."""
        self.flush_l2()
        torch.cuda.synchronize()

    @contextmanager
    def _stream_blocked(self) -> Iterator[None]:
        self._flags[:] = 0
        raise_for(self._blocking_kernel(self._flags_memory.data_ptr(), current_stream(self._index)))
        try:
            yield
        finally:
            self._flags[0] = 1
            torch.cuda.synchronize()
        if self._flags[1]:
            raise RuntimeError("the launch waits for the GPU, so it has no device time")

    def _event_tick_us(self) -> float:
        """The smallest step between event times. CUDA's documented 0.5 us is the upper bound."""
        times = sorted({round(self.device_time_us(self.flush_l2), 3) for _ in range(64)})
        return round(min([0.5, *(b - a for a, b in pairwise(times))]), 3)


def device_sampler(
    device_timer: DeviceTimer, subject: Subject, timer: TimerName, lead_in: Launch
) -> Sampler:
    """Times one call that follows `lead_in`."""
    instance = subject.new_instance(timer)
    instance.reset()  # loads the kernels that it needs once a call has returned tensors

    def sample() -> Sample:
        subject.edit_inputs()
        # The reset is queued too, so that it undoes what a launch does early, on another stream.
        before, keep = (instance.reset, lead_in), subject.keeper(instance.collect)
        return Sample(device_timer.device_time_us(instance.launch, before=before, after=keep))

    return sample
