"""The base of `regress` and `sass` runs its own code, and the user's repository is left alone."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from fairlap.common.git import commit_of, commit_of_file
from fairlap.errors import FairlapError
from fairlap.results.folder import read_run
from fairlap.run.sides import Side, at_revision
from processes import PLUGINS, fairlap, finish, start, wait_until
from repositories import commit, git, write

REPORT = "\nimport sys; open(sys.argv[1], 'w').write(str(VERSION))"
# As setuptools installs a flat layout with `pip install -e`.
EDITABLE = """
import importlib.machinery, sys
class Editable:
    def find_spec(name, path, target=None):
        if name.partition(".")[0] == "kernels_of_mine":
            folder = {folder!r} + "/kernels_of_mine" * bool(path)
            return importlib.machinery.PathFinder.find_spec(name, [folder])
sys.meta_path.append(Editable)
"""
IMPORT = "\nfrom kernels_of_mine import VERSION"
PACKAGE = "python/kernels_of_mine/__init__.py"


@pytest.fixture
def repository(tmp_path, monkeypatch):
    (tmp_path / "repository").mkdir()
    monkeypatch.chdir(tmp_path / "repository")
    return tmp_path / "repository"


def version_at_base(revision="HEAD", data=()):
    """Runs the base's mine.py as a script, and returns the VERSION that it found."""
    with at_revision(Side("new", [], [Path("mine.py")], None, data=data), revision) as old:
        assert old.run_python(str(old.plugins[0]), "../version") == 0
    return Path("../version").read_text()


def snapshot(folder):
    return {one: one.read_bytes() for one in folder.rglob("*") if one.is_file()}


@pytest.mark.parametrize("linked", [False, True])
def test_gits_variables_do_not_point_us_at_the_users_repository(repository, monkeypatch, linked):
    head = git(commit(repository, {"mine.py": "VERSION = 1" + REPORT}), "rev-parse HEAD")
    other = commit(repository.parent / "other", {"file": ""})
    others_head = git(other, "rev-parse HEAD")
    if linked:
        git(repository, "worktree add ../linked")
        monkeypatch.chdir("../linked")
    Path("mine.py").write_text("edited")
    folder = git(Path(), "rev-parse --absolute-git-dir")
    variables = {"DIR": folder, "WORK_TREE": Path.cwd(), "INDEX_FILE": f"{folder}/index"}
    for name, value in variables.items():
        monkeypatch.setenv(f"GIT_{name}", str(value))
    before = snapshot(repository)
    assert version_at_base() == "1"
    assert commit_of(other) == commit_of_file(other / "file") == others_head
    assert commit_of(Path()) == f"{head}-dirty"
    assert snapshot(repository) == before


