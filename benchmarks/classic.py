"""The default pipeline from today's usual parts, on every core: VLFeat, FAISS and libsvm.

    python benchmarks/classic.py CALTECH101

It imports neither gpubof nor torch, and prints its accuracies as JSON.
"""

import argparse
import json
import os
import random
import time
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path

import faiss
import numpy as np
from PIL import Image
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits
from vlfeat import dense_root_sift

WORDS, COST, TESTED_AT_ONCE = 1024, 10, 64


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


def main(root: Path, train: int, test: int | None) -> None:
    files, labels, ranks = [], [], []
    for label, folder in enumerate(sorted(root.iterdir())):
        members = sorted(folder.glob("*.jpg"))
        random.Random(label).shuffle(members)
        members = members[: train + test] if test else members
        files += members
        labels += [label] * len(members)
        ranks += range(len(members))
    files, labels, training = np.array(files), np.array(labels), np.array(ranks) < train

    def predict(batch: np.ndarray) -> np.ndarray:
        return (np.array([hellinger_pyramid(f, index) for f in batch]) @ weights + biases).argmax(1)

    cores = len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(cores, initializer=lambda: faiss.omp_set_num_threads(1)) as threads:
        index = learn_words(files[training], threads)
        vectors = np.array([*threads.map(lambda f: hellinger_pyramid(f, index), files[training])])
        coefficients, biases = one_against_all(vectors @ vectors.T, labels[training], threads)
        weights, tested, truth = vectors.T @ coefficients, files[~training], labels[~training]
        started = time.perf_counter()
        batches = np.array_split(tested, min(len(tested), len(tested) // TESTED_AT_ONCE + cores))
        with threadpool_limits(1, "blas"):
            right = np.concatenate([*threads.map(predict, batches)]) == truth
    result = {
        "accuracy": right.mean(),
        "mean_class_accuracy": np.mean(np.bincount(truth, right) / np.bincount(truth)),
        "testing_seconds": time.perf_counter() - started,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--train", type=int, default=30, help="images a class")
    parser.add_argument("--test", type=int, help="images a class, at most")
    main(**vars(parser.parse_args()))
