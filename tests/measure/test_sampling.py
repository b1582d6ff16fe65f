import itertools

import msgspec
import pytest

from fairlap.measure.timing.sampling import FULL, Sample, Series, sample_in_rounds

PATIENT = msgspec.structs.replace(FULL, budget_s=1e9)


def series_of(times):
    return Series(lambda: Sample(next(times)), resolution_us=0.01)


def order_of_rounds(seed):
    calls = []
    series = [Series(lambda name=name: calls.append(name) or Sample(1), 0.01) for name in "abc"]
    sample_in_rounds(series, FULL, seed, lambda: calls.append(" "))
    return ["".join(dict.fromkeys(one)) for one in "".join(calls).split()]


def test_every_round_takes_every_series_in_a_seeded_order():
    rounds = order_of_rounds(seed=0)
    assert [sorted(one) for one in rounds] == [list("abc")] * FULL.min_rounds
    assert len(set(rounds)) > 1
    assert rounds == order_of_rounds(seed=0) != order_of_rounds(seed=1)


@pytest.mark.parametrize(
    ("times", "sampling", "reason", "rounds"),
    [
        (itertools.repeat(5), PATIENT, "interval width", FULL.min_rounds),
        (itertools.count(5), PATIENT, "round limit", FULL.max_rounds),
        (itertools.count(5), msgspec.structs.replace(FULL, budget_s=0), "time budget", 7),
    ],
)
def test_why_sampling_stops(times, sampling, reason, rounds):
    series = [series_of(times), series_of(itertools.repeat(1))]
    assert sample_in_rounds(series, sampling, 0, lambda: None) == reason
    assert [len(one.rounds) for one in series] == [rounds, rounds]


@pytest.mark.parametrize(
    ("times", "kept"),
    [
        pytest.param([9, 1, 2, 3], [[1, 2, 3]], id="a fast call drops its lead-in"),
        pytest.param([5000, 4000], [[4000]], id="a long call is sampled once"),
        pytest.param([30_000, 31_000], [[30_000], [31_000]], id="a very long call has no lead-in"),
        pytest.param([9, 1, 1, 1, 99_000, 2], [[1, 1, 1], [2]], id="a stalled lead-in is dropped"),
    ],
)
def test_a_round_fits_the_cost_of_the_call(times, kept):
    series = series_of(iter(times))
    for _ in kept:
        series.take_round(burst=3)
    assert [[sample.us for sample in burst] for burst in series.rounds] == kept
