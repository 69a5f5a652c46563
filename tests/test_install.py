"""The package as a user installs it: from a wheel or a git URL, into a folder outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = ("freshrec", "pipeline", "producers", "consumers", "migrations")
UV = [sys.executable, "-m", "uv", "--quiet"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository with what the wheel is built from. It has no links, as a checkout on Windows may not."""
    folder = tmp_path_factory.mktemp("source")
    for name in FOLDERS:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", *FOLDERS))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Source"]):
        subprocess.run(
            ["git", "-c", "user.name=tests", "-c", "user.email=tests@localhost", *command], cwd=folder, check=True
        )
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([*UV, "build", "--wheel", "--out-dir", folder, source], check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_has_every_file_under_one_top_level_package(source, wheel):
    tracked = subprocess.check_output(["git", "ls-files", *FOLDERS], cwd=source, text=True).split()
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == {f"freshrec/{name.removeprefix('freshrec/')}" for name in tracked}


PROGRAM = """
import sys
import freshrec, freshrec.cli, freshrec.consumers, freshrec.http
from freshrec.pages import render

assert freshrec.__file__.startswith(sys.argv[1]), freshrec.__file__
with freshrec.Freshrec(dimension=8, base_epochs=1, queries=10) as rec:
    rec.replay(freshrec.simulate(freshrec.Shop(30, 60, 600)).events, window="7d", last=1)
    print(render("problem.html", message=rec.recommend("u1").source))
"""


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_works_beside_a_users_own_modules_of_the_same_names(source, wheel, tmp_path, origin):
    package = wheel if origin == "wheel" else f"git+{source.as_uri()}"
    site = tmp_path / "site"
    subprocess.run(
        [*UV, "pip", "install", "--python", sys.executable, "--no-deps", "--target", site, package], check=True
    )
    for name in FOLDERS[1:]:
        (tmp_path / f"{name}.py").write_text("raise SystemExit('The wrong module was imported.')")
    environment = os.environ | {"PYTHONPATH": str(site)}
    said = subprocess.check_output([sys.executable, "-c", PROGRAM, site], cwd=tmp_path, env=environment, text=True)
    assert "personal" in said
