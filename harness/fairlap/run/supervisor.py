"""A bench in a child process, started again whenever an implementation takes it down.

All of a case's implementations share the one child, so their rounds interleave as they would
without it. After a loss the whole case is measured again, without the culprit.
"""

import sys
from collections import Counter
from typing import Any

from fairlap.errors import FairlapError
from fairlap.measure.isolation import Guard, Isolated, Lost
from fairlap.results.records import CaseRecord, Header
from fairlap.results.sameness import differences
from fairlap.run.request import RunRequest

# After this many in a row, an implementation's other cases in the experiment are not waited for.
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
            impl: f"not tried, after it hung in {MOST_HANGS} cases in a row"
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
                lost[loss.culprit] = loss.reason
                self._hangs[experiment, loss.culprit] += loss.hung
                self._restart()
            else:
                for one in record.measurements:
                    if one.impl not in lost:
                        del self._hangs[experiment, one.impl]
                return record

    def peak_host_bytes(self) -> int:
        return int(self._call("peak_host_bytes"))

    def close(self) -> None:
        self._child.close()

    def _restart(self) -> None:
        self._child.close()
        self._child = Isolated(_make_bench, self._request)
        self.header()
        self.set_up()

    def _call(self, method: str, limit_s: float | None = None) -> Any:
        try:
            return self._child.call(method, limit_s=limit_s)
        except Lost as loss:
            plugins = (
                "Look at what the plug-ins do on import, or try" if self._request.plugins else "Try"
            )
            raise FairlapError(
                f"cannot set up: {loss.reason}. {plugins} `fairlap doctor`."
            ) from None


def _make_bench(request: RunRequest, guard: Guard) -> object:
    request.enter()
    # Only the child imports torch. A CUDA context in the parent would be a second user of the GPU.
    from fairlap.run.plan import plan_for
    from fairlap.run.runner import Bench

    return Bench(plan_for(request), guard)
