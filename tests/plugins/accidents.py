"""A family whose implementations each go wrong in one way, on the case with size 8."""

import ctypes
import os
import signal
import time
from dataclasses import replace
from pathlib import Path

import torch

from fakes import doubler, doubling_experiment, doubling_workload


def at_8(name, accident, device="cpu"):
    def then(inputs):
        if len(inputs["x"]) == 8:
            accident(inputs)

    return doubler(name, then=then, device=device, on_request=True)


def wait_for_a_file(inputs):
    Path("waiting").write_text(str(os.getpid()))
    while not Path("go").exists():
        time.sleep(0.02)


def generate(axes, seed, data):
    if axes.size == 13:
        os.kill(os.getpid(), signal.SIGKILL)
    return doubling_workload(axes, seed, data)


implementations = (
    doubler("good"),
    doubler("also_good"),
    doubler("good_on_gpu", device="cuda", on_request=True),
    at_8("segfault", lambda inputs: ctypes.string_at(0)),
    at_8("exit", lambda inputs: os._exit(0)),
    at_8("hang", lambda inputs: time.sleep(600)),
    doubler("always_hang", then=lambda inputs: time.sleep(600), on_request=True),
    at_8("wait", wait_for_a_file),
    at_8("poison", lambda inputs: torch._assert_async(inputs["x"][0] < 0), "cuda"),
    at_8("spin", lambda inputs: torch.cuda._sleep(2 * 10**10), "cuda"),
    at_8("synchronise", lambda inputs: inputs["x"][0].item(), "cuda"),
)
FAMILIES = [
    replace(
        doubling_experiment(*implementations, baselines=("also_good",)).family,
        generate=generate,
        experiments={"sizes": {"axes": {"size": [4, 8, 16]}}},
    )
]
