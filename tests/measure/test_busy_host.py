"""A busy host must not make a CPU baseline look slow, nor pass unnoticed."""

from types import SimpleNamespace

import pytest
import torch

from fairlap.measure.timing import host_load, timers
from fairlap.measure.timing.host import one_thread
from fairlap.measure.verify import Originals, Subject
from fakes import Size, doubler, doubling_workload


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("threaded_us", "recorded"), [(15_745, (12.9, True)), (7, (7, False)), (14, (14, False))]
)
def test_a_sample_is_never_much_slower_than_on_one_thread(monkeypatch, threaded_us, recorded):
    def scripted(watch):
        watch._launch()
        return 12.9 if torch.get_num_threads() == 1 else threaded_us

    monkeypatch.setattr(timers.Stopwatch, "time_us", scripted)
    subject = Subject(doubler("cpu"), Originals(doubling_workload(Size(4), 0, {})))
    sample = timers.WallTimer(None).bind(subject)()
    assert (sample.us, sample.serial) == recorded and sample.with_python


def test_the_threads_come_back():
    with pytest.raises(KeyError), one_thread():
        raise KeyError
    assert torch.get_num_threads() == 2


@pytest.mark.parametrize(("busy_s", "own_s", "share"), [(2, 1, 0.49), (2, 2, 0), (0, 1, 0)])
def test_the_load_is_that_of_other_processes_on_our_cores(monkeypatch, busy_s, own_s, share):
    clock = SimpleNamespace(now=0, sleep=lambda seconds: None, monotonic=lambda: clock.now)

    def cores(percpu):
        shares = busy_s / 2, busy_s / 2, 1  # the third is not ours
        return [SimpleNamespace(user=s * clock.now, nice=0, system=0, steal=0) for s in shares]

    monkeypatch.setattr(host_load, "time", clock)
    monkeypatch.setattr(host_load.psutil, "cpu_times", cores)
    own = SimpleNamespace(
        sched_getaffinity=lambda pid: {0, 1}, times=lambda: (own_s * clock.now, 0, 0, 0)
    )
    monkeypatch.setattr(host_load, "os", own)
    load = host_load.HostLoad()
    clock.now = 1
    assert load.share() == share
