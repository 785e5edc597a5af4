"""Points' shares of a vector's terms, against loops over every point and entry."""

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import norm
from test_encoders import numbers, random_features

from gpubof import LLC, VLAD, Context, Features, Fisher, Histogram, Soft, Vocabulary
from gpubof.encoding.shares import Additions, divide

WORDS, PLAIN = 5, {"pca": None, "positions": 0}


def distances(encoder, point):
    return ((numbers(encoder.vocabulary_.words_) - point) ** 2).sum(1)


def histogram_adds(encoder, point):
    return np.eye(WORDS)[distances(encoder, point).argmin()]


def vlad_adds(encoder, point):
    near = distances(encoder, point).argsort().argsort() < encoder.neighbours
    return (near[:, None] * (point - numbers(encoder.vocabulary_.words_))).ravel()


def soft_adds(encoder, point):
    squares = distances(encoder, point)
    near = squares.argsort().argsort() < encoder.neighbours
    return softmax(np.where(near, -encoder.beta * squares / encoder.unit_**2, -np.inf))


def llc_adds(encoder, point):
    near, codes = distances(encoder, point).argsort()[: encoder.neighbours], np.zeros(WORDS)
    shifted = numbers(encoder.vocabulary_.words_)[near] - point
    system = shifted @ shifted.T
    system += encoder.ridge * system.trace() * np.eye(len(near))
    codes[near] = np.linalg.solve(system, np.ones(len(near)))
    return codes / codes.sum()


def fisher_adds(encoder, point):
    mixture = {name: numbers(value) for name, value in encoder.mixture_.items()}
    x, deviations = (point - mixture["centre"]) / mixture["spread"], mixture["variances"] ** 0.5
    likelihoods = norm.logpdf(x, mixture["means"], deviations).sum(1)
    posteriors = softmax(likelihoods + np.log(mixture["priors"]))[:, None]
    z = (x - mixture["means"]) / deviations
    parts = posteriors[:, 0] - mixture["priors"], posteriors * z, posteriors * (1 - z**2)
    return np.concatenate([part.ravel() for part in parts])


def in_proportion(amounts):
    """Where the amounts all but cancel, the fractions are those of docs/encoders.md."""
    net, gross = amounts.sum(), abs(amounts).sum()
    if abs(net) >= 0.02 * gross:
        return amounts / net
    part = abs(net) / (0.02 * gross)
    return part * amounts / net + (1 - part) * abs(amounts) / gross


def to_the_winner(amounts):
    return np.arange(len(amounts)) == amounts.argmax()


@pytest.mark.parametrize(
    ("encoder", "adds", "fractions"),
    [
        (Histogram(levels=2), histogram_adds, in_proportion),
        (VLAD(levels=1, neighbours=2, **PLAIN), vlad_adds, in_proportion),
        (VLAD(pca=3, positions=1.5), vlad_adds, in_proportion),
        (Soft(levels=2, neighbours=3), soft_adds, to_the_winner),
        (LLC(levels=1, neighbours=3, pca=4), llc_adds, to_the_winner),
        (Fisher(levels=1, iterations=2, **PLAIN), fisher_adds, in_proportion),
    ],
    ids=lambda value: repr(value) if hasattr(value, "encode") else "",
)
def test_each_point_gets_its_part_of_each_term(
    encoder, adds, fractions, device, backend, monkeypatch
):
    sample, features = (random_features(np.float32, 6, device, seed) for seed in (0, 1))
    monkeypatch.setattr("gpubof.encoding.base.sample_points", lambda *_: sample)
    context = Context(backend)
    vectors = encoder.fit(None, Vocabulary(WORDS, iterations=3), context).encode(features, context)
    weights = torch.randn(vectors.shape, generator=torch.Generator().manual_seed(0))
    terms = vectors * weights.to(device)
    with torch.device("meta"):
        shares = encoder.shares(features, terms, context)

    projected = encoder.project(features) if hasattr(encoder, "project") else features
    added = np.array([adds(encoder, point) for point in numbers(projected.descriptors)])
    expected, positions = np.zeros(len(added)), numbers(features.positions)
    sides = [2**level for level in range(encoder.levels + 1)]
    cells = [(side, cell) for side in sides for cell in range(side * side)]
    for image, (height, width) in enumerate(features.sizes):
        own = numbers(features.owners) == image
        for (side, cell), row in zip(
            cells, np.split(numbers(terms[image]), len(cells)), strict=True
        ):
            inside = own & ((positions * side // [width, height]) @ [1, side] == cell)
            for entry in np.flatnonzero(row):
                expected[inside] += row[entry] * fractions(added[inside, entry])
    np.testing.assert_allclose(
        numbers(shares), expected, rtol=2e-3, atol=2e-4 * abs(expected).max()
    )


def shares_of_one_entry(amounts, max_pooled=False):
    count = len(amounts)
    features = Features.of([np.ones((count, 1))], [np.ones((count, 2))], [(9, 9)])
    words = torch.zeros((count, 1), dtype=torch.int64)
    additions = Additions.of(words, torch.tensor(amounts).view(-1, 1, 1))
    return divide(torch.tensor([[6.0]]), additions, features, 0, max_pooled).tolist()


@pytest.mark.parametrize("net", [0, 1e-7, -1e-5, 1e-3, 0.04, -0.041, 0.5])
def test_shares_stay_bounded_and_whole_when_amounts_cancel(net):
    shares = shares_of_one_entry([1.0, net - 1.0])
    assert sum(shares) == pytest.approx(6, abs=1e-3) and max(map(abs, shares)) < 6 * 26
    assert net or shares == [3, 3]


def test_a_point_that_pulls_against_its_entry_gets_the_other_sign():
    assert shares_of_one_entry([4.0, -1.0]) == pytest.approx([8, -2])


def test_points_that_tie_share_equally():
    assert shares_of_one_entry([0.5, 0.2, 0.5, -0.9], max_pooled=True) == [3, 0, 3, 0]
    assert shares_of_one_entry([0.0, 0.0, 0.0]) == pytest.approx([2, 2, 2])
