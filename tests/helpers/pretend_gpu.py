"""An H100 for `fairlap tune`, on which a kernel's time is a function of its macros."""

import os
import re
import time
from dataclasses import replace
from unittest import mock

import msgspec

from fairlap.benchmarks.topk.policy import read_policy
from fairlap.jit.toolchain import Compiler
from fairlap.measure.isolation import unguarded
from fairlap.measure.timing.sampling import QUICK
from fairlap.results import records
from fairlap.run.failure import Failure
from fairlap.run.plan import plan_for
from fairlap.tune.trials import Trials

GPU = records.Gpu(
    name="H100", compute_capability="9.0", multiprocessors=132, memory_bytes=1, l2_bytes=1
)
FAULTY_STAGES = {3: "did not build", 4: "wrong", 5: "crashed", 6: "hung"}
# It writes its arguments where a library would go.
_COMPILER = """case "$FAULTS $*" in
  yes*stages=3\\;*) echo 'error: too few stages'; exit 1;;
esac
for output; do :; done; echo "$*" > "$output"
"""


def patches():
    return [
        mock.patch("torch.cuda.get_device_capability", lambda device=None: (9, 0)),
        mock.patch("fairlap.run.plan.why_no_gpu", lambda: None),
        mock.patch("fairlap.tune.trials.why_no_gpu", lambda: None),
        mock.patch("fairlap.measure.provenance.describe_gpu", lambda: GPU),
    ]


def fields_in(flags, number=0):
    """Those of one policy that the compiler was given. Stock CUB has none."""
    policy = "".join(re.findall(rf"POLICY\({number}\D(.*?)\)", flags))
    return {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", policy)}


def speedup(fields, rows, again=False, quick=False):
    """$SPEEDUP is an expression of the policy's fields, `clusters` and the other arguments."""
    others = {"rows": rows, "again": again, "quick": quick, "clusters": "chunk_bytes" in fields}
    return eval(os.environ["SPEEDUP"], fields | others) if fields else 1


class PretendTrials(Trials):
    def __init__(self, request, guard):
        if guard is not unguarded:  # a child of its own
            for patch in patches():
                patch.start()
        super().__init__(request, guard)

    def survey(self):
        compiler = Compiler(("sh", "-c", _COMPILER, "nvcc"), (), "pretend", "")
        return replace(super().survey(), compiler=compiler)

    def set_up(self):
        return 0.0

    def speedups(self, libraries, number, sampling):
        fields = fields_in(next(iter(libraries.values())).read_text(), number)
        stages = os.environ.get("FAULTS") and fields["pipeline_stages"]
        with self._guard("candidate"):
            match FAULTY_STAGES.get(stages):
                case "wrong":
                    return Failure("wrong", "row 0 lacks a key")
                case "crashed":
                    os.abort()
                case "hung":
                    time.sleep(600)
        return [speedup(fields, axes.rows, quick=sampling == QUICK) for axes in libraries]


class PretendBench:
    """In place of a Supervisor. It reads the files that a real one would."""

    def __init__(self, request, limit_s):
        self._request = request

    def header(self):
        self._request.enter()
        read_policy.cache_clear()  # as in a new process
        self._plan = plan_for(self._request)
        return self._plan.header()

    def measure(self, experiment, case):
        (axes,) = (c.axes for e, c in self._plan.cases if (e.name, c.name) == (experiment, case))
        measurements = []
        for impl in self._plan.chosen(self._plan.experiments[0]):
            _, *libraries = impl.libraries(axes)
            flags = " ".join(libraries[0].defines) if libraries else ""
            gain = speedup(fields_in(flags), axes.rows, again=True)
            us = 100 / (gain or 1)
            rounds = [[us * (1 + number / 10_000)] for number in range(7)]
            outcome = {"status": "ok", "rounds": rounds, "resolution_us": 0.03}
            if not libraries:
                outcome = {"status": "skipped", "reason": "no tuning", "missing": "support"}
            elif not gain:
                outcome = {"status": "wrong", "reason": "row 5 lacks a key"}
            for timer in records.DEVICE_TIMERS:
                measurements.append(records.Measurement(impl=impl.name, timer=timer, **outcome))
        return records.CaseRecord(
            family="topk",
            experiment=experiment,
            case=case,
            axes=msgspec.structs.asdict(axes),
            seed=self._plan.settings.seed,
            input_sha256=case,
            needed_bytes=1,
            measurements=measurements,
        )

    set_up = close = peak_host_bytes = lambda self: 0
