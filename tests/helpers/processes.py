"""The real command line, or a script, in a process of its own."""

import os
import subprocess
import sys
import time
from pathlib import Path

PLUGINS = Path(__file__).parents[1] / "plugins"


def start(*arguments, env=None, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "fairlap", *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(process):
    """(exit code, stdout, stderr)"""
    streams = process.communicate(timeout=600)
    return process.returncode, *streams


def fairlap(*arguments, **options):
    return finish(start(*arguments, **options))


def run_script(script, *arguments, env=None):
    """Returns what it prints, and raises if it fails. It imports from where the tests do."""
    prelude = f"import sys; sys.path[:] = {sys.path!r}\n"
    command = [sys.executable, "-c", prelude + script, *arguments]
    return subprocess.check_output(command, env=env, text=True)


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.02)
    raise TimeoutError(condition)
