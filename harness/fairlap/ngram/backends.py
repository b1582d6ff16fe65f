"""Binds a validated call to the kernel that `impl` names."""

import ctypes
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch

from fairlap.common.arguments import span_bytes
from fairlap.common.paths import KERNELS
from fairlap.errors import unknown
from fairlap.jit import Library
from fairlap.launch import NativeLaunch
from fairlap.ngram.layout import Call
from fairlap.ngram.problem import RoundTrip

_CPU_SERIAL = Library(KERNELS / "ngram/cpu_serial.cpp")
_CPU_TUNED = Library(KERNELS / "ngram/cpu_tuned.cpp")
_ROUND_TRIP = Library(KERNELS / "ngram/cpu_roundtrip.cu")
_TWO_PHASE = Library(KERNELS / "ngram/gpu_two_phase.cu")
_FUSED = Library(KERNELS / "ngram/gpu_fused.cu")
_FUSED_LOOKUP = Library(KERNELS / "ngram/gpu_lookup.cu")


@dataclass(frozen=True)
class Backend:
    device: Literal["cpu", "cuda"]
    libraries: tuple[Library, ...]
    bind: Callable[[Call], NativeLaunch]


def _kernel(name: str, library: Library, device: Literal["cpu", "cuda"]) -> Backend:
    def bind_kernel(call: Call) -> NativeLaunch:
        scratch = None
        if device == "cuda":
            # Each call has its own, which is what makes two streams and graphs safe.
            scratch_bytes = library.load(call.device).fairlap_ngram_scratch_bytes
            scratch_bytes.restype = ctypes.c_int64
            size = scratch_bytes(ctypes.byref(call.problem))
            scratch = torch.empty(size, dtype=torch.uint8, device=call.device)
            call.problem.scratch = scratch.data_ptr()
        tokens = call.tensors.get("tokens")  # prompt_lookup has an entry point for each dtype
        op = "ngram" if tokens is None else f"lookup_int{8 * tokens.itemsize}"
        entry = library.entry(f"fairlap_{op}_{name}", call.device)
        return NativeLaunch(entry, call.problem, call.device, keep=call.tensors, scratch=scratch)

    return Backend(device, (library,), bind_kernel)


class _RoundTripLaunch(NativeLaunch):
    def __init__(self, call: Call, *, pinned: bool = False, compute: bool = True) -> None:
        self._trip = RoundTrip(call.problem)
        if compute:
            serial = _CPU_SERIAL.entry("fairlap_ngram_cpu_serial")
            self._trip.op = ctypes.cast(serial, ctypes.c_void_p)
        staging = None
        if pinned:
            size = sum(span_bytes(tensor) + 64 for tensor in call.tensors.values())
            staging = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
            self._trip.pinned = staging.data_ptr()
        entry = _ROUND_TRIP.entry("fairlap_ngram_cpu_roundtrip", call.device)
        super().__init__(entry, self._trip, call.device, keep=(call.tensors, staging))

    def parts(self) -> dict[str, float]:
        trip = self._trip
        compute = {"compute": trip.compute_us} if trip.op else {}
        return {"to host": trip.to_host_us, **compute, "to device": trip.to_device_us}


BACKENDS = {
    "cpu_serial": _kernel("cpu_serial", _CPU_SERIAL, "cpu"),
    "cpu_tuned": _kernel("cpu_tuned", _CPU_TUNED, "cpu"),
    "cpu_roundtrip": Backend("cuda", (_ROUND_TRIP, _CPU_SERIAL), _RoundTripLaunch),
    "cpu_roundtrip_pinned": Backend(
        "cuda", (_ROUND_TRIP, _CPU_SERIAL), partial(_RoundTripLaunch, pinned=True)
    ),
    **{
        name: _kernel(name, _TWO_PHASE, "cuda")
        for name in (
            f"gpu_two_phase{variant}" for variant in ("", "_generic", "_no_exit", "_plain")
        )
    },
    "gpu_fused": _kernel("gpu_fused", _FUSED, "cuda"),
}
LOOKUP_BACKENDS = {
    "cpu_serial": BACKENDS["cpu_serial"],
    "cpu_tuned": BACKENDS["cpu_tuned"],
    "gpu_fused": _kernel("gpu_fused", _FUSED_LOOKUP, "cuda"),
}
# Not among BACKENDS: it drafts nothing, so no op may run it.
COPY_ONLY = Backend("cuda", (_ROUND_TRIP,), partial(_RoundTripLaunch, compute=False))
DEFAULTS = {"cpu": "cpu_tuned", "cuda": "gpu_fused"}


def bind(call: Call, impl: str | None, backends: Mapping[str, Backend] = BACKENDS) -> NativeLaunch:
    name = DEFAULTS[call.device.type] if impl is None else impl
    if not isinstance(name, str) or name not in backends:
        raise ValueError(unknown("impl", name, backends))
    backend = backends[name]
    if backend.device != call.device.type:
        raise ValueError(f"impl {name!r} takes {backend.device} tensors, not {call.device.type}")
    return backend.bind(call)
