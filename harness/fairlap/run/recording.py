"""Has a Bench measure each case, and stores the case as it ends. It needs no torch."""

import shlex
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Protocol

from fairlap.errors import FairlapError
from fairlap.measure.gpu_lock import gpu_lock
from fairlap.results.command import run_command
from fairlap.results.folder import HEADER, RunWriter, claim_default_folder, read_run, refuse_used
from fairlap.results.records import CaseRecord, Header, Run
from fairlap.results.sameness import differences

# Called with what is about to start, the number of cases done, and the number in all.
Progress = Callable[[str, int, int], None]


class Measurer(Protocol):
    def header(self) -> Header: ...
    def set_up(self) -> None: ...
    def measure(self, experiment: str, case: str) -> CaseRecord: ...
    def peak_host_bytes(self) -> int: ...


def record_run(
    bench: Measurer, folder: Path | None, progress: Progress, *, resume: bool = False
) -> tuple[Run, Path]:
    with ExitStack() as held:
        header, run, writer = bench.header(), None, None
        if resume and folder and (folder / HEADER).is_file():
            writer = held.enter_context(closing(RunWriter(folder)))
            run = read_run(folder)
            _refuse_changed(run.header, header, folder)
            if len(run.cases) == len(header.planned):
                return run, folder
        elif folder:
            refuse_used(folder)

        # Build under the lock too: compilers would take cores from another run's CPU baselines.
        held.enter_context(gpu_lock(header.provenance.gpu.card if header.provenance.gpu else None))
        started = time.monotonic()
        progress("building kernels", len(run.cases) if run else 0, len(header.planned))
        bench.set_up()
        if run and writer and folder:
            run.header.resumed.append(header.provenance.started)
            writer.write_header(run.header)
        else:
            run = Run(bench.header(), [])  # ask again, to record the clocks of an active GPU
            folder = folder or claim_default_folder()
            writer = held.enter_context(closing(RunWriter(folder, run.header)))

        _measure_the_rest(bench, run, writer, folder, progress)
        if not run.header.resumed:
            run.header.elapsed_s = round(time.monotonic() - started, 1)
            run.header.peak_host_bytes = bench.peak_host_bytes()
            writer.write_header(run.header)
        return run, folder


def _measure_the_rest(
    bench: Measurer, run: Run, writer: RunWriter, folder: Path, progress: Progress
) -> None:
    planned, done = run.header.planned, {case.place for case in run.cases}
    try:
        for experiment, case in planned:
            if (experiment, case) not in done:
                progress(f"{experiment} {case}", len(run.cases), len(planned))
                record = bench.measure(experiment, case)
                writer.append(record)
                run.cases.append(record)
    except (KeyboardInterrupt, OSError, FairlapError) as error:
        error.add_note(
            f"{folder} holds {len(run.cases)} of {len(planned)} cases. To finish it, repeat the "
            f"command with --resume --out {shlex.quote(str(folder))}"
        )
        raise


def _refuse_changed(stored: Header, now: Header, folder: Path) -> None:
    if changed := differences(stored, now):
        raise FairlapError(
            f"cannot resume {folder}: this run differs from it in {', '.join(changed)}. Undo that, "
            f"or give a new --out. It began as: {run_command(stored)}"
        )
