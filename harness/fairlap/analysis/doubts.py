"""When the circumstances of two measurements leave no verdict on the code."""

from fairlap.analysis.caveats import is_disturbed
from fairlap.analysis.change import Change
from fairlap.results.records import CaseRecord

OTHER_INPUTS = "the inputs differ, as they do with another --seed, data file or axis value"
NEW_DISTURBED = "the new run is slower only where its GPU was throttled or shared, so measure again"
BASE_DISTURBED = (
    "the base run's GPU was throttled or shared, which can hide a slowdown, so measure the base "
    "again"
)
INCONCLUSIVE = (
    "inconclusive: a time looks far slower, but is too noisy to be sure, so measure again on a "
    "quiet machine"
)
_FAR_PAST_THE_MARGIN = 1.2
_SAME_CLOCK = 1.01  # an H100's clock moves in steps of 15 MHz, which is just under 1%


def doubt_about(change: Change, base: CaseRecord, new: CaseRecord) -> str:
    """Why the change can neither fail the gate nor pass it, or "" if it can."""
    if base.input_sha256 != new.input_sha256:
        return OTHER_INPUTS
    before, after = clock_mhz(base), clock_mhz(new)
    # A time grows at most as the clock falls.
    stretch = before / after if before and after and not is_same_clock(before, after) else 1
    other_clock = (
        f"the SM clock was {before:,} MHz in the base run and {after:,} MHz in the new one, so "
        "measure both at one clock"
    )
    if change.direction > 0:
        if is_disturbed(new):
            return NEW_DISTURBED
        return "" if change.low > change.margin * stretch else other_clock
    if is_disturbed(base):
        return BASE_DISTURBED
    if stretch < 1:
        return other_clock
    return INCONCLUSIVE if change.ratio > change.margin * _FAR_PAST_THE_MARGIN else ""


def clock_mhz(case: CaseRecord) -> int:
    """The highest seen, because a GPU slows down while host code is timed. 0 if it is unknown."""
    return max(case.telemetry.sm_clocks_mhz, default=0) if case.telemetry else 0


def is_same_clock(first_mhz: int, second_mhz: int) -> bool:
    low, high = sorted((first_mhz, second_mhz))
    return not low or high <= low * _SAME_CLOCK
