"""Binds a validated call to the kernel that `impl` names."""

import ctypes
from collections.abc import Mapping
from functools import partial

import torch

from fairlap.common.arguments import refuse_meta, span_bytes
from fairlap.common.paths import KERNELS
from fairlap.jit import Library, dispatch
from fairlap.launch import DeviceType, Launch, NativeLaunch
from fairlap.ngram.layout import Call
from fairlap.ngram.problem import RoundTrip

_CPU_SERIAL = Library(KERNELS / "ngram/cpu_serial.cpp")
_CPU_TUNED = Library(KERNELS / "ngram/cpu_tuned.cpp")
_ROUND_TRIP = Library(KERNELS / "ngram/cpu_roundtrip.cu")
_TWO_PHASE = Library(KERNELS / "ngram/gpu_two_phase.cu")
_FUSED = Library(KERNELS / "ngram/gpu_fused.cu")
_FUSED_LOOKUP = Library(KERNELS / "ngram/gpu_lookup.cu")


# Each library serves every shape and option, so there are no variants.
NgramBackend = dispatch.Backend[Call, None]


def _kernel(name: str, library: Library, device: DeviceType) -> NgramBackend:
    def bind_kernel(call: Call) -> NativeLaunch:
        scratch = None
        if device == "cuda":
            # Each call gets its own scratch, so that streams and graphs can run concurrently.
            scratch_bytes = library.load(call.device).fairlap_ngram_scratch_bytes
            scratch_bytes.restype = ctypes.c_int64
            if size := scratch_bytes(ctypes.byref(call.problem)):
                scratch = torch.empty(size, dtype=torch.uint8, device=call.device)
                call.problem.scratch = scratch.data_ptr()
        entry = library.entry(f"{call.entry_prefix}_{name}", call.device)
        return NativeLaunch(entry, call.problem, call.device, keep=call.tensors, scratch=scratch)

    return NgramBackend((device,), bind_kernel, (library,))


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


def _round_trip(*, pinned: bool) -> NgramBackend:
    bind_trip = partial(_RoundTripLaunch, pinned=pinned)
    return NgramBackend(("cuda",), bind_trip, (_ROUND_TRIP, _CPU_SERIAL))


BACKENDS = {
    "cpu_serial": _kernel("cpu_serial", _CPU_SERIAL, "cpu"),
    "cpu_tuned": _kernel("cpu_tuned", _CPU_TUNED, "cpu"),
    "cpu_roundtrip": _round_trip(pinned=False),
    "cpu_roundtrip_pinned": _round_trip(pinned=True),
    "gpu_two_phase": _kernel("gpu_two_phase", _TWO_PHASE, "cuda"),
    "gpu_two_phase_generic": _kernel("gpu_two_phase_generic", _TWO_PHASE, "cuda"),
    "gpu_two_phase_no_exit": _kernel("gpu_two_phase_no_exit", _TWO_PHASE, "cuda"),
    "gpu_two_phase_plain": _kernel("gpu_two_phase_plain", _TWO_PHASE, "cuda"),
    "gpu_fused": _kernel("gpu_fused", _FUSED, "cuda"),
}
LOOKUP_BACKENDS = {
    "cpu_serial": BACKENDS["cpu_serial"],
    "cpu_tuned": BACKENDS["cpu_tuned"],
    "gpu_fused": _kernel("gpu_fused", _FUSED_LOOKUP, "cuda"),
}
# It drafts nothing, so it is kept out of BACKENDS, where an op could choose it.
COPY_ONLY = NgramBackend(("cuda",), partial(_RoundTripLaunch, compute=False), (_ROUND_TRIP,))
DEFAULTS = {"cpu": "cpu_tuned", "cuda": "gpu_fused"}


def bind(call: Call, impl: str | None, backends: Mapping[str, NgramBackend] = BACKENDS) -> Launch:
    refuse_meta(call.device)
    device = call.device.type
    return dispatch.choose(backends, DEFAULTS[device] if impl is None else impl, device).bind(call)
