"""The n-gram backends by name, and the default among them."""

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import torch

from fairlap.binding.backend import Backend, Binder, Call, Kernel, choose
from fairlap.common.paths import KERNELS
from fairlap.jit import Library
from fairlap.launch import DeviceType, NativeLaunch

OP_LIBRARY = Library(KERNELS / "ngram/op.cpp", portable=True, binds_python=True)
_CPU_SERIAL = Library(KERNELS / "baselines/cpu_serial.cpp")
_CPU_TUNED = Library(KERNELS / "ngram/cpu/tuned.cpp")
_ROUND_TRIP = Library(KERNELS / "baselines/cpu_roundtrip.cu")
_TWO_PHASE = Library(KERNELS / "baselines/gpu_two_phase.cu")
_FUSED = Library(KERNELS / "ngram/gpu_fused.cu")
_FUSED_LOOKUP = Library(KERNELS / "ngram/gpu_lookup.cu")


@dataclass(frozen=True)
class Variant:
    """Each library serves every shape and option."""

    device: torch.device
    has_int64_tokens: bool | None = None  # None for FastDeploy's ops


NgramBackend = Backend[Variant]


def _kernel(name: str, library: Library, device: DeviceType) -> NgramBackend:
    def binder(variant: Variant) -> Kernel:
        op = {None: "ngram", False: "lookup_int32", True: "lookup_int64"}[variant.has_int64_tokens]
        entry = library.entry(f"fairlap_{op}_{name}", variant.device)
        return Kernel(entry, uses_scratch=device == "cuda")

    return NgramBackend((device,), binder, (library,))


class RoundTrip(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("problem", "op", "pinned")),
        *((name, ctypes.c_double) for name in ("to_host_us", "compute_us", "to_device_us")),
    )


class _RoundTripLaunch(NativeLaunch):
    def __init__(self, call: Call[Variant], *, pinned: bool, compute: bool) -> None:
        self._trip = RoundTrip(ctypes.cast(ctypes.c_char_p(call.problem), ctypes.c_void_p))
        if compute:
            serial = _CPU_SERIAL.entry("fairlap_ngram_cpu_serial")
            self._trip.op = ctypes.cast(serial, ctypes.c_void_p)
        staging = None
        if pinned:
            tensors = [one for one in call.arguments.values() if isinstance(one, torch.Tensor)]
            size = sum(len(one) * one.stride(0) * one.itemsize + one.nbytes + 64 for one in tensors)
            staging = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
            self._trip.pinned = staging.data_ptr()
        entry = _ROUND_TRIP.entry("fairlap_ngram_cpu_roundtrip", call.device)
        super().__init__(entry, self._trip, call.device, keep=(call, staging))

    def parts(self) -> dict[str, float]:
        trip = self._trip
        compute = {"compute": trip.compute_us} if trip.op else {}
        return {"to host": trip.to_host_us, **compute, "to device": trip.to_device_us}


def _round_trip(*, pinned: bool = False, compute: bool = True) -> NgramBackend:
    binder = partial(_RoundTripLaunch, pinned=pinned, compute=compute)
    libraries = (_ROUND_TRIP, _CPU_SERIAL) if compute else (_ROUND_TRIP,)
    return NgramBackend(("cuda",), lambda variant: binder, libraries)


BACKENDS = {
    "cpu_serial": _kernel("cpu_serial", _CPU_SERIAL, "cpu"),
    "cpu_tuned": _kernel("cpu_tuned", _CPU_TUNED, "cpu"),
    "cpu_roundtrip": _round_trip(),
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
COPY_ONLY = _round_trip(compute=False)
DEFAULTS = {"cpu": "cpu_tuned", "cuda": "gpu_fused"}


def binder_among(
    backends: Mapping[str, NgramBackend], variant: Variant, impl: str | None
) -> Binder:
    return choose(backends, impl or DEFAULTS[variant.device.type], variant.device).binder(variant)
