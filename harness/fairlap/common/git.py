"""Runs git on the repository of a given folder, and never on another."""

import os
import shutil
import subprocess
from pathlib import Path

# Git's variables that name no repository and no part of one.
_HARMLESS = "GIT_CONFIG_", "GIT_EXEC_PATH", "GIT_CEILING_DIRECTORIES", "GIT_DISCOVERY_"
_OPTIONS = "--literal-pathspecs", "--no-optional-locks", "-c", f"core.hooksPath={os.devnull}"


def commit_of(folder: Path) -> str | None:
    """The commit's hash, with "-dirty" appended if the checkout has changes."""
    return _describe(folder) if (folder / ".git").exists() else None


def commit_of_file(path: Path) -> str | None:
    """The same for the checkout that tracks the file."""
    return _describe(path.parent) if ask_git(path.parent, "ls-files", "--", path.name) else None


def ask_git(folder: Path, *arguments: str) -> str | None:
    """What git prints, or None where it fails or is not installed."""
    if not shutil.which("git"):
        return None
    command = ["git", *_OPTIONS, *arguments]
    result = subprocess.run(command, cwd=folder, env=environment_without_git(), capture_output=True)
    return None if result.returncode else os.fsdecode(result.stdout).removesuffix("\n")


def environment_without_git() -> dict[str, str]:
    """Git sets GIT_DIR and its kin for hooks and `rebase --exec`, and they outrank the folder."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith(_HARMLESS)
    }


def tracked_files(root: Path) -> set[Path]:
    """Relative to `root`, and with those of its submodules."""
    names = ask_git(root, "ls-files", "-z", "--recurse-submodules") or ""
    return {Path(name) for name in names.split("\0") if name}


def check_out(repository: Path, commit: str, folder: Path) -> bool:
    """Whether it worked. A submodule stays empty if the user's copy of it lacks its commit."""
    # A repository of its own, because `git worktree` would write to the user's.
    steps = [["init"], ["fetch", "--depth=1", str(repository), commit], ["checkout", commit]]
    if any(ask_git(folder, *step) is None for step in steps):
        return False
    for entry in (ask_git(folder, "ls-files", "-z", "--stage") or "").split("\0"):
        about, _, path = entry.partition("\t")
        if about.startswith("160000") and (repository / path / ".git").exists():
            check_out(repository / path, about.split()[1], folder / path)
    return True


def _describe(folder: Path) -> str | None:
    # Not `git describe --dirty`, which rewrites the index.
    commit = ask_git(folder, "rev-parse", "--verify", "HEAD")
    changes = ask_git(folder, "status", "--porcelain", "--untracked-files=no")
    return f"{commit}-dirty" if commit and changes else commit
