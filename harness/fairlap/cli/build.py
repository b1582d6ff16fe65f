"""`fairlap build`: the libraries that the ops load, built ahead of time and without a GPU."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from fairlap.benchmarks.topk.calls import variant_of
from fairlap.benchmarks.topk.family import TOPK
from fairlap.errors import FairlapError
from fairlap.jit import Library
from fairlap.jit.architectures import capability_of
from fairlap.jit.library import NATIVE, PORTABLE
from fairlap.ngram import backends as ngram
from fairlap.run.experiment import cases_of
from fairlap.topk.backends import BACKENDS, CPU_LIBRARY, OP_LIBRARY
from fairlap.topk.drop_in import libraries_for
from fairlap.topk.limits import FLOATS
from fairlap.topk.native import native_library
from fairlap.topk.variant import Variant

Job = tuple[Library, str]  # with its target


def jobs_for(architectures: Sequence[str], cub_axes: Sequence[str]) -> list[Job]:
    """What the ops' default implementations need, on the CPU and on these GPUs."""
    on_cpu = CPU_LIBRARY, *ngram.BACKENDS[ngram.DEFAULTS["cpu"]].libraries
    # The machine that runs them may have another CPU than the one that builds them.
    jobs = [
        (OP_LIBRARY, PORTABLE),
        (ngram.OP_LIBRARY, PORTABLE),
        *product(on_cpu, (NATIVE, PORTABLE)),
    ]
    for architecture in architectures:
        capability = capability_of(architecture)
        libraries = *_for_any_size(), *_cub_libraries(cub_axes, capability)
        jobs += [(library, "sm_{}{}".format(*capability)) for library in libraries]
    return list(dict.fromkeys(jobs))


def _for_any_size() -> Iterator[Library]:
    for backends in (ngram.BACKENDS, ngram.LOOKUP_BACKENDS):
        yield from backends[ngram.DEFAULTS["cuda"]].libraries
    for key in FLOATS:
        yield libraries_for("cuda", key)[1]
        for indices, has_int64 in product((False, True), repeat=2):
            plain = Variant(key=key, indices=indices, has_int64=has_int64)
            for value_bytes in (4,) if indices else (1, 2, 4, 8):
                yield native_library(replace(plain, value_bytes=value_bytes))
            for derives in (False, True):
                yield native_library(replace(plain, transform=True, derives_lengths=derives))


def _cub_libraries(overrides: Sequence[str], capability: tuple[int, int]) -> Iterator[Library]:
    cub = BACKENDS["cub_fused"]
    for axes in cases_of(TOPK, overrides, rows=1) if overrides else ():
        for padded in (True, False):
            variant = replace(variant_of(axes, padded), capability=capability)
            if reason := cub.why_not(variant):
                raise FairlapError(f"--cub: {reason}.")
            yield from cub.libraries_for(variant)
