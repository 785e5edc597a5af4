"""The default pipeline from today's usual parts, on every core: VLFeat, FAISS and libsvm.

    python benchmarks/classic.py CALTECH101

It imports neither gpubof nor torch, and prints its accuracies as JSON.
"""

import argparse
import json
import os
import random
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from PIL import Image
from scipy import sparse
from sklearn.svm import SVC, LinearSVC
from threadpoolctl import threadpool_limits
from vlfeat import dense_root_sift

WORDS, COST, AT_ONCE, MOST_SAMPLED = 1024, 10, 64, 4000


def points_of(file: Path) -> tuple[np.ndarray, np.ndarray]:
    """Descriptors, and their positions as fractions of the image."""
    with Image.open(file) as opened:
        picture = opened.convert("L")
    picture.thumbnail((300, 300), Image.Resampling.BILINEAR)
    descriptors, positions = dense_root_sift(np.asarray(picture))
    return descriptors, positions / picture.size


def learn_words(files: np.ndarray, threads: Executor) -> faiss.Index:
    def draw(seed: int, file: Path) -> np.ndarray:
        descriptors = points_of(file)[0]
        quota = min(100 * WORDS // len(files) + 1, len(descriptors))
        return np.random.default_rng(seed).choice(descriptors, quota, replace=False)

    files = files[:: len(files) // MOST_SAMPLED + 1]
    clustering = faiss.Kmeans(128, WORDS, niter=15, min_points_per_centroid=1)
    clustering.train(np.vstack([*threads.map(draw, range(len(files)), files)]))
    return clustering.index


def hellinger_pyramid(file: Path, index: faiss.Index) -> np.ndarray:
    descriptors, places = points_of(file)
    words, parts = index.assign(descriptors, 1).ravel(), []
    for side in (1, 2, 4):
        cells = (places * side).astype(int) @ (1, side)
        parts.append(np.bincount(cells * WORDS + words, minlength=side * side * WORDS) * side)
    counts = np.hstack(parts, dtype=np.float32)
    return np.sqrt(counts / counts.sum())


def one_against_all(
    gram: np.ndarray, labels: np.ndarray, threads: Executor
) -> tuple[np.ndarray, np.ndarray]:
    """(n, classes) coefficients, and biases: libsvm on one matrix, far quicker than liblinear."""
    gram = np.float64(gram)

    def train(label: int) -> SVC:
        return SVC(kernel="precomputed", C=COST).fit(gram, labels == label)

    machines = list(threads.map(train, np.unique(labels)))
    coefficients = np.zeros((len(gram), len(machines)), np.float32)
    for column, machine in zip(coefficients.T, machines, strict=True):
        column[machine.support_] = machine.dual_coef_[0]
    return coefficients, np.hstack([machine.intercept_ for machine in machines])


def liblinear(
    vectors: sparse.csr_array,
    labels: np.ndarray,
    threads: Executor,
    classes: np.ndarray,
    dual: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """(entries, classes) weights, and biases, for more vectors than a Gram matrix can hold."""
    vectors = vectors.astype(np.float64)

    def train(label: int) -> LinearSVC:
        return LinearSVC(C=COST, dual=dual).fit(vectors, labels == label)

    machines = list(threads.map(train, classes))
    weights = np.vstack([machine.coef_ for machine in machines], dtype=np.float32)
    return weights.T, np.hstack([machine.intercept_ for machine in machines])


def main(root: Path, train: int, test: int | None, large: bool) -> None:
    files, labels, ranks = [], [], []
    for label, folder in enumerate(sorted(root.iterdir())):
        members = sorted(folder.glob("*.jpg"))
        random.Random(label).shuffle(members)
        members = members[: train + test] if test else members
        files += members
        labels += [label] * len(members)
        ranks += range(len(members))
    files, labels, training = np.array(files), np.array(labels), np.array(ranks) < train
    cores, truth = len(os.sched_getaffinity(0)), labels[~training]

    def encoded(files: np.ndarray, finish: Callable[[np.ndarray], Any]) -> list[Any]:
        def encode(batch: np.ndarray) -> Any:
            return finish(np.array([hellinger_pyramid(file, index) for file in batch]))

        batches = np.array_split(files, min(len(files), len(files) // AT_ONCE + cores))
        with threadpool_limits(1, "blas"):  # each thread has a core
            return list(threads.map(encode, batches))

    with ThreadPoolExecutor(cores, initializer=lambda: faiss.omp_set_num_threads(1)) as threads:
        index, known = learn_words(files[training], threads), labels[training]
        started = time.perf_counter()
        if large:
            vectors = sparse.vstack(encoded(files[training], sparse.csr_array))
            weights, biases = liblinear(vectors, known, threads, np.unique(known), dual=True)
        else:
            vectors = np.vstack(encoded(files[training], np.asarray))
            coefficients, biases = one_against_all(vectors @ vectors.T, known, threads)
            weights = vectors.T @ coefficients
        trained = time.perf_counter()
        winners = encoded(files[~training], lambda batch: (batch @ weights + biases).argmax(1))
    right = np.concatenate(winners) == truth
    result = {
        "accuracy": right.mean(),
        "mean_class_accuracy": np.mean(np.bincount(truth, right) / np.bincount(truth)),
        "seconds": {"train": trained - started, "test": time.perf_counter() - trained},
    }
    print(json.dumps(result))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--train", type=int, default=30, help="images a class")
    parser.add_argument("--test", type=int, help="images a class, at most")
    parser.add_argument("--large", action="store_true", help="train with liblinear")
    main(**vars(parser.parse_args()))
