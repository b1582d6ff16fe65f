"""A timer with scripted times, and a family small enough to reason about."""

import msgspec
import torch

from fairlap.family import Case, Family, Implementation, Workload, equal_to
from fairlap.measure.isolation import unguarded
from fairlap.measure.timing.sampling import Sample
from fairlap.run.experiment import Experiment


class FakeTimer:
    """Makes the real calls, and reports what the launch returns, or else 10 us."""

    resolution_us = 0.01

    def __init__(self, unprepared=False):
        self._unprepared = unprepared

    def bind(self, subject):
        instance = subject.new_instance("call" if self._unprepared else "wall")

        def sample():
            subject.edit_inputs()
            instance.reset()
            claimed = instance.launch()
            subject.keeper(instance.collect)()
            return Sample(claimed if isinstance(claimed, int | float) else 10.0)

        return sample


class Size(msgspec.Struct, frozen=True):
    size: int


def doubling_workload(axes, seed, data):
    x = torch.arange(axes.size) + seed
    return Workload(
        inputs={"x": x},
        outputs={"y": torch.full_like(x, -1)},
        params={},
        check=equal_to({"y": 2 * x}),
        valid_bytes=x.nbytes,
        needed_bytes=x.nbytes,
    )


def doubler(name, us=10.0, *, then=lambda inputs: None, device="cpu", **traits):
    """Doubles x, calls `then`, and claims to have taken `us`."""

    def prepare(inputs):
        def launch():
            if not traits.get("reference"):
                torch.mul(inputs["x"], 2, out=inputs["y"])
            then(inputs)
            return us

        return launch

    return Implementation(name=name, summary=name, prepare=prepare, device=device, **traits)


def doubling_experiment(*implementations, baselines=(), sizes=(4,), title="Doubling"):
    family = Family(
        name="doubling",
        summary="",
        axes=Size,
        generate=doubling_workload,
        footprint=lambda axes: 16 * axes.size,
        implementations=implementations,
        baselines=baselines,
    )
    return Experiment(
        name="doubling",
        title=title,
        description="",
        family=family,
        cases=tuple(Case(f"size={size}", Size(size)) for size in sizes),
        swept=("size",) if len(sizes) > 1 else (),
        implementations=tuple(impl.name for impl in implementations),
    )


class InProcess:
    """Stands in for Isolated, so that a test's patches reach what it would put in a child."""

    def __init__(self, make, request):
        self._served = make(request, unguarded)

    def call(self, method, *arguments, limit_s=None):
        return getattr(self._served, method)(*arguments)

    def close(self):
        pass
