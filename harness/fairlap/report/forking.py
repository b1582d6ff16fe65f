"""Makes a report's pages on several cores, since drawing takes most of its time."""

import multiprocessing
import signal
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import chain

from fairlap.common.watchdog import die_with_parent
from fairlap.report.blocks import Figure, Page, Section

Job = Callable[[], Iterable[Page]]

_jobs: Sequence[Job] = ()  # set only in a worker


def pages_from(jobs: Sequence[Job], processes: int) -> list[Page]:
    if processes == 1:
        return list(chain.from_iterable(job() for job in jobs))
    # Forked workers inherit the jobs and the run's tables, so only the pages are pickled.
    fork = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(min(processes, len(jobs)), fork, _start, (jobs,)) as pool:
        return list(chain.from_iterable(pool.map(_do, range(len(jobs)))))


def _start(jobs: Sequence[Job]) -> None:
    global _jobs
    _jobs = jobs
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports an interrupt


def _do(place: int) -> list[Page]:
    return [replace(one, sections=list(map(_without_pdfs, one.sections))) for one in _jobs[place]()]


def _without_pdfs(section: Section) -> Section:
    """A report has no use for them, and the functions that draw them cannot be pickled."""
    blocks = [replace(one, pdf=bytes) if isinstance(one, Figure) else one for one in section.blocks]
    return Section(section.title, blocks)
