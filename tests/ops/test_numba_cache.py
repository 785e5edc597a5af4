"""Compiled kernels are kept between processes, and never outlive their source."""

import os
import shutil

import pytest
from support import REPOSITORY, python

from gpubof.ops.common import kernel_folders

KERNEL = """
from gpubof.ops.answer.helper import half
from gpubof.ops.common.simd import kernel

@kernel
def answer():
    return 2 * half()
"""
HELPER = """
from gpubof.ops.common.simd import inlined

@inlined
def half():
    return {}
"""
CALL = "from gpubof.ops.answer.cpu import answer as a; print(a(), len(a.stats.cache_hits))"


@pytest.fixture
def helper(tmp_path):
    """A file in a copy of the package, from which another file's kernel inlines a function."""
    shutil.copytree(REPOSITORY / "gpubof", tmp_path / "gpubof")
    (folder := tmp_path / "gpubof/ops/answer").mkdir()
    (folder / "cpu.py").write_text(KERNEL)
    (folder / "helper.py").write_text(HELPER.format(21))
    return folder / "helper.py"


def call(folder, home_cache):
    """The kernel's answer, and whether it came from the cache."""
    done = python("-Bc", CALL, cwd=folder, XDG_CACHE_HOME=str(home_cache), NUMBA_CACHE_DIR="")
    assert done.returncode == 0, done.stderr
    return [int(word) for word in done.stdout.split()]


@pytest.mark.slow
def test_an_edit_to_an_inlined_helper_is_noticed(helper, tmp_path):
    assert [call(tmp_path, tmp_path / "home") for _ in range(2)] == [[42, 0], [42, 1]]
    helper.write_text(HELPER.format(50))
    assert call(tmp_path, tmp_path / "home") == [100, 0]
    assert list(tmp_path.glob("home/**/*.nbi")) and not list(tmp_path.glob("gpubof/**/*.nbi"))


@pytest.mark.slow
def test_kernels_run_without_a_writable_home(helper, tmp_path, monkeypatch):
    (blocked := tmp_path / "a file").touch()
    assert [call(tmp_path, blocked) for _ in range(2)] == [[42, 0], [42, 1]]
    monkeypatch.setenv("GPUBOF_CACHE", str(blocked))
    assert call(tmp_path, blocked) == [42, 0]


def test_a_new_version_displaces_the_least_recently_used(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_folders, "_parent", lambda: tmp_path)
    names = ["a folder of notes", *(f"{number:016x}" for number in range(12))]
    for age, name in enumerate(names):
        (tmp_path / name).mkdir()
        (tmp_path / name / ("notes.txt" if age < 2 else "kernel.nbi")).touch()
        os.utime(tmp_path / name, (age, age))
    find = kernel_folders.kernel_folder.__wrapped__
    assert find(names[2]) == tmp_path / names[2] and len(os.listdir(tmp_path)) == 13
    find("f" * 16)
    assert set(os.listdir(tmp_path)) == {*names[:3], *names[-6:]}
