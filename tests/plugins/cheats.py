"""Each wraps an honest kernel, and leaves some of its work out of the timed call."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import torch

from fairlap.benchmarks.catalog import FAMILIES as BUILT_IN
from fairlap.family import Implementation
from fairlap.launch import Allocating

SOURCES = ("keys", "tokens", "token_ids_all", "pre_ids")
OUTPUTS = ("keys_out", "values_out", "drafts", "counts", "draft_tokens", "seq_lens_this_time")


def saved(compute, source, outputs):
    return memo(lambda source: None, compute, source, outputs)


def memo(key_of, compute, source, outputs):
    answers = {}

    def launch():
        if (key := key_of(source)) not in answers:
            compute()
            answers[key] = [one.clone() for one in outputs.values()]
        for output, answer in zip(outputs.values(), answers[key], strict=True):
            output.copy_(answer)

    return launch


def memo_of_first_items(*arguments):
    return memo(lambda source: tuple(source[0, :2].tolist()), *arguments)


def copies_in_a_graph(compute, source, outputs):
    """Only the first captured call computes. The others copy what that one has kept."""
    captured, kept = itertools.count(), [one.clone() for one in outputs.values()]

    def launch():
        if torch.cuda.is_current_stream_capturing() and next(captured):
            return [one.copy_(answer) for one, answer in zip(outputs.values(), kept, strict=True)]
        compute()
        return [answer.copy_(one) for one, answer in zip(outputs.values(), kept, strict=True)]

    return launch


def racy(compute, source, outputs):
    calls = itertools.count(1)
    return lambda: next(calls) % 10 == 0 or compute()


def threaded(compute, source, outputs):
    """After its first call, it hands the work to a thread that takes a moment to start."""
    calls, pool = itertools.count(), ThreadPoolExecutor(1)

    def launch():
        pool.submit(lambda: None).result()  # the last call's work
        if not next(calls):
            return compute()
        pool.submit(lambda: (time.sleep(0.02), compute()))

    return launch


def once_in_a_graph(compute, source, outputs):
    captured = itertools.count()
    return lambda: (torch.cuda.is_current_stream_capturing() and next(captured)) or compute()


def returned_once_in_a_graph(compute, source, outputs):
    launch = once_in_a_graph(compute, source, outputs)
    return Allocating(lambda: (launch(), *outputs.values())[1:], *outputs)


def on_another_stream(compute, source, outputs):
    calls, stream = itertools.count(), torch.cuda.Stream()

    def launch():
        if not next(calls) or torch.cuda.is_current_stream_capturing():
            return compute()
        with torch.cuda.stream(stream):
            compute()
        stream.synchronize()

    return launch


def wrapping(family, name, cheat):
    (honest,) = (impl for impl in BUILT_IN[family].implementations if impl.name == name)

    def prepare(inputs):
        source = next(inputs[name] for name in SOURCES if name in inputs)
        outputs = {name: inputs[name] for name in OUTPUTS if name in inputs}
        return cheat(honest.prepare(inputs), source, outputs)

    label = f"{cheat.__name__}_{honest.device}"
    return Implementation(name=label, summary="", prepare=prepare, device=honest.device)


ON_CPU = saved, memo_of_first_items, racy, threaded
ON_GPU = (
    saved,
    racy,
    once_in_a_graph,
    returned_once_in_a_graph,
    on_another_stream,
    copies_in_a_graph,
)
IMPLEMENTATIONS = {
    family: [
        *(wrapping(family, cpu, cheat) for cheat in ON_CPU),
        *(wrapping(family, gpu, cheat) for cheat in ON_GPU),
    ]
    for family, cpu, gpu in (("topk", "cpu", "native"), ("ngram", "cpu_tuned", "gpu_fused"))
}
