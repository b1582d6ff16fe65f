"""What a check found."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Failure:
    case: str
    fault: str
    shown: str  # the input, with the output or a traceback
    is_wrong_answer: bool = False  # False for an exception or a crash


@dataclass
class Outcome:
    passed: int = 0
    skipped: Counter[str] = field(default_factory=Counter)  # by reason
    failure: Failure | None = None
