"""A closed pipe changes no verdict and loses no file, and a full disk damages nothing."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fairlap.results.folder import read_run, reopen_cases
from processes import PLUGINS
from stored import make_run, save


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(make_run(), Path("runs/a"))
    save(make_run({"fast": 2}), Path("slower"))
    Path("trace.jsonl").write_text('{"prompt_ids": [1, 2, 3, 1], "completion_ids": [2, 3, 4]}\n')
    noisy = "print('noise' * 9999, flush=True)\n" + (PLUGINS / "accidents.py").read_text()
    Path("noisy.py").write_text(noisy)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "code", "written"),
    [
        ("compare runs/a runs/a", 0, None),
        ("compare runs/a slower", 1, None),
        ("compare runs/a absent", 2, None),
        ("export runs/a", 0, None),
        ("history runs", 0, "reports/history/index.html"),
        ("replay trace.jsonl --n 2 --k 2", 0, "reports/replay/index.html"),
        ("run sizes --plugin noisy.py --quick --out b --report", 0, "reports/b/index.html"),
    ],
)
def test_a_closed_pipe(command, code, written):
    reader, writer = os.pipe()
    os.close(reader)
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    words = [sys.executable, "-m", "fairlap", *command.split()]
    assert subprocess.call(words, env=env, stdout=writer, stderr=writer) == code
    os.close(writer)
    assert not written or Path(written).stat().st_size


def test_a_crash_is_no_finding(cli, monkeypatch):
    monkeypatch.setattr("fairlap.analysis.compare.judge", lambda *_, **__: 1 / 0)
    code, _, err = cli("compare", "runs/a", "runs/a")
    assert code == 2 and "ZeroDivisionError" in err


def fill_the_disk(patch, after):
    """After that many files, a write leaves an empty one and fails."""
    write_bytes, written = Path.write_bytes, []

    def write(path, data):
        written.append(path)
        if len(written) > after:
            write_bytes(path, b"")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write_bytes(path, data)

    patch.setattr(Path, "write_bytes", write)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "after"),
    [
        *(("history runs", after) for after in range(3)),
        ("export runs/a --out times.csv", 0),
        ("compare runs/a runs/a --out comment.md", 0),
        pytest.param("report runs/a", 1, marks=pytest.mark.slow),
    ],
)
def test_a_full_disk_changes_nothing_and_a_second_try_works(cli, monkeypatch, command, after):
    save(make_run(), Path("runs/b"))
    for _ in ("with nothing to replace", "over the last output"):
        before = files()
        with monkeypatch.context() as patch:
            fill_the_disk(patch, after)
            code, _, err = cli(*command.split())
        assert code == 2 and "Make room" in err and files() == before
        assert cli(*command.split())[0] == 0


def test_a_full_disk_loses_no_measurement(monkeypatch):
    before = files()
    fill_the_disk(monkeypatch, after=1)
    with pytest.raises(OSError, match="No space"):
        reopen_cases(Path("runs/a"), [read_run(Path("runs/a")).cases[0].place])
    assert files() == before


def test_an_output_keeps_its_link_and_its_mode(cli):
    Path("private.csv").touch(0o600)
    Path("link.csv").symlink_to("private.csv")
    for name in ("link.csv", "private.csv"):
        Path("private.csv").write_text("")
        assert cli("export", "runs/a", "--out", name)[0] == 0
        assert Path("link.csv").is_symlink() and Path("private.csv").read_text()
        assert Path("private.csv").stat().st_mode & 0o777 == 0o600
