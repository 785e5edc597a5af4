"""Nearest words and k-means, beside FAISS and VLFeat."""

from collections.abc import Callable
from functools import partial

import faiss
import numpy as np
import torch
import vlfeat
from harness import Race, close, race
from inputs import Inputs
from page import Page

from gpubof import DenseSIFT, Vocabulary, ops


def searching(descriptors: torch.Tensor, words: torch.Tensor, k: int = 1) -> Race:
    floats = descriptors.float().numpy(), words.float().numpy()
    return race(
        partial(ops.nearest_words, descriptors, words, k),
        {"FAISS": partial(faiss.knn, *floats, k)},
        lambda ours, theirs: close(ours[1], theirs[0], 1e-4),  # distances, since words may tie
    )


def faiss_k_means(points: np.ndarray, words: int, rounds: int) -> np.ndarray:
    clustering = faiss.Kmeans(points.shape[1], words, niter=rounds, min_points_per_centroid=1)
    clustering.train(points)
    return clustering.centroids


def clustering(
    sample: torch.Tensor, words: int, each: int, rounds: int, name: str, peer: Callable
) -> Race:
    descriptors = sample[: words * each]
    floats = descriptors.float().numpy()

    def error(centres: np.ndarray) -> float:
        return faiss.knn(floats[:4096], np.asarray(centres, np.float32), 1)[0].mean()

    return race(
        lambda: Vocabulary(words, iterations=rounds).fit(descriptors).words_,
        {name: partial(peer, floats, words, rounds)},
        lambda ours, theirs: error(ours) < 1.1 * error(theirs),
    )._replace(note="" if (each, rounds) == (100, 15) else f"{each} a word, {rounds} rounds")


def run(inputs: Inputs, page: Page) -> None:
    # For each K: the points a word and the rounds of k-means
    plans = inputs.size(
        {64: (100, 15), 1024: (100, 15), 16384: (2, 2)}, {64: (100, 15), 256: (10, 4), 1024: (4, 2)}
    )
    count, generator = inputs.size(50_000, 5000), torch.Generator().manual_seed(0)
    page.heading("Words")
    page.text(
        f"""Every core. Searches are of {count:,} descriptors of 128 entries, and must give the same
        distances. k-means has 100 SIFT descriptors a word and 15 rounds unless noted, and must fit
        them about as well as the peer."""
    )
    page.table("operation", "peer", *(f"K={words:,}" for words in plans))
    sift = DenseSIFT().extract(inputs.images(inputs.size(24, 4))).descriptors[:count]
    sample = DenseSIFT().extract(inputs.images(inputs.size(101, 7))).descriptors
    sample = sample[torch.randperm(len(sample), generator=generator)]
    noise = torch.randint(256, (count + max(plans), 128), generator=generator).byte()
    learnt = [
        Vocabulary(words, iterations=rounds).fit(sample[: words * each]).words_
        for words, (each, rounds) in plans.items()
    ]
    page.races("nearest word, SIFT", (searching(sift, words) for words in learnt))
    page.races("5 nearest words, SIFT", (searching(sift, words, 5) for words in learnt))
    page.races("nearest word, noise", (searching(noise[:count], noise[-k:]) for k in plans))
    page.races("nearest word, float SIFT", (searching(sift / 512, w / 512) for w in learnt))
    page.races(
        "k-means",
        (clustering(sample, k, *plan, "FAISS", faiss_k_means) for k, plan in plans.items()),
    )
    # VLFeat is slow on many words, and keeps a bound for every point and word.
    few, some, _ = plans
    shorter = (few, *plans[few]), (some, 10, plans[some][1])
    page.races(
        "k-means", [*(clustering(sample, *p, "VLFeat", vlfeat.k_means) for p in shorter), None]
    )
