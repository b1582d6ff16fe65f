"""`fairlap peers`, with pip pointed at a folder of wheels that the test makes."""

import shutil
from os.path import normpath

import pytest

from fairlap.benchmarks.catalog import PEERS
from fairlap.benchmarks.topk.engines.gvr import GVR
from fairlap.errors import Skipped
from wheels import make_wheel


@pytest.fixture
def index(tmp_path, monkeypatch):
    (folder := tmp_path / "wheels").mkdir()
    settings = {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": folder, "FAIRLAP_CACHE": tmp_path / "cache"}
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    for peer in PEERS:
        monkeypatch.delenv(peer.variable, raising=False)
    return folder


def publish(distribution, folder):
    first, *_ = peers = [peer for peer in PEERS if peer.distribution == distribution]
    names = (normpath(f"{peer.package}/{peer.files.replace('*', 'x')}") for peer in peers)
    files = dict.fromkeys(names, "needed")
    files |= {} if first.form == "tool" else {f"{first.package}/unneeded.so": "large"}
    if first.form != "source":
        return make_wheel(folder, distribution, first.release, files=files)
    files["PKG-INFO"] = f"Metadata-Version: 2.1\nName: {distribution}\nVersion: {first.release}\n"
    files["pyproject.toml"] = '[build-system]\nrequires = ["torch<1"]\nbuild-backend = "none"'
    stem = f"{distribution}-{first.release}"
    for name, text in files.items():
        (path := folder.parent / stem / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    shutil.make_archive(folder / stem, "gztar", folder.parent, stem)


@pytest.mark.slow
def test_it_keeps_what_is_needed_and_says_what_is_missing(cli, index):
    first, *others = dict.fromkeys(peer.distribution for peer in PEERS)
    with pytest.raises(Skipped, match="`fairlap peers` or `make peers` downloads it"):
        PEERS[0].folder()
    publish(first, index)
    code, out, err = cli("peers")
    assert code == 2 and f"missing: {others[0]}" in err and "MISSING" in out

    for distribution in others:
        publish(distribution, index)
    code, out, _ = cli("peers")
    assert code == 0 and out.count("downloading") == len(others)
    assert all(peer.version().startswith(peer.release) for peer in PEERS)
    kept = {path.suffix for path in PEERS[0].fetched.parent.rglob("*") if path.is_file()}
    assert ".py" in kept and not kept & {".so", ".whl", ".gz"}

    # An earlier fairlap kept fewer of a distribution's files.
    GVR.files_in(GVR.fetched)[0].unlink()
    assert cli("peers")[1].count("downloading") == 1 and GVR.version()
