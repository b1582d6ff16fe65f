import json
from importlib.metadata import PathDistribution

import pytest

from fairlap.measure import provenance


@pytest.mark.parametrize(
    ("origin", "commit"),
    [
        ({"vcs_info": {"vcs": "git", "commit_id": "abc"}}, "abc"),
        ({"archive_info": {}}, None),
        (None, None),
    ],
)
def test_an_installed_package_has_the_commit_it_came_from(monkeypatch, tmp_path, origin, commit):
    if origin:
        (tmp_path / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.delenv("FAIRLAP_COMMIT", raising=False)
    monkeypatch.setattr(provenance, "CHECKOUT", None)
    monkeypatch.setattr(provenance, "distribution", lambda _: PathDistribution(tmp_path))
    assert provenance.collect_provenance([], gpu=False).commit == commit
