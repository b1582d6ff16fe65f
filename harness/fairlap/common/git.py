"""Asks git which commit a folder or a file belongs to."""

import shutil
import subprocess
from pathlib import Path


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
    command = ["git", "--literal-pathspecs", *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return None if result.returncode else result.stdout.strip()


def _describe(folder: Path) -> str | None:
    return ask_git(folder, "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*")
