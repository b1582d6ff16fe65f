"""The two sides of `fairlap regress`. Every measurement of a side is made by a new process."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from fairlap.analysis.caveats import incompleteness
from fairlap.common.git import ask_git
from fairlap.common.paths import CHECKOUT, EXPERIMENTS, PACKAGE
from fairlap.common.spelling import find
from fairlap.errors import FairlapError
from fairlap.results.folder import HEADER, read_run
from fairlap.results.records import Run
from fairlap.run.recording import Progress, record_run
from fairlap.run.request import RunRequest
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
    flags: Sequence[str]  # the rest, which every released fairlap takes
    checkout: Path | None = None  # of another fairlap than this one
    import_paths: Sequence[Path] = ()  # searched before those of this process

    def measure(self, folder: Path) -> Run:
        """Measures the cases that the run in `folder` lacks, which at first is all of them."""
        print(f"fairlap: measuring {self.name}", file=sys.stderr, flush=True)
        command = [sys.executable, "-P", "-m", "fairlap", "run", "--resume", f"--out={folder}"]
        command += [f"--plugin={path}" for path in self.plugins]
        command += [f"--cccl={self.cccl}"] * bool(self.cccl)
        command += [*self.flags, "--", *self.experiments]
        ended = subprocess.run(command, env=self.environment(), stdout=subprocess.DEVNULL)
        has_run = ended.returncode in _MEASURED and (folder / HEADER).is_file()
        if not has_run or incompleteness(run := read_run(folder)):
            raise FairlapError(f"{self.name} could not be measured. Its message is above.")
        return run

    def environment(self) -> dict[str, str]:
        environment = dict(os.environ)
        if self.checkout:
            environment.pop("FAIRLAP_COMMIT", None)
        paths = *map(str, self.import_paths), environment.get("PYTHONPATH")
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        return environment


@contextmanager
def at_revision(side: Side, revision: str) -> Iterator[Side]:
    """`side`, with all of its code that is in the current git repository taken from `revision`."""
    root = Path(ask_git(Path(), "rev-parse", "--show-toplevel") or "")
    if not root.is_absolute():
        raise FairlapError("--base needs git, and a repository. Run it inside your checkout.")
    commit = ask_git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    if not commit:
        raise FairlapError(
            f"--base {revision}: git has no such commit. Fetch it, or check its name."
        )

    with TemporaryDirectory(prefix="fairlap-base-") as temporary:
        copy = Path(temporary)
        # A repository of its own, because `git worktree` would write to the user's.
        steps = [["init"], ["fetch", "--depth=1", str(root), commit], ["checkout", commit]]
        if any(ask_git(copy, *step) is None for step in steps):
            raise FairlapError(f"--base {revision}: git cannot check it out into {copy}.")

        def as_it_was(path: Path) -> Path:
            """What git does not track, such as a tree that was downloaded, stays as it is."""
            whole = path.resolve()
            is_tracked = whole.is_relative_to(root) and ask_git(root, "ls-files", "--", str(whole))
            return copy / whole.relative_to(root) if is_tracked else path

        checkout = CHECKOUT and as_it_was(CHECKOUT)
        old = replace(
            side,
            plugins=list(map(as_it_was, side.plugins)),
            cccl=side.cccl and as_it_was(side.cccl),
            checkout=None if checkout == CHECKOUT else checkout,
        )
        if old == side:
            raise FairlapError(
                f"--base {revision} would change nothing: {root} tracks neither this fairlap, nor "
                "a --plugin, nor --cccl. Run it in the repository of what you changed."
            )
        for now, then in zip(side.plugins, old.plugins, strict=True):
            if now.exists() and not then.exists():
                raise FairlapError(
                    f"--base {revision} has no {now}, so there is nothing to compare."
                )
        # A plug-in may import a package of the repository, which must be the revision's too.
        searched = [PACKAGE.parent, *map(Path, sys.path), root]
        paths = [one for one in map(as_it_was, searched) if one.is_relative_to(copy)]
        experiments = _experiments_of(old, revision)
        yield replace(old, name=revision, experiments=experiments, import_paths=paths)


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
