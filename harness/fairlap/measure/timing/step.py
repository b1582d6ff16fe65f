"""The `step` timer: what a call adds to a decoding step, as the GPU sees it."""

import ctypes
import math
import statistics
from collections.abc import Callable
from functools import partial

import torch

from fairlap.launch import Launch, NativeLaunch
from fairlap.measure.timing.device import DEVICE_LIBRARY, DeviceTimer, device_sampler
from fairlap.measure.timing.host import CLOCK_LIBRARY, one_thread
from fairlap.measure.timing.sampling import Sample, Sampler
from fairlap.measure.verify import Subject

FORWARD_US = 5_000  # the least that the stand-in forward pass takes
_MARGIN = 1.1
_TRIALS = 5  # of each thread setting


class StepTimer:
    def __init__(self, device_timer: DeviceTimer) -> None:
        self._device_timer = device_timer
        self.resolution_us = device_timer.resolution_us
        times = (device_timer.device_time_us(device_timer.flush_l2) for _ in range(_TRIALS))
        self._reads = math.ceil(_MARGIN * FORWARD_US / min(times))

    def forward(self) -> None:
        """Like a decoding model, it streams far more memory than L2 holds."""
        for _ in range(self._reads):
            self._device_timer.flush_l2()

    def bind(self, subject: Subject) -> Sampler:
        if subject.device.type == "cpu":
            return self._on_the_host(subject)
        return device_sampler(self._device_timer, subject, "step", self.forward)

    def _on_the_host(self, subject: Subject) -> Sampler:
        """The host has the history. It fetches the new tokens, waits, drafts, and sends them."""
        instance = subject.new_instance("step", pinned=True)
        launch, on_host = instance.launch, instance.outputs
        on_gpu = on_host.copy_to(torch.device("cuda"))
        device = on_gpu.memory.device
        # The accepted tokens are as many as the drafts, at most.
        size = sum(one.nbytes for one in on_host.tensors.values())
        accepted = torch.empty(size, dtype=torch.uint8, pin_memory=True)
        fetch = DEVICE_LIBRARY.bind("fairlap_copy", accepted.to(device), accepted, size, 1)
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        stop.record()  # which creates it
        send = DEVICE_LIBRARY.bind("fairlap_copy", on_gpu.span, on_host.span, len(on_host.span), 0)
        wait = NativeLaunch(DEVICE_LIBRARY.entry("fairlap_wait_for_stream"), None, device)
        event = (ctypes.c_void_p * 1)(stop.cuda_event)
        record = NativeLaunch(DEVICE_LIBRARY.entry("fairlap_record_event"), event, device)
        is_native = isinstance(launch, NativeLaunch)

        def draft() -> None:
            launch()
            instance.collect()

        def sampler(wait: NativeLaunch) -> Sampler:
            step = _in_order(fetch, wait, launch if is_native else draft, send, record)

            def sample() -> Sample:
                subject.edit_inputs()
                instance.reset()
                on_gpu.memory.copy_(on_host.memory)
                keep = subject.keeper(lambda: on_gpu, device)
                self.forward()
                start.record()
                step()
                keep()
                torch.cuda.synchronize()
                return Sample(float(start.elapsed_time(stop)) * 1000, with_python=not is_native)

            return sample

        sleeping, spinning = sampler(wait), sampler(_calls("fairlap_with_threads_awake", wait))
        settings: list[Sampler] = [spinning, sleeping, partial(_on_one_thread, sleeping)]
        return min(settings, key=lambda one: statistics.median(one().us for _ in range(_TRIALS)))


def _on_one_thread(sampler: Sampler) -> Sample:
    with one_thread():
        return sampler()


def _in_order(*steps: Launch) -> Callable[[], object]:
    """From C++, with no Python between them, if each is a C entry point."""
    native = [step for step in steps if isinstance(step, NativeLaunch)]
    if len(native) < len(steps):
        return lambda: [step() for step in steps]
    return _calls("fairlap_call_in_order", *native)


def _calls(name: str, *launches: NativeLaunch) -> NativeLaunch:
    """A launch of one of host_clock.cpp's entry points that take a list of calls."""
    words = [w for one in launches for w in (ctypes.cast(one.entry, ctypes.c_void_p), one.address)]
    calls = (ctypes.c_void_p * (len(words) + 2))(*words)
    device = torch.device("cuda", torch.cuda.current_device())
    return NativeLaunch(CLOCK_LIBRARY.entry(name), calls, device, keep=launches)
