"""The dual solver, against libsvm."""

import numpy as np
import pytest
from sklearn.svm import SVC
from vectors import signed

from gpubof.ops.smo import TOLERANCE, optimise_dual


def problem(count):
    """The vectors' lengths vary widely, so that the curvature matters in choosing a pair."""
    vectors, labels = signed(count, length=60, classes=2)
    vectors *= np.random.default_rng(0).permutation(np.geomspace(0.02, 1, count))[:, None]
    return vectors @ vectors.T, 2.0 * labels - 1


def solve(gram, signs, C, max_steps=10**6):
    coefficients, gradient = np.zeros(len(signs)), signs.astype(np.float32)
    converged, bias = optimise_dual(gram, C * signs, coefficients, gradient, max_steps)
    np.testing.assert_allclose(gradient, signs - gram @ coefficients, atol=1e-4)
    return converged, coefficients, bias


@pytest.mark.parametrize("count", [2, 16, 50])
@pytest.mark.parametrize("C", [0.001, 1])  # the first leaves no coefficient between its bounds
def test_the_solution_is_libsvms(count, C):
    gram, signs = problem(count)
    converged, coefficients, bias = solve(gram, signs, C)
    peer = SVC(kernel="precomputed", C=C, tol=1e-6).fit(gram, signs)
    assert converged
    assert coefficients.sum() == pytest.approx(0, abs=1e-12)
    np.testing.assert_allclose(gram @ coefficients + bias, peer.decision_function(gram), atol=4e-3)


def test_the_bias_is_the_mean_over_the_free_support_vectors():
    gram, signs = problem(50)
    _, coefficients, bias = solve(gram, signs, 1, max_steps=10)  # while they still disagree
    free = (coefficients != 0) & (abs(coefficients) < 1)
    assert bias == pytest.approx((signs - gram @ coefficients)[free].mean(), abs=1e-5)


def test_it_needs_about_as_many_steps_as_libsvm():
    gram, signs = problem(120)
    peer = SVC(kernel="precomputed", C=10, tol=TOLERANCE, shrinking=False).fit(gram, signs)
    steps = int(peer.n_iter_[0])
    assert solve(gram, signs, 10, steps * 13 // 10)[0]
    assert not solve(gram, signs, 10, steps // 2)[0]
