"""`fairlap peers`, with pip pointed at a folder of wheels that the test makes."""

import zipfile

import pytest

from fairlap.benchmarks.catalog import PEERS
from fairlap.errors import Skipped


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
    stem = f"{peer.distribution.replace('-', '_')}-{peer.release}"
    metadata = f"Metadata-Version: 2.1\nName: {peer.distribution}\nVersion: {peer.release}\n"
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
        wheel.writestr(f"{peer.package}/{peer.files.replace('*', 'x')}", "needed")
        wheel.writestr(f"{peer.package}/unneeded.so", "large")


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
