"""Asks git which commit a folder has checked out."""

import shutil
import subprocess
from pathlib import Path


def commit_of(folder: Path) -> str | None:
    """The commit's hash, with "-dirty" appended if the checkout has changes."""
    if not (folder / ".git").exists() or not shutil.which("git"):
        return None
    describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    result = subprocess.run(describe, cwd=folder, capture_output=True, text=True)
    return result.stdout.strip() or None
