"""Runs pip with the user's own settings, such as a mirror, to fill a folder of the cache."""

import sys
from pathlib import Path

from fairlap.common.watchdog import Watchdog
from fairlap.errors import FairlapError

_FLAGS = "--quiet", "--only-binary=:all:", "--retries=1", "--disable-pip-version-check"


def run_pip(watchdog: Watchdog, command: str, *arguments: str | Path) -> None:
    result = watchdog.run_quietly([sys.executable, "-m", "pip", command, *_FLAGS, *arguments])
    if result.returncode:
        raise FairlapError("pip says: " + result.stdout.strip().rpartition("\n")[2])
