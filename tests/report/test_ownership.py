"""A report replaces only what fairlap wrote, and leaves nothing stale."""

from pathlib import Path

import pytest

from fairlap.report.blocks import Figure, Page, Section
from fairlap.report.render import write_pages
from stored import make_run, save


def figure(stem):
    return Figure(f"figures/{stem}", stem, b"svg", b"png")


def write(folder, *stems):
    return write_pages("fairlap history", [Section("A section", [*map(figure, stems)])], folder)


@pytest.mark.parametrize("page", ["index.html", "report.md"])
@pytest.mark.parametrize("command", ["report", "history", "replay"])
def test_the_users_own_page_is_not_replaced(cli, command, page):
    source = save(make_run(), Path("run"))
    Path("site").mkdir()
    Path("site", page).write_text("# fairlap on our cluster\n\n## Notes")
    code, _, err = cli(command, source, "--out", "site")
    assert code == 2 and f"site/{page} is not part of a report that fairlap wrote" in err
    assert [path.read_text()[:16] for path in Path("site").iterdir()] == ["# fairlap on our"]


def test_only_stale_figures_of_ours_are_removed(tmp_path):
    write(tmp_path, "old", "kept")
    (tmp_path / "figures/mine.png").touch()
    write(tmp_path, "kept", "new")
    left = {path.name for path in (tmp_path / "figures").iterdir()}
    assert left == {"kept.png", "kept.svg", "new.png", "new.svg", "mine.png"}
    with pytest.raises(Exception, match=r"mine\.png is not part"):
        write(tmp_path, "mine")


def test_an_empty_page_is_replaced(tmp_path):
    (tmp_path / "report.md").touch()
    assert all("Written by fairlap" in page.read_text() for page in write(tmp_path))


def test_only_stale_pages_of_ours_are_removed(tmp_path):
    def report(*names):
        pages = [Page(f"experiments/{name}", name, [Section("", [figure(name)])]) for name in names]
        write_pages("fairlap", [], tmp_path, pages)

    report("old")
    (tmp_path / "experiments/mine.md").write_text("# Notes")
    report("new")
    left = {path.name for path in tmp_path.glob("*/*")}
    assert left == {"mine.md", "new.md", "new.html", "new.svg", "new.png"}
    with pytest.raises(Exception, match=r"mine\.md is not part"):
        report("mine")
