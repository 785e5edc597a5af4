"""A user's choice of TF32, bfloat16 or float64 changes no result."""

import numpy as np
import pytest
import torch
from networks import save_tiny_network
from torch.overrides import TorchFunctionMode

import gpubof
from gpubof import CNN, LLC, SVM, VLAD, Fisher, HessianSIFT, NaiveBayes, Saliency, Vocabulary
from gpubof.ops.common.distances import scores_against
from gpubof.runtime.precision import exact_convolutions, full_precision

MATMULS = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
CUDNN, ONEDNN = torch.backends.cudnn.conv, torch.backends.mkldnn.conv
PRODUCTS = {"matmul", "mm", "bmm", "addmm", "addmm_", "baddbmm", "linear", "einsum"}


class Rounding(TorchFunctionMode):
    """Rounds factors whenever the switches allow it, as few CPUs really do."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        name = getattr(function, "__name__", "")
        switches = MATMULS if name in PRODUCTS else []
        if name == "conv2d":
            switches = [CUDNN if arguments[0].is_cuda else ONEDNN]
        if any(switch.fp32_precision in ("tf32", "bf16") for switch in switches):
            last = arguments[-1] if name in PRODUCTS else arguments[0]
            if last.dtype == torch.float32:
                rounded = (last * 1.001).bfloat16().float()  # small whole numbers would survive
                arguments = [rounded if value is last else value for value in arguments]
        return function(*arguments, **(options or {}))


@pytest.fixture(autouse=True)
def default_switches():
    yield
    torch.set_default_dtype(torch.float32)
    torch.backends.cuda.matmul.allow_fp16_accumulation = False
    torch.set_float32_matmul_precision("highest")
    for switch in (torch.backends, ONEDNN, *MATMULS):
        switch.fp32_precision = "none"


PIPELINES = [
    {"selection": Saliency(), "encoding": LLC(pca=16), "classifier": SVM("gaussian")},
    {"selection": Saliency("itti_koch"), "classifier": NaiveBayes()},
    {"features": HessianSIFT(), "encoding": Fisher(iterations=1)},
    {"features": CNN(side=32), "encoding": VLAD(), "classifier": SVM(solver="primal")},
]


def name_of(stages):
    return "+".join(type(stage).__name__ for stage in stages.values())


@pytest.fixture
def small_model(device, backend, tmp_path):
    def make(stages):
        small = Vocabulary(8, iterations=2)
        model = gpubof.BagOfFeatures(**stages, vocabulary=small, device=device, backend=backend)
        if isinstance(model.features, CNN):
            model.set_params(features__model=str(save_tiny_network(tmp_path)))
        return model

    return make


@pytest.mark.parametrize("stages", PIPELINES, ids=name_of)
def test_results_do_not_follow_the_users_precision(stages, small_model, labelled):
    images, labels = (column[:6] for column in labelled)
    model = small_model(stages)
    model.set_params(threads=1)  # a mode sees only its own thread
    expected = model.fit(images, labels).decision_function(images)
    torch.set_float32_matmul_precision("medium")
    ONEDNN.fp32_precision = "bf16"
    with Rounding():
        assert (torch.ones(1, 1) @ torch.full((1, 1), 257.0)).item() != 257
        found = model.fit(images, labels).decision_function(images)
    np.testing.assert_array_equal(found, expected)
    assert torch.get_float32_matmul_precision() == "medium"


def test_the_last_to_leave_puts_the_switches_back():
    torch.backends.fp32_precision = "tf32"
    first, second = full_precision(), full_precision()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert [switch.fp32_precision for switch in MATMULS] == ["ieee", "ieee"]
    assert [switch.fp32_precision for switch in MATMULS] == ["tf32", "tf32"]
    torch.backends.fp32_precision = "none"
    assert [switch.fp32_precision for switch in MATMULS] == ["none", "none"]


def test_no_switch_is_left_changed():
    torch.backends.cuda.matmul.allow_tf32 = True
    before = [switch.fp32_precision for switch in (*MATMULS, ONEDNN, CUDNN)]
    with exact_convolutions(torch.device("cuda")):
        assert CUDNN.fp32_precision == "ieee"
    assert [switch.fp32_precision for switch in (*MATMULS, ONEDNN, CUDNN)] == before


def test_half_precision_products_accumulate_in_float32(monkeypatch):
    """cuBLAS refuses a float32 result of half-precision factors while this switch is on."""
    torch.backends.cuda.matmul.allow_fp16_accumulation = True
    seen = []

    def bmm(*factors, out_dtype):
        seen.append(torch.backends.cuda.matmul.allow_fp16_accumulation)

    monkeypatch.setattr(torch, "bmm", bmm)
    scores_against(halves := torch.ones(1, 2, 8).half(), torch.ones(1, 2))(halves)
    assert seen == [False] and torch.backends.cuda.matmul.allow_fp16_accumulation


def test_operations_ignore_autocast():
    values = torch.randint(256, (300, 128), generator=torch.Generator().manual_seed(0)).byte()
    expected = gpubof.ops.nearest_words(values, values[:50], 2, backend="library")
    with torch.autocast("cpu"):
        found = gpubof.ops.nearest_words(values, values[:50], 2, backend="library")
        assert torch.is_autocast_enabled("cpu")
    assert all(map(torch.equal, found, expected))


def test_work_on_a_cpu_leaves_cudnn_to_other_threads():
    with exact_convolutions(torch.device("cpu")):
        assert torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize("stages", PIPELINES, ids=name_of)
def test_results_do_not_follow_the_default_type(stages, small_model, labelled):
    images, labels = (column[:6] for column in labelled)
    model = small_model(stages)
    expected = model.fit(images, labels).decision_function(images)
    torch.set_default_dtype(torch.float64)
    np.testing.assert_array_equal(model.fit(images, labels).decision_function(images), expected)
