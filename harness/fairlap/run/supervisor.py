"""Keeps a Bench in a child process, and carries on when an implementation crashes or hangs it.

All of a case's implementations share one child, so that their rounds interleave. After a crash the
whole case is measured again in a new child, without the implementation that crashed.
"""

import sys
from collections import Counter
from typing import Any

from fairlap.errors import FairlapError
from fairlap.measure.isolation import NO_CULPRIT, Guard, Isolated, Lost, ask
from fairlap.results.records import CaseRecord, Header
from fairlap.results.sameness import differences
from fairlap.run.failure import Failure
from fairlap.run.request import RunRequest

# After this many hangs in a row, an implementation is left out of the rest of the experiment.
MOST_HANGS = 3


class Supervisor:
    def __init__(self, request: RunRequest, limit_s: float) -> None:
        self._request, self._limit_s = request, limit_s
        self._child = Isolated(_make_bench, request)
        self._first_header: Header | None = None
        self._hangs: Counter[tuple[str, str]] = Counter()  # by experiment and implementation

    def header(self) -> Header:
        header: Header = self._call("header", self._limit_s)
        self._first_header = self._first_header or header
        if changed := differences(self._first_header, header):
            raise FairlapError(f"{', '.join(changed)} changed while the run was under way.")
        return header

    def set_up(self) -> None:
        self._call("set_up")

    def measure(self, experiment: str, case: str) -> CaseRecord:
        lost = {
            impl: Failure("error", f"not tried, after it hung in {MOST_HANGS} cases in a row")
            for (place, impl), hangs in self._hangs.items()
            if place == experiment and hangs >= MOST_HANGS
        }
        while True:
            try:
                record: CaseRecord = self._child.call(
                    "measure", experiment, case, lost, limit_s=self._limit_s
                )
            except Lost as loss:
                name = loss.culprit or "the case"
                print(f"fairlap: {name} failed: {loss.reason}", file=sys.stderr, flush=True)
                if loss.culprit in lost:
                    raise FairlapError(f"cannot go on: {loss.reason}.") from None
                place = "outside any implementation, " if loss.culprit == NO_CULPRIT else ""
                lost[loss.culprit] = Failure("error", place + loss.reason)
                self._hangs[experiment, loss.culprit] += loss.hung
                self.header()  # checks that the new child runs the same code
                self.set_up()
            else:
                for one in record.measurements:
                    if one.impl not in lost:
                        del self._hangs[experiment, one.impl]
                return record

    def peak_host_bytes(self) -> int:
        return int(self._call("peak_host_bytes"))

    def close(self) -> None:
        self._child.close()

    def _call(self, method: str, limit_s: float | None = None) -> Any:
        with_plugins = "Look at what the plug-ins do on import, or try"
        return ask(self._child, method, limit_s, with_plugins if self._request.plugins else "Try")


def _make_bench(request: RunRequest, guard: Guard) -> object:
    request.enter()
    # Only the child imports torch. A CUDA context in the parent would be a second user of the GPU.
    from fairlap.run.plan import plan_for
    from fairlap.run.runner import Bench

    return Bench(plan_for(request), guard)
