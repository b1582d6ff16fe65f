import shutil
import subprocess
import sys
import zipfile

from fairlap.paths import CHECKOUT

FOLDERS = {
    "harness/fairlap": "fairlap",
    "kernels": "fairlap/kernels",
    "experiments": "fairlap/experiments",
}


def test_the_wheel_holds_every_file_and_finds_its_data(tmp_path):
    project, site = tmp_path / "project", tmp_path / "site"
    expected = set()
    for folder, packaged in FOLDERS.items():
        copy = project / folder
        shutil.copytree(CHECKOUT / folder, copy, ignore=shutil.ignore_patterns("__pycache__"))
        expected |= {f"{packaged}/{path.relative_to(copy)}" for path in copy.rglob("*.*")}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, project)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", project], check=True)

    (wheel,) = (project / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if "dist-info" not in name} == expected
        archive.extractall(site)
    where = [sys.executable, "-c", "from fairlap.paths import KERNELS; print(KERNELS)"]
    assert subprocess.check_output(where, cwd=site, text=True).strip() == str(
        site / "fairlap/kernels"
    )
