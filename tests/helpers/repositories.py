"""Small git repositories."""

import shlex
import subprocess

_SETTINGS = "user.name=a", "user.email=a@a.test", "protocol.file.allow=always"


def git(folder, command):
    words = ["git", *(word for one in _SETTINGS for word in ("-c", one)), *shlex.split(command)]
    return subprocess.check_output(words, cwd=folder, text=True).strip()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def commit(folder, files):
    """Starts the repository too, if there is none."""
    write(folder, files)
    for command in ("init --quiet", "add .", "commit --quiet -m files"):
        git(folder, command)
    return folder
