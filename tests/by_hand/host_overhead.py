"""The host time of a prepared call beside a bare launch's. docs/ngram.md has the result.

PYTHONPATH=harness:tests/helpers python tests/by_hand/host_overhead.py
"""

import ctypes
import statistics
import time

import torch

from fairlap.launch import current_stream
from fairlap.measure.timing.device import empty_launch
from fairlap.measure.timing.host import CLOCK_LIBRARY, _Stopwatch
from fairlap.ngram import ngram_match, prompt_lookup
from ngram_calls import decoding, to_tensors

CALLS, ROUNDS = 200, 51  # too few calls to fill the stream's queue


def from_python(launch):
    start = time.perf_counter_ns()
    for _ in range(CALLS):
        launch()
    return (time.perf_counter_ns() - start) / CALLS / 1000


def from_cpp(launch):
    watch = _Stopwatch(ctypes.cast(launch.entry, ctypes.c_void_p), launch.address)
    time_call, stream, total = CLOCK_LIBRARY.entry("fairlap_time_call"), current_stream(0), 0
    for _ in range(CALLS):
        time_call(ctypes.byref(watch), stream)
        total += watch.elapsed_us
    return total / CALLS


def lookup(width):
    tokens = torch.randint(1000, (16, width), dtype=torch.int32, device="cuda")
    lengths = torch.full((16,), width, dtype=torch.int32, device="cuda")
    return prompt_lookup.prepare(tokens, lengths, min_n=1, max_n=5, k=5)


if __name__ == "__main__":
    launches = {
        "an empty kernel": empty_launch(torch.device("cuda", 0)),
        "prompt_lookup, one block per row": lookup(512),
        "prompt_lookup, in waves": lookup(131072),
        "ngram_match": ngram_match.prepare(**to_tensors(decoding([[1, 2]], [[1]]), "cuda")),
    }
    times = {(name, way): [] for name in launches for way in (from_cpp, from_python)}
    for _ in range(ROUNDS):
        for (name, way), found in times.items():
            found.append(way(launches[name]))
            torch.cuda.synchronize()
    for (name, way), found in times.items():
        print(f"{name:30}{way.__name__:13}{statistics.median(found):.2f} us")
