"""Support vector machines, one for each class against the rest."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch

from gpubof.classify import kernels, primal, support
from gpubof.classify.base import StreamingClassifier
from gpubof.classify.blocks import KernelSpec, all_pair_sums, weighted_sums
from gpubof.classify.costs import USUAL_COST
from gpubof.classify.dual import DualSolver
from gpubof.classify.normalise import NORMALISATIONS
from gpubof.classify.scratch import require_room, spilled
from gpubof.core import checks
from gpubof.core.errors import BadSetting, ResultWarning
from gpubof.core.learnt import require_tensor
from gpubof.core.ragged import upload
from gpubof.encoding.base import VectorKind
from gpubof.ops.gram.block import Block, padded_table
from gpubof.ops.gram.dense import Dense
from gpubof.ops.gram.reference import PRODUCT
from gpubof.runtime.context import Context
from gpubof.runtime.devices import require_memory
from gpubof.runtime.precision import full_precision

MOST_DUAL = 20_000  # a count, not a share of memory, so that every machine chooses alike
_MAX_OFFSET = 0.99  # a mean vector with this share of the squared lengths costs two digits
_HOST = torch.device("cpu")


class SVM(StreamingClassifier):
    """One support vector machine for each class against all the others.

    ============  ==========================  ===========================================
    kernel        K(x, y)                     normalise="auto"
    ============  ==========================  ===========================================
    linear        x·y                         the encoder's map: Hellinger for histograms
    gaussian      exp(−‖x − y‖² / 2σ²)        the same
    htrbf         exp(−ρ·Σ|xᵃ − yᵃ|ᵇ)         L1
    intersection  Σ min(x, y)                 L1
    chi2          exp(−ρ·Σ(x − y)²/(x + y))   L1
    ============  ==========================  ===========================================

    Parameters
    ----------
    kernel : {"linear", "gaussian", "htrbf", "intersection", "chi2"}, default "linear"
        See the table. "htrbf" is the heavy-tailed kernel.
    C : float or "auto", default 10
        The cost of a margin error. It is divided by the mean of K(x, x), so the vectors' scale does
        not matter. "auto" validates 0.1, 1, 10, 100 and 1000 within the training set.
    normalise : {"auto", "hellinger", "l2", "l1", "none"}, default "auto"
        What is done to each vector first. "hellinger" is L1 and then a signed square root.
    sigma : float or "auto", default "auto"
        The Gaussian kernel's σ. "auto" is the mean distance between normalised training vectors.
    rho : float or "auto", default "auto"
        ρ of the heavy-tailed and χ² kernels. "auto" is 1 over the mean, between training vectors,
        of the sum that it multiplies.
    a, b : float, default 0.5 and 1
        The heavy-tailed kernel's exponents, with 0 < a ≤ 1 and 0 < b ≤ 2.
    solver : {"auto", "dual", "primal"}, default "auto"
        The dual solves libsvm's problem on an (n, n) Gram matrix. The primal, for the linear kernel
        only, minimises the squared hinge and streams the vectors from a scratch file. "auto" is the
        dual, but the primal for the linear kernel on more than 20,000 vectors.
    max_steps : int, default 1000000
        The dual solver's limit for each class. A solver that reaches its limit warns.
    max_primal_steps : int, default 1000
        The primal solver's limit. Each step reads the vectors twice.
    class_weight : {None, "balanced"}, default None
        "balanced" weights each class's SVM as scikit-learn does a binary problem: C is multiplied
        by n / 2m for a point on a side that has m of the n points.

    Attributes
    ----------
    C_, solver_, normalise_, sigma_, rho_
        The values that were used. Kernels without a width lack the last two.
    biases_ : torch.Tensor
        (classes,).
    weights_ : torch.Tensor
        (classes, D) weights of the normalised vectors, for the linear kernel.
    support_ : torch.Tensor or dict
        For the other kernels, the normalised support vectors as the rows of a matrix: a tensor, or
        the arrays `indptr`, `indices` and `data` of a CSR matrix.
    coefficients_ : torch.Tensor
        (support vectors, classes) dual coefficients, signed by label.

    References
    ----------
    Cortes and Vapnik, "Support-vector networks", Machine Learning 20, 1995.
    Chapelle, Haffner and Vapnik, "Support vector machines for histogram-based image
    classification", IEEE Transactions on Neural Networks 10, 1999 (the heavy-tailed kernel).

    Examples
    --------
    >>> from gpubof import SVM
    >>> counts = [[5, 1, 2], [6, 0, 1], [1, 5, 2], [0, 7, 3]]
    >>> svm = SVM("chi2").fit(counts, ["cat", "cat", "dog", "dog"])
    >>> svm.predict([[9, 1, 3]]).tolist()
    ['cat']
    """

    takes_multi_label = True

    C_: float
    solver_: str
    normalise_: str
    non_negative_: bool  # whether the encoder promised that no entry is negative
    sigma_: float
    rho_: float
    biases_: torch.Tensor
    weights_: torch.Tensor
    support_: support.SupportVectors
    coefficients_: torch.Tensor
    own_sums_: torch.Tensor  # of the kernel's term, between each support vector and itself
    centre_: torch.Tensor  # the mean normalised vector, if it is so long that it is subtracted

    def __init__(
        self,
        kernel: str = "linear",
        C: float | str = USUAL_COST,
        normalise: str = "auto",
        sigma: float | str = "auto",
        rho: float | str = "auto",
        a: float = 0.5,
        b: float = 1.0,
        solver: str = "auto",
        max_steps: int = 1_000_000,
        max_primal_steps: int = 1000,
        class_weight: str | None = None,
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.normalise = normalise
        self.sigma = sigma
        self.rho = rho
        self.a = a
        self.b = b
        self.solver = solver
        self.max_steps = max_steps
        self.max_primal_steps = max_primal_steps
        self.class_weight = class_weight

    def check(self) -> None:
        checks.choice("kernel", self.kernel, kernels.KERNELS)
        checks.choice("normalise", self.normalise, ["auto", *NORMALISATIONS])
        checks.choice("solver", self.solver, ["auto", "dual", "primal"])
        checks.choice("class_weight", self.class_weight, [None, "balanced"])
        for key in ("C", "sigma", "rho"):
            checks.positive(key, getattr(self, key), also=["auto"])
        for key in ("max_steps", "max_primal_steps"):
            checks.integer(key, getattr(self, key), 1, 2**62)
        checks.fraction("a", self.a)
        if not (checks.is_number(self.b) and 0 < self.b <= 2):  # past 2 it is no kernel
            raise BadSetting("b", self.b, "a number above 0 and at most 2")
        if self.solver == "primal" and self.kernel != "linear":
            raise BadSetting("solver", self.solver, f"auto or dual with kernel={self.kernel}")

    def check_problem(
        self, kind: VectorKind, count: int, length: int, device: torch.device
    ) -> None:
        if self.solver_for(count) == "primal":
            require_room(count, length)
            # Before `fit` has seen the labels, all that is known is that there are two classes.
            classes = len(self.classes_) if "classes_" in vars(self) else 2
            what = f"The primal SVM for {count:,} vectors of {length:,} entries"
            size = primal.memory_needed(count, length, classes)
            require_memory(what, size, device, "Use fewer images, classes or words.")
            return
        spec = kernels.spec_of(self.kernel, "none", kind.non_negative, self.a, self.b)
        vectors, gram = 4 * count * spec.normalisation.length(length), 4 * count**2
        working = 2 * gram if self.kernel in kernels.DECAYING else gram
        if self.kernel != "linear" and device.type != "cpu":
            working = max(working, vectors)  # a GPU commits the support vectors' matrix at once
        what = f"The {self.kernel} SVM's Gram matrix and vectors for {count:,} images"
        remedy = "Use fewer images or words, or classifier=linear_svm classifier.solver=primal."
        require_memory(what, vectors + working, device, remedy)
        require_memory(what, gram, _HOST, remedy)

    def check_learnt(self) -> None:
        super().check_learnt()
        checks.choice("normalise_", self.normalise_, list(NORMALISATIONS))
        classes, length, spec = len(self.classes_), self.n_features_in_, self._spec
        require_tensor("SVM.biases_", self.biases_, (classes,))
        if spec.centre is not None:
            require_tensor("SVM.centre_", self.centre_, (length,))
        if self.kernel == "linear":
            require_tensor("SVM.weights_", self.weights_, (classes, length))
            return
        require_tensor("SVM.coefficients_", self.coefficients_, (None, classes))
        count = len(self.coefficients_)
        require_tensor("SVM.own_sums_", self.own_sums_, (count,))
        if not support.has_shape(self.support_, count, spec.normalisation.length(length)):
            raise ValueError(f"SVM.support_ is not a matrix of {count} support vectors")
        if self.kernel in kernels.DECAYING and not self.rho_ >= 0:
            raise ValueError(f"SVM.rho_ is {self.rho_}")

    @classmethod
    def migrate(cls, settings: dict[str, Any], learnt: dict[str, Any], format: int) -> None:
        if format == 1 and "support_" in learnt:
            learnt["support_"] = support.from_format_1(learnt["support_"])

    def solver_for(self, count: int) -> str:
        """The solver that is used for `count` training vectors: "dual" or "primal"."""
        if self.solver != "auto":
            return self.solver
        return "primal" if self.kernel == "linear" and count > MOST_DUAL else "dual"

    def for_warm_up(self, count: int) -> Self:
        copy = super().for_warm_up(count)
        copy.solver = self.solver_for(count)
        return copy

    def needs_non_negative(self, kind: VectorKind) -> bool:
        signed = kernels.spec_of(self.kernel, "none", False, self.a, self.b)
        return kind.non_negative and signed.normalisation.split

    def learn_batches(
        self,
        batches: Iterable[torch.Tensor],
        label_indices: torch.Tensor,
        kind: VectorKind,
        context: Context,
    ) -> None:
        suited = kind.normalisation if self.kernel in kernels.EUCLIDEAN else "l1"
        self.normalise_ = suited if self.normalise == "auto" else self.normalise
        self.non_negative_ = kind.non_negative
        self.solver_ = self.solver_for(len(label_indices))
        blocks = self._spec.blocks(batches, context.backend, paired=self.solver_ == "dual")
        if self.solver_ == "primal":
            stopped, limit = self._learn_primal(blocks, label_indices, context), "max_primal_steps"
        else:
            stopped, limit = self._learn_dual(list(blocks), label_indices, context), "max_steps"
        if stopped:
            warnings.warn(
                f"the SVM has not converged for {stopped} of {len(self.classes_)} classes: "
                f"it stopped after classifier.{limit}={getattr(self, limit)}",
                ResultWarning,
                stacklevel=2,
            )

    @full_precision()
    def _scores(self, vectors: torch.Tensor, context: Context) -> torch.Tensor:
        spec, backend = self._spec, context.backend
        block = spec.block(vectors, backend)
        if self.kernel == "linear":
            table = self.prepared("table", lambda: padded_table(self.weights_.T))
            return block.times(table, len(self.biases_)) + self.biases_
        parts = self.prepared(
            type(block),
            lambda: support.to_blocks(self.support_, block.shape[1], type(block), vectors.device),
        )
        sums = torch.cat([part.pair_sums(block, spec.term, backend) for part in parts])
        if self.kernel in kernels.DECAYING:
            sums = self._decay(kernels.distances(sums, self.own_sums_, block.own_sums(spec.term)))
        return torch.addmm(self.biases_, sums.T, self.coefficients_)

    def terms(
        self, vectors: torch.Tensor, label_index: int
    ) -> tuple[torch.Tensor, torch.Tensor] | None:
        if self.kernel != "linear":
            return None
        terms = self._spec.normalisation(vectors) * self.weights_[label_index]
        return terms, self.biases_[label_index].expand(len(vectors))

    @property
    def _spec(self) -> KernelSpec:
        spec = kernels.spec_of(self.kernel, self.normalise_, self.non_negative_, self.a, self.b)
        return replace(spec, centre=vars(self).get("centre_"))

    def _learn_primal(
        self, blocks: Iterable[Block], label_indices: torch.Tensor, context: Context
    ) -> int:
        """Returns the number of classes that have not converged, as `_learn_dual` does."""
        length, classes, steps = self.n_features_in_, len(self.classes_), int(self.max_primal_steps)
        reserved = primal.memory_needed(len(label_indices), length, classes)
        with spilled(blocks, label_indices.device, reserved) as scratch:
            balanced = self.class_weight == "balanced"
            solver = primal.PrimalSolver(scratch, length, label_indices, classes, balanced)
            if self.C == "auto":
                self.C_, held_out = solver.choose_cost(steps, context.seed)
            else:
                self.C_, held_out = float(self.C), None
            solver.solve(self.C_, steps)
            (self.weights_, self.biases_), unconverged = solver.solution(), solver.unconverged
            held_out = held_out or solver.held_out(self.C_, context.seed)
        self._calibrate(held_out, label_indices.cpu().numpy())
        return unconverged

    def _learn_dual(
        self, blocks: list[Block], label_indices: torch.Tensor, context: Context
    ) -> int:
        device, targets = label_indices.device, label_indices.cpu().numpy()
        if self.kernel in kernels.DECAYING and self._spec.term == PRODUCT:
            self._centre(blocks, device)
        gram, own_sums = self._gram_matrix(blocks, device, context)
        balanced = self.class_weight == "balanced"
        solver = DualSolver(gram, targets, len(self.classes_), balanced, int(self.max_steps))
        self.C_ = solver.choose_cost(context.seed) if self.C == "auto" else float(self.C)
        svms = solver.train(self.C_)
        self._calibrate(solver.held_out(self.C_, svms, context.seed), targets)
        coefficients = np.stack([svm.coefficients for svm in svms], 1, dtype=np.float32)
        self.biases_ = upload(np.array([svm.bias for svm in svms], np.float32), device)
        if self.kernel == "linear":
            table = weighted_sums(blocks, upload(coefficients, device), self.n_features_in_)
            self.weights_ = self.prepared("table", lambda: table).T[: len(svms)]
        else:
            used = np.count_nonzero(coefficients, 1) > 0
            used[0] |= not used.any()  # a C that underflows leaves no support vector
            self.support_ = support.from_blocks(blocks, used)
            self.coefficients_ = upload(coefficients[used], device)
            self.own_sums_ = own_sums[upload(np.flatnonzero(used), device)]
        return sum(not svm.converged for svm in svms)

    def _gram_matrix(
        self, blocks: list[Block], device: torch.device, context: Context
    ) -> tuple[np.ndarray, torch.Tensor]:
        """K on the host, and the vectors' own sums on the device. Chooses the kernel's width."""
        spec = self._spec
        gram = context.remember(
            "gram",
            (repr(spec), context.backend, device.type),
            lambda: all_pair_sums(blocks, spec.term, device, context.backend),
        ).to(device)
        own_sums = gram.diagonal().clone()
        if self.kernel in kernels.DECAYING:
            gram = kernels.distances(gram, own_sums, own_sums)
            self._choose_width(gram, own_sums)
            self._decay(gram)
        return gram.cpu().numpy(), own_sums

    def _centre(self, blocks: list[Block], device: torch.device) -> None:
        """A common offset changes no distance, but a large one uses up float32's digits."""
        length, count = self.n_features_in_, sum(map(len, blocks))
        factors = torch.full((count, 1), 1 / count, dtype=torch.float32, device=device)
        mean = weighted_sums(blocks, factors, length)[:, 0].clone()
        mean_square = torch.cat([block.own_sums(PRODUCT) for block in blocks]).mean()
        if mean.square().sum() > _MAX_OFFSET * mean_square:
            self.centre_ = mean
            for index, block in enumerate(blocks):
                blocks[index] = Dense(block.dense() - mean)

    def _choose_width(self, distances: torch.Tensor, own: torch.Tensor) -> None:
        if self.kernel == "gaussian":
            auto = self.sigma == "auto"
            self.sigma_ = kernels.mean_distance(distances, own, True) if auto else float(self.sigma)
            self.rho_ = 0.5 / self.sigma_ / self.sigma_
        elif self.rho == "auto":
            self.rho_ = 1 / kernels.mean_distance(distances, own, False)
        else:
            self.rho_ = float(self.rho)

    def _decay(self, distances: torch.Tensor) -> torch.Tensor:
        return distances.mul_(-min(self.rho_, torch.finfo(torch.float32).max)).exp_()