def test_the_users_hooks_do_not_run_in_our_checkout(repository, monkeypatch):
    commit(repository, {"mine.py": "VERSION = 1" + REPORT})
    write(repository.parent, {"hooks/post-checkout": "#!/bin/sh\nexit 1"})
    (repository.parent / "hooks/post-checkout").chmod(0o755)
    write(repository.parent, {"config": f"[core]\nhooksPath = {repository.parent}/hooks"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(repository.parent / "config"))
    assert version_at_base() == "1"


def test_what_git_does_not_track_stays_as_it_is(repository):
    commit(repository, {"mine.py": "old"})
    write(repository, {"mine.py": "edited", "untracked.py": ""})
    with at_revision(Side("new", [], [Path("mine.py"), Path("untracked.py")], None), "HEAD") as old:
        assert old.plugins[0].read_text() == "old" and old.plugins[1] == Path("untracked.py")
        assert not old.checkout
    assert not old.plugins[0].exists()


@pytest.mark.parametrize("layout", ["editable", "absolute", "relative", "link", "PYTHONPATH"])
@pytest.mark.parametrize("in_a_submodule", [False, True])
def test_the_base_imports_its_own_package(repository, monkeypatch, layout, in_a_submodule):
    folder = repository / "python"
    (repository.parent / "link").symlink_to(folder)
    finding = {
        "editable": EDITABLE.format(folder=str(folder)),
        "absolute": f"import sys; sys.path.insert(0, {str(folder)!r})",
        "relative": "import sys; sys.path.insert(0, 'python')",
        "link": "import sys; sys.path.insert(0, '../link')",
    }.get(layout, "")
    if layout == "PYTHONPATH":
        monkeypatch.setenv("PYTHONPATH", str(folder))
    keep = commit if in_a_submodule else write
    keep(folder, {"kernels_of_mine/__init__.py": "VERSION = 1"})
    if in_a_submodule:
        git(repository, "init --quiet")
        git(repository, "submodule add ./python python")
    commit(repository, {"mine.py": finding + IMPORT + REPORT})
    keep(folder, {"kernels_of_mine/__init__.py": "VERSION = 22"})
    commit(repository, {})
    assert version_at_base("HEAD^") == "1"


def test_a_submodule_that_lacks_the_bases_commit_is_named(repository):
    commit(repository / "python", {"kernels_of_mine/__init__.py": "VERSION = 1"})
    git(repository, "init --quiet")
    git(repository, "submodule add ./python python")
    commit(repository, {"mine.py": "import sys; sys.path.insert(0, 'python')" + IMPORT + REPORT})
    shutil.rmtree("python")
    commit(repository / "python", {"kernels_of_mine/__init__.py": "VERSION = 22"})
    with pytest.raises(FairlapError, match=rf"loaded \S+{PACKAGE}, from the working tree"):
        version_at_base()


@pytest.mark.parametrize(
    "loading",
    [
        f"exec(open({PACKAGE!r}).read())",
        f"import runpy; VERSION = runpy.run_path({PACKAGE!r})['VERSION']",
        f"import subprocess; VERSION = subprocess.call(['true', {PACKAGE!r}])",
    ],
)
def test_a_changed_file_that_is_loaded_by_its_path_is_named(repository, loading):
    commit(repository, {"mine.py": loading + REPORT, PACKAGE: "VERSION = 1"})
    assert version_at_base() in "01"
    write(repository, {PACKAGE: "VERSION = 22"})
    with pytest.raises(FairlapError, match=rf"loaded \S+{PACKAGE}, from the working tree"):
        version_at_base()
    assert version_at_base(data=[Path(PACKAGE)]) in ("0", "22")


@pytest.mark.parametrize("installed", ["VERSION = 1", "VERSION = 22"])
def test_an_installed_copy_of_a_changed_package_is_named(repository, monkeypatch, installed):
    commit(repository, {"mine.py": IMPORT + REPORT, PACKAGE: "VERSION = 1"})
    write(repository.parent, {"site/kernels_of_mine/__init__.py": installed})
    monkeypatch.setenv("PYTHONPATH", str(repository.parent / "site"))
    assert version_at_base() == installed.split()[-1]
    write(repository, {PACKAGE: "VERSION = 22"})
    with pytest.raises(FairlapError, match="which is a copy of python/kernels_of_mine"):
        version_at_base()


def test_another_package_of_the_same_name_is_no_copy(repository):
    commit(repository, {"mine.py": "import json; VERSION = 1" + REPORT, "json/__init__.py": "a"})
    write(repository, {"json/__init__.py": "edited"})
    assert version_at_base() == "1"


@pytest.mark.parametrize("library", ["build/kernel.so", "../kernel.so"])
def test_a_library_that_was_built_from_changed_sources_is_named(repository, library):
    loading = f"import ctypes, numpy; VERSION = ctypes.CDLL({library!r}).version()"
    commit(repository, {"mine.py": loading + REPORT, "kernel.c": "int version() { return 1; }"})
    Path("build").mkdir()
    subprocess.run(["g++", "-xc", "-shared", "kernel.c", "-o", library], check=True)
    os.utime(library, (0, time.time() - 60))
    write(repository, {"mine.py": "edited"})
    assert version_at_base() == "1"
    write(repository, {"kernel.c": "int version() { return 22; }"})
    with pytest.raises(
        FairlapError, match=r"kernel\.so, which was built beforehand, and kernel\.c"
    ):
        version_at_base()


TIMED = """
from fakes import doubler, doubling_experiment
from dataclasses import replace
from kernels_of_mine import work
both = doubler("mine", then=work), doubler("other")
family = doubling_experiment(*both, baselines=("other",)).family
FAMILIES = [replace(family, experiments={"one": {"axes": {"size": [4]}}})]
"""
REGRESS = "regress", "--base", "HEAD", "--plugin", "mine.py", "--quick", "--out", "../runs"


@pytest.mark.slow
def test_a_wrong_base_in_the_measuring_child_gets_no_verdict(repository):
    plugin = TIMED.replace("from kernels_of_mine import work", f"exec(open({PACKAGE!r}).read())")
    commit(repository, {"mine.py": plugin, PACKAGE: "work = len"})
    write(repository, {PACKAGE: "work = repr"})
    code, out, err = fairlap(*REGRESS, "one", "--force")
    assert code == 2 and not out and PACKAGE in err


@pytest.mark.slow
def test_a_pre_commit_hook_sees_a_change_in_an_editable_package(repository):
    plugin = EDITABLE.format(folder=str(repository / "python")) + TIMED
    commit(repository, {"mine.py": plugin, PACKAGE: "work = len"})
    command = shlex.join([sys.executable, "-m", "fairlap", *REGRESS, "one"])
    hook = f"#!/bin/sh\nPYTHONPATH={shlex.quote(os.pathsep.join(sys.path))} {command}"
    write(repository, {".git/hooks/pre-commit": hook})
    Path(".git/hooks/pre-commit").chmod(0o755)
    write(repository, {PACKAGE: "def work(inputs): inputs['y'].zero_()"})
    with pytest.raises(subprocess.CalledProcessError):
        git(repository, "commit -am wrong")
    statuses = {
        side: {one.status for one in read_run(Path("../runs", side)).cases[0].measurements}
        for side in ("base", "new")
    }
    assert statuses == {"base": {"ok"}, "new": {"ok", "wrong"}}


@pytest.mark.slow
def test_the_base_stops_and_its_checkout_goes_when_regress_is_killed(repository, tmp_path):
    commit(repository, {"mine.py": (PLUGINS / "accidents.py").read_text()})
    (tmp_path / "tmp").mkdir()
    regress = start(*REGRESS, "sizes", "--only", "good,wait", env={"TMPDIR": tmp_path / "tmp"})
    wait_until(Path("waiting").exists)
    family = psutil.Process(regress.pid).children(recursive=True)
    assert any(tmp_path.glob("tmp/*/mine.py"))
    regress.kill()
    assert finish(regress)[0] == -signal.SIGKILL  # which waits for all that hold its pipes
    wait_until(lambda: not [one for one in family if _is_alive(one)])
    assert not any(tmp_path.glob("tmp/*fairlap*"))


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
