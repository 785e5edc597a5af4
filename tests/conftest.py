import os
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings
from support import picture, write_folder

from gpubof.ops import self_check
from gpubof.ops.self_check.check import Verdict

GPU = torch.cuda.is_available()
if not GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # read when the kernels are imported

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(params=["cpu", "cuda"] if GPU else ["cpu"])
def device(request):
    return request.param


@pytest.fixture(params=["fused", "library"])
def backend(request):
    return request.param


class Kernels(NamedTuple):
    backend: str
    device: str


@pytest.fixture(params=["library", "numba", "triton", *["library_on_cuda"] * GPU])
def kernels(request, monkeypatch):
    """A backend and a device for each set of kernels. Without a GPU, Triton's are interpreted."""
    if request.param == "triton" and not GPU:
        pytest.importorskip("triton")
        monkeypatch.setenv("GPUBOF_INTERPRET", "1")
        for name in self_check.operations_with("cuda"):
            monkeypatch.setitem(self_check.known, (name, torch.device("cpu")), Verdict("passed"))
    device = "cuda" if GPU and request.param in ("triton", "library_on_cuda") else "cpu"
    return Kernels("library" if "library" in request.param else "fused", device)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("GPUBOF_CACHE", str(tmp_path / "cache"))
    if GPU:  # one self-check serves all the tests' processes
        (shared := tmp_path_factory.getbasetemp() / "self-checks").mkdir(exist_ok=True)
        (tmp_path / "cache").mkdir()
        (tmp_path / "cache/self-checks").symlink_to(shared)


@pytest.fixture(scope="session")
def labelled():
    """24 RGB arrays of mixed sizes, and their three labels in turn."""
    labels = np.array(["bars", "blobs", "checks"] * 8)
    return [picture(label, seed) for seed, label in enumerate(labels)], labels


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """Three class folders of eight PNG files each. Copy it before changing it."""
    return write_folder(tmp_path_factory.mktemp("classes"))
