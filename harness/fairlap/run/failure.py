"""Why an implementation has no time in a case."""

from dataclasses import dataclass
from typing import Literal

from fairlap.errors import Skipped, WrongResult, one_line, without_folders
from fairlap.results.records import Measurement, TimerName


@dataclass(frozen=True)
class Failure:
    """Holds only text: an exception's traceback would keep the case's tensors alive."""

    status: Literal["wrong", "skipped", "error"]
    reason: str
    missing: str = ""  # if skipped

    @classmethod
    def of(cls, cause: Exception | str) -> "Failure":
        match cause:
            case Skipped():
                return cls("skipped", without_folders(str(cause)), cause.missing)
            case WrongResult():
                return cls("wrong", without_folders(str(cause)))
            case Exception():
                return cls("error", one_line(cause))
            case str():
                return cls("error", without_folders(cause))

    def measurement(self, impl: str, timer: TimerName) -> Measurement:
        return Measurement(
            impl=impl, timer=timer, status=self.status, reason=self.reason, missing=self.missing
        )
