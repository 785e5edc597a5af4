"""The selection rules. No library has them, so the peers are written here, image by image."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import cv2
import faiss
import numpy as np
import saliency
from harness import Race, one_thread, race
from inputs import Inputs, colours
from page import Page

from gpubof import (
    IKS,
    BagOfFeatures,
    Chain,
    DenseSIFT,
    Images,
    Random,
    Saliency,
    Selection,
    Strongest,
    Supervised,
)
from gpubof.estimator import engine_of


class Points(NamedTuple):
    descriptors: np.ndarray  # uint8
    positions: np.ndarray
    strengths: np.ndarray
    rgb: np.ndarray

    def take(self, indices: np.ndarray) -> "Points":
        return Points(*(column.take(indices, 0) for column in self[:3]), self.rgb)


def iks(rule: IKS, points: Points) -> Points:
    """The paper's loop, with one matrix-vector product for each round's distances."""
    left = np.random.default_rng(0).permutation(len(points.descriptors))
    values, kept = np.float32(points.descriptors[left]), []
    norms, limit = np.einsum("ij,ij->i", values, values), (512 * rule.threshold) ** 2
    while len(left):
        kept.append(left[0])
        far = np.flatnonzero(norms - 2 * (values @ values[0]) > limit - norms[0])
        left, values, norms = left[far], values.take(far, 0), norms[far]
    return points.take(np.array(kept))


def random(rule: Random, points: Points) -> Points:
    count = len(points.positions)
    return points.take(np.random.default_rng(0).choice(count, int(rule.keep * count), False))


def strongest(rule: Strongest | Supervised, points: Points) -> Points:
    places, scores = points.positions - points.positions[0], points.strengths
    side = round((rule.keep * len(places)) ** 0.5)
    x, y = (places * (side / (places[-1] + 1))).astype(int).T
    blocks, best, winners = y * side + x, np.zeros(side**2, np.float32), np.zeros(side**2, int)
    np.maximum.at(best, blocks, scores)
    tied = np.flatnonzero(scores == best[blocks])
    winners[blocks[tied]] = tied
    return points.take(winners)


def supervised(rule: Supervised, points: Points) -> Points:
    words = faiss.knn(np.float32(points.descriptors), rule.vocabulary_.words_.float().numpy(), 1)[1]
    scores = np.sqrt(points.strengths) * rule.worth_.numpy()[words[:, 0]]
    return strongest(rule, points._replace(strengths=scores))


def salient(rule: Saliency, points: Points) -> Points:
    values = saliency.peer_of(rule.model_)(points.rgb)
    rank = -int(rule.keep * values.size)
    x, y = (points.positions + 0.5).astype(int).T
    return points.take(np.flatnonzero(values[y, x] >= np.partition(values, rank, None)[rank]))


def chain(rule: Chain, points: Points) -> Points:
    return iks(rule.rules_[1], salient(rule.rules_[0], points))


RULES: dict[str, tuple[Selection, str, Callable[[Any, Points], Points]]] = {
    "IKS": (IKS(), "NumPy", iks),
    "random": (Random(), "NumPy", random),
    "strongest": (Strongest(), "NumPy", strongest),
    "supervised": (Supervised(), "FAISS, NumPy", supervised),
    "saliency, two-step PCA": (Saliency(), saliency.PEER, salient),
    "saliency, Itti and Koch": (Saliency("itti_koch"), saliency.PEER, salient),
    "chain: saliency, then IKS": (Chain(), saliency.PEER, chain),
}


def selecting(rule: Selection, name: str, peer: Callable[..., Points], images: Images) -> Race:
    features = DenseSIFT().extract(images)
    each = [
        Points(one.descriptors.numpy(), one.positions.numpy(), one.strengths.numpy(), rgb)
        for one, rgb in zip(features.split(), colours(images), strict=True)
    ]
    return race(
        # A new record, since one remembers what it has worked out of its points.
        lambda: len(rule.select(replace(features), images).positions),
        {name: lambda: sum(len(kept.positions) for kept in map(partial(peer, rule), each))},
        lambda ours, theirs: 0.7 < ours / theirs < 1.4,
    )


def run(inputs: Inputs, page: Page) -> None:
    page.heading("Selection rules")
    page.text(
        """One thread, on dense SIFT, with default settings. The peers are the same rules, written
        plainly, and must keep about as many points. IKS's time grows with the points times those
        kept, so its large image is one that the peer can finish."""
    )
    page.table("rule", "peer", *inputs.three_sizes)
    small, usual, large = inputs.three_sizes.values()
    medium, extractor = inputs.mosaic(*inputs.size((5, 5), (1, 2))), DenseSIFT()
    batches = engine_of(BagOfFeatures(device="cpu")).inputs(usual).batches
    training = replace(batches, labels=np.arange(len(usual)) % 2)
    training = training.then(lambda batch: replace(batch, features=extractor.extract(batch.images)))
    cv2.setNumThreads(1)
    with one_thread():
        for name, (rule, *peer) in RULES.items():
            on = partial(selecting, rule.fit(training), *peer)
            note = f"{len(medium.pixels) / 1e6:g} megapixel"
            last = on(medium)._replace(note=note) if "IKS" in name else on(large)
            page.races(name, [on(small), on(usual), last])
