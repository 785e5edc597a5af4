"""Every kernel and classifier beside scikit-learn, with the quickest library for each distance."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import faiss
import numpy as np
import torch
import vlfeat
from classic import COST, liblinear, one_against_all
from harness import Race, close, one_thread, race, timed
from inputs import Inputs, textures
from page import Page
from scipy.sparse import csr_array
from sklearn.metrics import pairwise
from sklearn.naive_bayes import MultinomialNB

from gpubof import SVM, BagOfFeatures, Histogram, Images, NaiveBayes, Vocabulary
from gpubof.classify import kernels
from gpubof.classify.blocks import all_pair_sums
from gpubof.classify.predictions import as_decisions
from gpubof.runtime.threads import allowed_cores

CLASSES, PRIMAL_TARGET = 20, 3  # for the primal solvers
SAMPLE = 64  # vectors, of a matrix that would take a peer minutes
Distance = Callable[[np.ndarray, np.ndarray], np.ndarray]

_SQUARED = {"scikit-learn": lambda rows, columns: 2 - 2 * pairwise.linear_kernel(rows, columns)}
_MANHATTAN = {
    "scikit-learn": pairwise.manhattan_distances,
    "VLFeat": partial(vlfeat.distances, vlfeat.L1),
    "FAISS": partial(faiss.pairwise_distances, metric=faiss.METRIC_L1),
}
_CHI2 = {
    "scikit-learn": lambda rows, columns: -pairwise.additive_chi2_kernel(rows, columns),
    "VLFeat": partial(vlfeat.distances, vlfeat.CHI2),
}
# Each kernel is a function of a distance between shares, or between their square roots.
KERNELS: dict[str, tuple[bool, dict[str, Distance]]] = {
    "linear": (True, _SQUARED),
    "gaussian": (True, _SQUARED),
    "htrbf": (True, _MANHATTAN),
    "intersection": (False, _MANHATTAN),
    "chi2": (False, _CHI2),
}


class Problem(NamedTuple):
    train: np.ndarray  # counts
    labels: np.ndarray
    test: np.ndarray

    def __str__(self) -> str:
        return "{:,} × {:,}".format(*self.train.shape)

    def part(self, members: np.ndarray) -> "Problem":
        return Problem(self.train[members], self.labels[members], self.test)


def photographs(inputs: Inputs) -> Problem:
    classes = inputs.classes[: inputs.size(None, 4)]
    each = [members[: inputs.size(30, 20)] for members in classes]
    labels = np.repeat(np.arange(len(each)), list(map(len, each)))
    paths = [path for members in each for path in members]
    vocabulary = Vocabulary(inputs.size(1024, 64), 30, 5)
    model = BagOfFeatures(vocabulary=vocabulary, device="cpu").fit(paths[::10])
    others = [path for members in classes for path in members[-inputs.size(10, 5) :]]
    return Problem(model.transform(paths), labels, model.transform(others))


def many_textures(inputs: Inputs) -> Problem:
    """Orderless bags, since a pyramid's vectors would not fit in memory."""
    each, vocabulary = inputs.size(5000, 50), Vocabulary(inputs.size(1024, 64), 30, 5)
    pictures = list(textures(CLASSES, each))
    model = BagOfFeatures(vocabulary=vocabulary, encoding=Histogram(levels=0), device="cpu")
    vectors = model.fit(pictures[:: each // 50]).transform(Images.of(pictures))
    return Problem(vectors, np.arange(CLASSES).repeat(each), vectors)


def mapped(kernel: str, counts: np.ndarray) -> np.ndarray:
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1e-9)
    return np.sqrt(shares, out=shares) if KERNELS[kernel][0] else shares


def kernel_values(kernel: str, distances: np.ndarray, svm: SVM) -> np.ndarray:
    return np.exp(-svm.rho_ * distances) if kernel in kernels.DECAYING else 1 - distances / 2


def our_distances(kernel: str, counts: np.ndarray) -> np.ndarray:
    normalise = "hellinger" if kernel in kernels.EUCLIDEAN else "l1"
    spec = kernels.spec_of(kernel, normalise, True, 0.5, 1.0)
    blocks = list(spec.blocks([torch.from_numpy(counts)], "fused"))
    sums = all_pair_sums(blocks, spec.term, torch.device("cpu"), "fused")
    return kernels.distances(sums, sums.diagonal(), sums.diagonal()).numpy()


def kernel_machine(kernel: str, problem: Problem) -> tuple[Race, Race, Race]:
    """The Gram matrix, fitting and predicting. The peer's are summed from their steps."""
    (counts, labels, tests), peers = problem, KERNELS[kernel][1]
    matrix = timed(partial(our_distances, kernel, counts))
    fitting = timed(lambda: SVM(kernel).fit(counts, labels))
    svm = fitting.result
    predicting = timed(partial(svm.decision_function, tests))

    train, test = (timed(partial(mapped, kernel, part), compiles=False) for part in (counts, tests))
    scaled = kernel not in kernels.EUCLIDEAN and len(counts) > SAMPLE
    span = slice(None, None, -(-len(counts) // SAMPLE) if scaled else 1)
    sample = np.ascontiguousarray(train.result[span])
    with one_thread() if scaled else nullcontext():
        times = {name: timed(partial(f, sample, sample), False) for name, f in peers.items()}
    name = min(times, key=lambda name: times[name].seconds)
    a_pair = times[name].seconds / len(sample) ** 2 / allowed_cores()
    gram = train.seconds + (a_pair * len(counts) ** 2 / 2 if scaled else times[name].seconds)
    same_matrix = all(close(matrix.result[span, span], t.result, 1e-3) for t in times.values())

    def solve() -> tuple[np.ndarray, np.ndarray]:
        with ThreadPoolExecutor(allowed_cores()) as threads:
            values = kernel_values(kernel, matrix.result, svm)
            coefficients, biases = one_against_all(values, labels, threads)
        return train.result.T @ coefficients if kernel == "linear" else coefficients, biases

    def score(rows: np.ndarray) -> np.ndarray:
        if kernel != "linear":
            rows = kernel_values(kernel, peers[name](rows, train.result), svm)
        return as_decisions(rows @ solved.result[0] + solved.result[1])

    solved, tested = timed(solve, compiles=False), test.result[: 4 if scaled else None]
    scored = timed(partial(score, tested), compiles=False)
    scoring = a_pair * len(counts) * len(tests) if scaled else scored.seconds
    same_scores = close(predicting.result[: len(tested)], scored.result, 0.02)
    return (
        Race(matrix.seconds, name, gram, same_matrix, scaled),
        Race(fitting.seconds, f"{name}, libsvm", gram + solved.seconds, same_scores, scaled),
        Race(predicting.seconds, f"{name}, NumPy", test.seconds + scoring, same_scores, scaled),
    )


def primal(problem: Problem) -> Race:
    """liblinear's better solver, on sparse vectors. Of many, it learns only one class a core."""
    counts, labels, _ = problem
    classes, cores = np.unique(labels), allowed_cores()
    learnt = classes[: cores if len(counts) > 10_000 else None]
    ours = timed(lambda: SVM(solver="primal").fit(counts, labels))
    sparse = timed(lambda: csr_array(mapped("linear", counts)), compiles=False)

    def solve(dual: bool) -> tuple[np.ndarray, np.ndarray]:
        with ThreadPoolExecutor(cores) as threads:
            return liblinear(sparse.result, labels, threads, learnt, dual)

    solved = min((timed(partial(solve, d), False) for d in (True, False)), key=lambda t: t.seconds)
    signs = np.where(labels[:, None] == learnt, 1, -1)

    def objective(weights: np.ndarray, biases: np.ndarray) -> float:
        hinges = (1 - signs * (sparse.result @ weights.astype(np.float64) + biases)).clip(0)
        return float(np.square(weights, dtype=np.float64).sum() / 2 + COST * (hinges**2).sum())

    svm, own = ours.result, slice(len(learnt))
    weights, biases = svm.weights_[own].numpy(), svm.biases_[own].numpy()
    as_low = objective(weights.T, biases) <= 1.00002 * objective(*solved.result)
    seconds = sparse.seconds + solved.seconds * len(classes) / len(learnt)
    scaled = len(learnt) < len(classes)
    return Race(ours.seconds, "`LinearSVC`", seconds, as_low, scaled)


def bayes(problem: Problem) -> tuple[Race, Race]:
    (counts, labels, tests), ours, theirs = problem, NaiveBayes(), MultinomialNB()
    fitting = race(
        partial(ours.fit, counts, labels),
        {"`MultinomialNB`": partial(theirs.fit, counts, labels)},
        lambda a, b: np.array_equal(a.classes_, b.classes_),
    )
    return fitting, race(
        partial(ours.predict, tests),
        {"`MultinomialNB`": partial(theirs.predict, tests)},
        lambda a, b: np.mean(a == b) > 0.99,
    )


def run(inputs: Inputs, page: Page) -> None:
    usual, many = photographs(inputs), many_textures(inputs)
    page.heading("Kernels and classifiers")
    page.text(
        f"""Every core, from counts, with equal matrices and scores on both sides. Columns are
        training vectors × entries; predictions are of {len(usual.test):,} and {len(many.test):,}
        vectors. Each distance's peer is the quickest of scikit-learn, VLFeat and FAISS; where
        scaled, it is from {SAMPLE} vectors, and is granted symmetry and perfect use of the cores.
        `LinearSVC` is scaled from one class a core. The primal SVM's time includes its calibration,
        and its objective must be within 0.002% of the peer's, or lower."""
    )
    page.table("operation", "peer", str(usual), str(many))
    for kernel in KERNELS:
        matrix, fit, prediction = kernel_machine(kernel, usual)
        if kernel != "gaussian":  # whose matrix is the linear one's
            page.races(f"{kernel} Gram matrix", [matrix, None])
        page.races(f"{kernel} SVM, fit", [fit, None])
        page.races(f"{kernel} SVM, predict", [prediction, None])
    some = usual.part(usual.labels < CLASSES)
    fits = primal(some)._replace(note=str(some)), primal(many)
    page.races("primal SVM, fit", fits, PRIMAL_TARGET)
    fits, predictions = zip(*map(bayes, (usual, many)), strict=True)
    page.races("Naive Bayes, fit", fits)
    page.races("Naive Bayes, predict", predictions)
