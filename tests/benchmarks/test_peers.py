"""`fairlap peers`, with pip pointed at a folder of wheels that the test makes."""

import pytest

from fairlap.benchmarks.catalog import PEERS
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


def publish(peer, folder):
    needed = f"{peer.package}/{peer.files.replace('*', 'x')}"
    files = {needed: "needed", f"{peer.package}/unneeded.so": "large"}
    make_wheel(folder, peer.distribution, peer.release, files=files)


@pytest.mark.slow
def test_it_keeps_what_is_needed_and_says_what_is_missing(cli, index):
    first, *others = PEERS
    with pytest.raises(Skipped, match="`fairlap peers` or `make peers` downloads it"):
        first.folder()
    publish(first, index)
    code, out, err = cli("peers")
    assert code == 2 and f"missing: {others[0].distribution}" in err and "MISSING" in out
    assert first.version().startswith(first.release)

    for peer in others:
        publish(peer, index)
    code, out, _ = cli("peers")
    assert code == 0 and out.count("downloading") == len(others)
    kept = {path.suffix for path in first.fetched.parent.rglob("*") if path.is_file()}
    assert ".py" in kept and not kept & {".so", ".whl"}
