"""Generated vectors for the classifiers' tests."""

import numpy as np


def histograms(count, length=300, classes=4, seed=0):
    """Sparse float32 counts of overlapping classes, sorted by class, with very uneven totals."""
    tastes = np.random.default_rng(99).gamma(0.3, size=length) * np.random.default_rng(98).gamma(
        6, size=(classes, length)
    )
    rng = np.random.default_rng(seed)
    labels = np.arange(count) * classes // count
    rates = tastes[labels] / tastes[labels].sum(1, keepdims=True)
    return rng.poisson(rates * rng.uniform(30, 150, (count, 1))).astype(np.float32), labels


def signed(count, length=40, classes=4, seed=0):
    labels = np.arange(count) * classes // count
    centres = np.random.default_rng(99).normal(0, 0.6, (classes, length))
    noise = np.random.default_rng(seed).normal(size=(count, length))
    return (centres[labels] + noise).astype(np.float32), labels


def l1(vectors):
    return vectors / np.abs(vectors).sum(1, keepdims=True, dtype=np.float64).clip(1e-30)


def l2(vectors):
    return vectors / np.linalg.norm(vectors.astype(np.float64), axis=1, keepdims=True).clip(1e-30)


def power(vectors, exponent):
    return np.sign(vectors) * np.abs(vectors) ** exponent


def hellinger(vectors):
    return power(l1(vectors), 0.5)


def mixtures(count, classes=4, seed=0):
    """Counts of a background and of any number of classes, and the boolean matrix of which."""
    rng = np.random.default_rng(seed)
    matrix = rng.random((count, classes)) < np.linspace(0.45, 0.15, classes)
    tastes = np.random.default_rng(99).dirichlet(np.ones(300), classes + 1)
    return rng.poisson(100 * tastes[0] + 25 * matrix @ tastes[1:]).astype(np.float32), matrix
