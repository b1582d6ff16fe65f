"""A git revision checked out beside the working tree, and the proof that a process ran its code."""

import filecmp
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fairlap.common.git import ask_git, check_out, tracked_files
from fairlap.common.paths import cache_folder
from fairlap.common.watchdog import watched
from fairlap.errors import FairlapError

_COMPILED = {".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".inl", ".pyx", ".rs"}


@dataclass(frozen=True)
class Revision:
    name: str
    working_tree: Path
    checkout: Path

    def as_it_was(self, path: Path) -> Path:
        """What git does not track, such as a tree that was downloaded, stays as it is."""
        whole = path.resolve()
        if whole.is_relative_to(self.working_tree):
            inner = whole.relative_to(self.working_tree)
            if any(name.is_relative_to(inner) for name in self._tracked):
                return self.checkout / inner
        return path

    def refuse_new_code(self, loaded: Collection[Path]) -> None:
        """Raises if a process that loaded these files may have run code from after the revision."""
        changed = {name for name in self._tracked if not self._is_unchanged(name)}
        own = {path for path in loaded if path.is_relative_to(self.checkout)}
        others = sorted(set(loaded) - own - {self.working_tree / name for name in self._tracked})

        if new := sorted(set(loaded) & {self.working_tree / name for name in changed}):
            raise self._refusal(
                new[0],
                "from the working tree, where it has changed. Have the plug-in find it from "
                "`__file__`. If it is in a submodule, fetch the base's commit there",
            )
        copies = {_package_of(path): source for path in others if (source := self._source_of(path))}
        for package, source in copies.items():
            if any(name.is_relative_to(source) for name in changed):
                raise self._refusal(
                    package,
                    f"which is a copy of {source}, and that has changed. Install it with "
                    "`pip install -e`, so that each side can import its own",
                )
        unread = changed - {path.relative_to(self.checkout) for path in own}
        if sources := sorted(name for name in unread if name.suffix in _COMPILED):
            for library in (path for path in others if ".so" in path.suffixes):
                if _package_of(library) in copies or self._is_users_build(library):
                    raise self._refusal(
                        library,
                        f"which was built beforehand, and {sources[0]} has changed. Have the "
                        "plug-in build it, as `Library` does, or `run` each build and `compare`",
                    )

    @cached_property
    def _tracked(self) -> set[Path]:
        return tracked_files(self.working_tree) | tracked_files(self.checkout)

    def _is_unchanged(self, name: Path) -> bool:
        return _same(self.working_tree / name, self.checkout / name)

    def _source_of(self, path: Path) -> Path | None:
        """The tracked package that this module's package was copied from, as pip copies one."""
        if path.suffix != ".py" or not path.stat().st_size:
            return None
        inner = path.relative_to(_package_of(path).parent).parts
        for name in self._tracked_by_name.get(path.name, ()):
            versions = self.working_tree / name, self.checkout / name
            if name.parts[-len(inner) :] == inner and any(_same(path, one) for one in versions):
                return Path(*name.parts[: len(name.parts) - len(inner) + 1])
        return None

    @cached_property
    def _tracked_by_name(self) -> dict[str, list[Path]]:
        by_name: dict[str, list[Path]] = {}
        for name in self._tracked:
            by_name.setdefault(name.name, []).append(name)
        return by_name

    def _is_users_build(self, library: Path) -> bool:
        """Whether no package manager installed it, and the base did not compile it on demand."""
        prefixes = "/", "/usr", sys.prefix, sys.base_prefix
        homes = [Path(prefix, lib) for prefix in prefixes for lib in ("lib", "lib64")]
        triton = Path(os.environ.get("TRITON_HOME") or Path.home(), ".triton")
        homes += cache_folder(), Path(os.environ.get("TRITON_CACHE_DIR") or triton)
        is_installed = (
            any(library.is_relative_to(home.resolve()) for home in homes)
            or any(any(folder.glob("*.dist-info")) for folder in library.parents)
            or library.name.startswith(("libcuda", "libnv"))
        )
        is_fresh = library.stat().st_mtime > (self.checkout / ".git/HEAD").stat().st_mtime
        return not is_installed and (library.is_relative_to(self.working_tree) or not is_fresh)

    def _refusal(self, path: Path, reason: str) -> FairlapError:
        return FairlapError(
            f"--base {self.name} did not run its own code. It loaded {path}, {reason}."
        )


def _package_of(path: Path) -> Path:
    """The folder of the outermost package that holds the file, or else the file."""
    packages = (folder for folder in reversed(path.parents) if (folder / "__init__.py").is_file())
    return next(packages, path)


def _same(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)


@contextmanager
def checked_out(name: str) -> Iterator[Revision]:
    """That revision of the repository which the current folder is in."""
    root = Path(ask_git(Path(), "rev-parse", "--show-toplevel") or "")
    if not root.is_absolute():
        raise FairlapError("--base needs git, and a repository. Run it inside your checkout.")
    commit = ask_git(root, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    if not commit:
        raise FairlapError(f"--base {name}: git has no such commit. Fetch it, or check its name.")
    with watched() as watchdog:
        if not check_out(root, commit, watchdog.folder):
            raise FairlapError(f"--base {name}: git cannot check it out into {watchdog.folder}.")
        yield Revision(name, root, watchdog.folder)
