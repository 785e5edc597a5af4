"""A linear layer in each precision, against products in float64."""

import re

import numpy as np
import pytest
import torch
from scipy.linalg import hadamard
from support import python

from gpubof.ops.linear_layer import cpu, prepare_linear, quickest_precision, reference
from gpubof.runtime.threads import using_threads

LOWERED = ["bfloat16_linear", "int8_linear"]


def operands(count, inputs, outputs):
    random = np.random.default_rng(count)
    shapes = (count, inputs), (outputs, inputs), outputs
    return [torch.from_numpy(random.normal(size=shape).astype(np.float32)) for shape in shapes]


def applied(rows, weight, bias, precision, kernels):
    rows, weight, bias = (one.to(kernels.device) for one in (rows, weight, bias))
    return prepare_linear(weight, bias, precision, kernels.backend)(rows).cpu()


def error_of(results, rows, weight, bias):
    exact = rows.double() @ weight.double().T + bias
    return (results - exact).norm() / exact.norm()


@pytest.mark.parametrize("shape", [(1, 40, 70), (7, 128, 32), (18, 300, 33)])
@pytest.mark.parametrize(
    ("precision", "least", "most"),
    [("float32", 0, 1e-6), ("bfloat16_linear", 1e-3, 4e-3), ("int8_linear", 4e-3, 1.3e-2)],
)
def test_each_precision_rounds_as_much_as_its_bits_allow(kernels, shape, precision, least, most):
    given = operands(*shape)
    results = applied(*given, precision, kernels)
    assert results.dtype == torch.float32 and least <= error_of(results, *given) < most


def test_eight_bits_follow_their_definition(kernels):
    """Stored models rely on these very roundings. Whole inputs make the rotation exact."""
    rows, weight, bias = (one.mul(50).round() for one in operands(5, 256, 40))
    rows[2] = 0
    signs = np.array([(-1) ** len(re.findall("(?=11)", f"{i:b}")) for i in range(128)])
    rotation = np.kron(np.eye(2), hadamard(128) * signs / np.sqrt(128))

    def rounded(values):
        turned = values.numpy() @ rotation.T
        step = np.abs(turned).max(1, keepdims=True).clip(1e-9) / 127
        return (turned / step).round() * step

    expected = rounded(rows) @ rounded(weight).T + bias.numpy()
    results = applied(rows, weight, bias, "int8_linear", kernels)
    np.testing.assert_allclose(results, expected, rtol=0, atol=0.1)


def test_a_huge_activation_leaves_the_others_their_levels(kernels):
    """Without the rotation, a step would be 100 / 127, and the error 0.23."""
    rows, weight, bias = operands(16, 384, 64)
    rows[:, 5], weight[:, 5] = 100, 0
    assert error_of(applied(rows, weight, bias, "int8_linear", kernels), rows, weight, bias) < 0.07


def test_eight_bits_depend_on_neither_other_rows_nor_threads():
    rows, weight, bias = operands(21, 200, 50)
    layer = prepare_linear(weight, bias, "int8_linear", "auto")
    with using_threads(3):
        together = layer(rows)
    torch.testing.assert_close(torch.cat([*map(layer, rows.split(1))]), together, rtol=0, atol=1e-5)


@pytest.mark.parametrize("precision", LOWERED)
def test_the_reference_makes_the_same_roundings(precision):
    rows, weight, bias = given = operands(64, 384, 64)
    own, other = (module.prepare(weight, bias, precision)(rows) for module in (cpu, reference))
    assert (own - other).norm() / own.norm() < error_of(own, *given) / 10


@pytest.mark.parametrize(
    ("bfloat16", "vnni", "expected"),
    [(True, True, "bfloat16_linear"), (False, True, "int8_linear"), (False, False, "float32")],
)
def test_the_quickest_precision_is_the_processors(bfloat16, vnni, expected, monkeypatch):
    monkeypatch.setattr(cpu, "has_bfloat16_product", lambda: bfloat16)
    monkeypatch.setattr(cpu, "has_byte_product", lambda: vnni)
    assert quickest_precision() == expected


@pytest.mark.slow
@pytest.mark.parametrize("extra", ["", ",+avxvnni"])
def test_processors_without_avx512_agree(extra, tmp_path):
    if not cpu.target_has("avxvnni"):
        pytest.skip("this processor cannot stand in for them")
    rows, weight, bias = given = operands(30, 200, 50)
    torch.save([given, [prepare_linear(weight, bias, p, "auto")(rows) for p in LOWERED]],
               tmp_path / "case")  # fmt: skip
    script = f"""
import torch
from gpubof.ops.linear_layer import prepare_linear, quickest_precision
(rows, weight, bias), results = torch.load("case")
for precision, theirs in zip({LOWERED}, results):
    ours = prepare_linear(weight, bias, precision, "auto")(rows)
    assert (ours - theirs).norm() < 5e-4 * theirs.norm(), precision
print(quickest_precision())
"""
    done = python(
        "-c", script, cwd=tmp_path, ONEDNN_MAX_CPU_ISA="AVX2", ATEN_CPU_CAPABILITY="avx2",
        NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="+avx,+avx2" + extra,
    )  # fmt: skip
    assert done.stdout.strip() == ("int8_linear" if extra else "float32"), done.stderr
