"""Every candidate that a search has tried. `--resume` goes on from it."""

import statistics
from pathlib import Path

import msgspec

from fairlap.benchmarks.topk.policy import Bucket, SubPolicy
from fairlap.common.output import write_whole
from fairlap.errors import FairlapError
from fairlap.results.records import Header
from fairlap.results.sameness import differences

HEADER, CANDIDATES = "search.json", "candidates.jsonl"
# A winner must gain more than the noise of a short measurement, and lose no more than that.
MIN_MEAN_SPEEDUP, MIN_CASE_SPEEDUP = 1.02, 0.97
_PENALTY = 3  # a case that is 1% too slow costs as much as 3% of the mean


class Candidate(msgspec.Struct, omit_defaults=True):
    bucket: Bucket
    policy: SubPolicy
    speedups: list[float] = []  # over the default, in each case of its group
    dropped: str = ""  # in their place, such as "did not build", "wrong" or "hung"
    reason: str = ""
    is_confirmed: bool = False  # it has won, and held up when it was measured again

    @property
    def place(self) -> tuple[Bucket, str]:
        return self.bucket, self.policy.backend

    @property
    def merit(self) -> float:
        """What the search maximizes. The default has 1."""
        if not self.speedups:
            return 0.0
        shortfall = min(min(self.speedups) / MIN_CASE_SPEEDUP, 1)
        return statistics.geometric_mean(self.speedups) * shortfall**_PENALTY


class Journal:
    def __init__(self, folder: Path, header: Header) -> None:
        """It continues the one in `folder`, if there is one."""
        self._file = folder / CANDIDATES
        self.candidates: list[Candidate] = []
        if not (folder / HEADER).is_file():
            write_whole({self._file: b"", folder / HEADER: msgspec.json.encode(header)})
            return
        try:
            stored = msgspec.json.decode((folder / HEADER).read_bytes(), type=Header)
            self.candidates = msgspec.json.Decoder(Candidate).decode_lines(self._file.read_bytes())
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise FairlapError(f"{folder} is damaged ({error}). Give a new --out.") from None
        # Another card of the same model will do, since each speedup is of two times on one card.
        if changed := differences(stored, header, as_shards=True):
            raise FairlapError(
                f"cannot resume {folder}: this search differs from it in {', '.join(changed)}. "
                "Undo that, or give a new --out."
            )

    def add(self, candidate: Candidate) -> None:
        self.candidates.append(candidate)
        self.save()

    def save(self) -> None:
        write_whole({self._file: msgspec.json.Encoder().encode_lines(self.candidates)})

    @property
    def has_untried_winners(self) -> bool:
        return not all(one.is_confirmed for one in self.winners())

    def winners(self, *, only_confirmed: bool = False) -> list[Candidate]:
        return _winners([one for one in self.candidates if one.is_confirmed or not only_confirmed])

    def is_best(self, candidate: Candidate) -> bool:
        """Whether it would win its group, or has the most merit there."""
        rivals = [one for one in self.candidates if one.place == candidate.place]
        most = max([1, *(one.merit for one in rivals)])
        return candidate.merit > most or candidate in _winners([*rivals, candidate])


def _winners(candidates: list[Candidate]) -> list[Candidate]:
    """The best of each group, where that beats the default."""
    eligible = [
        one
        for one in candidates
        if min(one.speedups, default=0) >= MIN_CASE_SPEEDUP
        and statistics.geometric_mean(one.speedups) >= MIN_MEAN_SPEEDUP
    ]
    eligible.sort(key=lambda one: statistics.geometric_mean(one.speedups))
    best = {one.place: one for one in eligible}.values()
    return sorted(best, key=lambda one: one.bucket.max_segment_size)
