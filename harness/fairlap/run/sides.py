"""The two sides of `fairlap regress`. Every measurement of a side is made by a new process."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from fairlap.analysis.caveats import incompleteness
from fairlap.common.git import environment_without_git
from fairlap.common.paths import CCCL_VARIABLE, CHECKOUT, EXPERIMENTS, PACKAGE, POLICY_VARIABLE
from fairlap.common.spelling import find
from fairlap.common.watchdog import watched
from fairlap.errors import FairlapError
from fairlap.results.folder import HEADER, read_run
from fairlap.results.records import Run
from fairlap.run import witness
from fairlap.run.recording import Progress, record_run
from fairlap.run.request import RunRequest
from fairlap.run.revision import Revision, checked_out
from fairlap.run.supervisor import Supervisor

_MEASURED = (0, 1)  # the exit codes of a run that ended, with or without a wrong result


class WorkingTree:
    """The side that this fairlap measures, at most twice."""

    def __init__(
        self,
        request: RunRequest,
        limit_s: float,
        show: Callable[[], AbstractContextManager[Progress]],
    ) -> None:
        self._show = show
        # Both start now, so that they import torch while the base does.
        self._benches = [Supervisor(request, limit_s) for _ in range(2)]

    def measure(self, folder: Path) -> Run:
        print("fairlap: measuring the working tree", file=sys.stderr, flush=True)
        with closing(self._benches.pop()) as bench, self._show() as progress:
            record_run(bench, folder, progress, resume=True)
        return read_run(folder)

    def close(self) -> None:
        for bench in self._benches:
            bench.close()


@dataclass(frozen=True)
class Side:
    """A side that is measured by its own `fairlap run`, which may be an older one."""

    name: str
    experiments: Sequence[str]
    plugins: Sequence[Path]
    cccl: Path | None
    flags: Sequence[str] = ()  # the rest, which the base must take too
    data: Sequence[Path] = ()  # the files that those flags name
    revision: Revision | None = None
    policy: Path | None = None

    @property
    def checkout(self) -> Path | None:
        """That of its fairlap, if it is another than this one."""
        old = self.revision.as_it_was(CHECKOUT) if CHECKOUT and self.revision else None
        return None if old == CHECKOUT else old

    def measure(self, folder: Path) -> Run:
        """Measures the cases that the run in `folder` lacks, which at first is all of them."""
        print(f"fairlap: measuring {self.name}", file=sys.stderr, flush=True)
        command = ["-m", "fairlap", "run", "--resume", f"--out={folder}"]
        command += [f"--plugin={path}" for path in self.plugins]
        command += [f"--cccl={self.cccl}"] * bool(self.cccl)
        status = self.run_python(*command, *self.flags, "--", *self.experiments)
        has_run = status in _MEASURED and (folder / HEADER).is_file()
        if not has_run or incompleteness(run := read_run(folder)):
            raise FairlapError(f"{self.name} could not be measured. Its message is above.")
        return run

    def run_python(self, *arguments: str) -> int:
        """Returns Python's exit code. It raises if a revision ran code that is not its own."""
        environment = environment_without_git()
        if self.cccl:
            environment[CCCL_VARIABLE] = str(self.cccl)
        if self.policy:  # as a flag, a base from before --policy would refuse it
            environment[POLICY_VARIABLE] = str(self.policy)
        if self.checkout:
            environment.pop("FAIRLAP_COMMIT", None)
        with watched() as watchdog:
            log = watchdog.folder / "loaded"
            log.touch()
            if revision := self.revision:
                # For a module that only the revision has, which the witness would never meet.
                searched = map(revision.as_it_was, [PACKAGE.parent, *map(Path, sys.path)])
                paths = [str(one) for one in searched if one.is_relative_to(revision.checkout)]
                paths += filter(None, [environment.get("PYTHONPATH")])
                environment["PYTHONPATH"] = os.pathsep.join(paths)
                places = revision.working_tree, revision.checkout, log
                environment[witness.VARIABLE] = json.dumps(places, default=str)
            command = [sys.executable, "-P", witness.__file__, *arguments]
            status = watchdog.run(command, environment, stdout=subprocess.DEVNULL).returncode
            loaded = _files(os.fsdecode(log.read_bytes()).split("\0"))
        if revision:
            # The scripts, the experiment files and the data are meant to be the same on both sides.
            shared = [*command, *self.experiments, *self.data, self.policy or ""]
            revision.refuse_new_code(loaded - _files(shared))
        return status


def _files(names: Iterable[str | Path]) -> set[Path]:
    return {Path(name).resolve() for name in names if os.path.isfile(name)}  # noqa: PTH113


@contextmanager
def at_revision(side: Side, name: str) -> Iterator[Side]:
    """`side`, with all of its code that is in the current git repository taken from a revision."""
    with checked_out(name) as revision:
        for path in side.plugins:
            if not path.exists():
                raise FairlapError(f"--plugin {path}: no such file. Check its folder.")
        plugins = list(map(revision.as_it_was, side.plugins))
        cccl = side.cccl and revision.as_it_was(side.cccl)
        old = replace(side, name=name, plugins=plugins, cccl=cccl, revision=revision)
        if not old.checkout and (plugins, cccl) == (list(side.plugins), side.cccl):
            raise FairlapError(
                f"--base {name} would change nothing: {revision.working_tree} tracks neither this "
                "fairlap, nor a --plugin, nor --cccl. Run it in the repository of what you changed."
            )
        for now, then in zip(side.plugins, plugins, strict=True):
            if not then.exists():
                raise FairlapError(f"--base {name} has no {now}, so there is nothing to compare.")
        yield replace(old, experiments=_experiments_of(old, name))


def _experiments_of(old: Side, revision: str) -> Sequence[str]:
    """Leaves out the shipped experiments that are newer than the revision."""
    if not old.checkout or not old.experiments:
        return old.experiments
    now, then = (
        {path.stem for path in folder.glob("*.toml")}
        for folder in (EXPERIMENTS, old.checkout / "experiments")
    )
    if kept := [name for name in old.experiments if not find(name, now - then)]:
        return kept
    raise FairlapError(f"--base {revision} has none of these experiments. Choose a later base.")
