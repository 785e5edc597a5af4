"""Each encoder beside its peers, from descriptors in memory to vectors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import Any

import faiss
import numpy as np
import vlfeat
from harness import Race, close, one_thread, race
from inputs import SMALL, Inputs
from page import Page
from scipy.sparse import csc_array

from gpubof import (
    LLC,
    VLAD,
    BagOfFeatures,
    DenseSIFT,
    Encoder,
    Features,
    Fisher,
    Histogram,
    Soft,
    Vocabulary,
)

Peer = Callable[[np.ndarray, np.ndarray], np.ndarray]  # (descriptors, x/W and y/H) -> a vector


def _projector(encoder: Any) -> Peer:
    learnt = encoder.projection_
    mean, axes = learnt["mean"].numpy(), learnt["axes"].numpy()

    def project(descriptors: np.ndarray, places: np.ndarray) -> np.ndarray:
        y = (descriptors - mean) @ axes.T
        y /= np.sqrt(np.einsum("ij,ij->i", y, y) + learnt["floor"])[:, None]
        return np.rint(np.hstack([y, encoder.positions * (places - 0.5)]) * 127) + 128

    return project


def _pyramid(pool: np.ufunc, weights: list[float], encoder: Any, code: Any, k: int) -> Peer:
    words = encoder.vocabulary_.words_.float().numpy()

    def encode(descriptors: np.ndarray, places: np.ndarray) -> np.ndarray:
        distances, nearest = faiss.knn(descriptors, words, k)
        codes = code(descriptors, words, nearest, distances)
        column, row = (4 * places).astype(int).T
        fine = np.zeros(16 * len(words), np.float32)
        pool.at(fine, (nearest + (4 * row + column)[:, None] * len(words)).ravel(), codes.ravel())
        middle = pool.reduce(fine.reshape(2, 2, 2, 2, -1), (1, 3))
        levels = pool.reduce(middle, (0, 1)), middle, fine
        return np.concatenate([w * level.ravel() for w, level in zip(weights, levels, strict=True)])

    return encode


def _histogram(encoder: Histogram) -> Peer:
    return _pyramid(np.add, [0.25, 0.5, 1], encoder, lambda *found: np.ones_like(found[-1]), 1)


def _soft(encoder: Soft) -> Peer:
    def code(_: Any, __: Any, ___: Any, distances: np.ndarray) -> np.ndarray:
        weights = np.exp(-encoder.beta / encoder.unit_**2 * distances)
        return weights / weights.sum(1, keepdims=True)

    return _pyramid(np.maximum, [1, 1, 1], encoder, code, 5)


def _llc(encoder: LLC) -> Peer:
    def code(points: np.ndarray, words: np.ndarray, nearest: np.ndarray, distances: Any) -> Any:
        shifted = words[nearest] - points[:, None]
        ridges = encoder.ridge * distances.sum(1)[:, None, None] * np.eye(5, dtype=np.float32)
        weights = np.linalg.solve(shifted @ shifted.mT + ridges, np.ones(5, np.float32))
        return weights / weights.sum(1, keepdims=True)

    return _pyramid(np.maximum, [1, 1, 1], encoder, code, 5)


def _sparse_vlad(points: np.ndarray, words: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    entries = np.ones(len(points), np.float32), nearest[:, 0], np.arange(len(points) + 1)
    members = csc_array(entries, (len(words), len(points)))
    residuals = members @ points - members.sum(1)[:, None] * words
    sizes = np.abs(residuals)
    return np.copysign(np.sqrt(sizes / np.maximum(sizes.sum(1)[:, None], 1e-30)), residuals).ravel()


def _vlad(pool: Callable[..., np.ndarray], encoder: VLAD) -> Peer:
    project, words = _projector(encoder), encoder.vocabulary_.words_.float().numpy()

    def encode(descriptors: np.ndarray, places: np.ndarray) -> np.ndarray:
        points = project(descriptors, places)
        return pool(points, words, faiss.knn(points, words, 1)[1])

    return encode


def _fisher(encoder: Fisher) -> Peer:
    project, learnt = _projector(encoder), {k: v.numpy() for k, v in encoder.mixture_.items()}
    means = learnt["means"] * learnt["spread"] + learnt["centre"]
    variances = learnt["variances"] * learnt["spread"] ** 2
    return lambda *points: vlfeat.fisher(project(*points), learnt["priors"], means, variances)


Peers = dict[str, Callable[[Any], Peer]]
ENCODERS: dict[str, tuple[Encoder, Peers]] = {
    "histogram": (Histogram(), {"FAISS, NumPy": _histogram}),
    "soft": (Soft(), {"FAISS, NumPy": _soft}),
    "LLC": (LLC(), {"FAISS, NumPy": _llc}),
    "VLAD": (
        VLAD(),
        {
            "FAISS, VLFeat": partial(_vlad, vlfeat.vlad),
            "FAISS, SciPy": partial(_vlad, _sparse_vlad),
        },
    ),
    "Fisher": (Fisher(iterations=0), {"VLFeat": _fisher}),
}


def encoding(encoder: Encoder, peers: Peers, features: Features) -> Race:
    each = [
        (one.descriptors.float().numpy(), one.relative_positions().numpy())
        for one in features.split()
    ]

    def over_images(peer: Peer) -> np.ndarray:
        return np.stack([peer(*points) for points in each])

    return race(
        lambda: encoder.encode(replace(features)),  # a new record, which remembers nothing
        {name: partial(over_images, make(encoder)) for name, make in peers.items()},
        # VLFeat's Fisher vectors lack our first entries, the gradients by the priors.
        lambda ours, theirs: close(ours[:, -theirs.shape[1] :], theirs, 0.02),
    )


def run(inputs: Inputs, page: Page) -> None:
    # The words, the points a word that they learn from, and the images with their side
    plans = inputs.size(
        [(64, 100, 24, 300), (1024, 30, 128, SMALL), (1024, 30, 8, 300), (16384, 2, 1, 300)],
        [(16, 30, 2, 300), (64, 30, 8, SMALL), (64, 30, 2, 300), (256, 2, 1, 300)],
    )
    page.heading("Encoders")
    page.text(
        """One thread, from dense SIFT to vectors. A peer gets the same words, and the same PCA to
        apply in NumPy, and must give the same vectors."""
    )
    page.table("encoder", "peer", *(f"K={k:,}: {n} × {side} px" for k, _, n, side in plans))
    training = inputs.images(inputs.size(23, 3))
    points = [DenseSIFT().extract(inputs.images(count, side)) for _, _, count, side in plans]
    for name, (unfitted, peers) in ENCODERS.items():
        fitted = {
            (words, each): BagOfFeatures(
                vocabulary=Vocabulary(words, each, iterations=1 if each < 10 else 5),
                encoding=unfitted,
                device="cpu",
            )
            for words, each, *_ in plans
        }
        for model in fitted.values():
            model.fit(training)
        with one_thread():
            encoders = (fitted[plan[:2]].encoding_ for plan in plans)
            page.races(name, map(encoding, encoders, repeat(peers), points))
