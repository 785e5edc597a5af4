"""The wheel, and an install from a git URL, run the demo from another folder."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support import REPOSITORY, SMALL

PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkout")
    for name in ("gpubof", "conf"):
        shutil.copytree(
            REPOSITORY / name, root / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "setup.cfg", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, root)
    return root


def files_of(package):
    return {
        path.relative_to(package)
        for path in package.rglob("*.*")
        if "__pycache__" not in path.parts
    }


@pytest.mark.slow
def test_the_wheel_and_a_git_url(checkout, tmp_path):
    git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test"]):
        subprocess.run([*git, *step], check=True)
    subprocess.run([*PIP, "wheel", *OFFLINE, "-w", tmp_path, checkout], check=True)
    sources = {"wheel": next(tmp_path.glob("*.whl")), "git": f"git+{checkout.as_uri()}"}
    expected = files_of(checkout / "gpubof") | {
        "conf" / path for path in files_of(checkout / "conf")
    }

    for name, source in sources.items():
        site = tmp_path / "site"
        subprocess.run(
            [*PIP, "install", *OFFLINE, "--upgrade", "--target", site, source], check=True
        )
        assert files_of(site / "gpubof") == expected
        paths = os.pathsep.join([str(site), os.environ.get("PYTHONPATH", "")]).rstrip(os.pathsep)
        subprocess.run(
            [
                site / "bin/gpubof",
                f"hydra.run.dir={name}",
                "backend=library",
                "features.step=8",
                *SMALL,
            ],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": paths},
            check=True,
        )
        assert json.loads((tmp_path / name / "result.json").read_text())["accuracy"] > 0.8
        assert str(site / "gpubof/conf") in (tmp_path / name / ".hydra/hydra.yaml").read_text()
