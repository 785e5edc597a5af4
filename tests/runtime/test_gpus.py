"""A GPU that cannot be used gets one plain message, and `auto` goes on with what works."""

import sysconfig
from types import SimpleNamespace

import pytest
import torch

from gpubof import UserError
from gpubof.ops.dispatch import resolve_backend
from gpubof.runtime import gpus
from gpubof.runtime.devices import is_out_of_memory, resolve_device

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def machine(monkeypatch):
    """A torch for CUDA 13, with the GPUs and driver that a test gives it."""
    state = SimpleNamespace(gpus=[(9, 0)], driver=(13, 0))
    answers = {
        "is_available": lambda: bool(state.gpus),
        "device_count": lambda: len(state.gpus),
        "current_device": lambda: 0,
        "get_arch_list": lambda: CUDA_13,
        "get_device_name": lambda index: "Tesla",
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(gpus, "capability", lambda index: state.gpus[index])
    monkeypatch.setattr(gpus, "driver_cuda", lambda: state.driver)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpus, "_missing_tool", gpus._missing_tool.__wrapped__)
    gpus.say_once.cache_clear()
    return state


@pytest.mark.parametrize("capability", [(7, 5), (8, 7), (8, 9), (9, 0), (10, 3), (13, 0)])
def test_a_gpu_with_code_for_it_is_taken(machine, capability, caplog):
    machine.gpus = [capability]
    assert resolve_device("auto") == torch.device("cuda", 0)
    assert not caplog.messages


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"driver": (12, 4)}, "driver .*for CUDA 12.4.* is too old .* built for CUDA 13.0"),
        ({"gpus": [(7, 0)]}, r"not built for the Tesla \(compute capability 7.0\)"),
        ({"gpus": [(6, 0)]}, r"not built for the Tesla \(compute capability 6.0\)"),
    ],
)
def test_an_unusable_gpu_is_explained_once(machine, change, message, caplog):
    vars(machine).update(change)
    assert [resolve_device("auto").type for _ in range(2)] == ["cpu", "cpu"]
    with pytest.raises(UserError, match=message) as refusal:
        resolve_device("cuda")
    [said] = caplog.messages
    assert said.partition("since ")[2] in str(refusal.value) and "\n" not in said


def test_auto_takes_another_gpu_that_works(machine):
    machine.gpus = [(7, 0), (8, 0)]
    assert resolve_device("auto") == torch.device("cuda", 1)


def test_hidden_gpus_need_no_message(machine, monkeypatch, caplog):
    machine.gpus, machine.driver = [], (12, 0)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert resolve_device("auto").type == "cpu" and not caplog.messages


@pytest.mark.parametrize("lack", ["compute capability 8.0", "C compiler", "Python.h"])
def test_without_triton_auto_is_library(machine, lack, monkeypatch, tmp_path, caplog):
    pytest.importorskip("triton")
    monkeypatch.setenv("CC", "no-such-compiler" if lack == "C compiler" else "sh")
    monkeypatch.setattr(sysconfig, "get_path", lambda *_: str(tmp_path))
    machine.gpus = [(7, 5) if "capability" in lack else (9, 0)]
    device = resolve_device("auto")
    assert [resolve_backend("auto", device).name for _ in range(2)] == ["library", "library"]
    [said] = caplog.messages
    assert lack in said
    with pytest.raises(UserError, match=lack):
        resolve_backend("fused", device)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (torch.OutOfMemoryError(), True),
        (RuntimeError("CUDA error: out of memory"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`"), True),
        (RuntimeError("CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"), True),
        (RuntimeError("GET was unable to find an engine to execute this computation"), True),
        (RuntimeError("StandardGpuResources: alloc fail type TemporaryMemoryOverflow"), True),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), False),
        (UserError("out of memory.jpg is empty"), False),
    ],
)
def test_running_out_of_memory_is_known_in_every_spelling(error, expected):
    assert is_out_of_memory(error) == expected
