"""Support vector machines, one for each class against the rest."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
import torch

from gpubof.classify import kernels, primal, support
from gpubof.classify.blocks import KernelSpec, finite, regroup
from gpubof.classify.channel_svm import ChannelSVM
from gpubof.classify.channels import ChannelPart, columns_of, shares_of
from gpubof.classify.costs import USUAL_COST
from gpubof.classify.dual import DualSolver
from gpubof.classify.normalise import NORMALISATIONS, Normalisation
from gpubof.classify.scratch import require_room, spilled
from gpubof.core import checks
from gpubof.core.errors import BadSetting, ResultWarning
from gpubof.core.learnt import require_tensor
from gpubof.core.ragged import upload
from gpubof.core.stage import defaults_of
from gpubof.encoding.base import VectorKind
from gpubof.ops.gram.block import Block
from gpubof.runtime.context import Context
from gpubof.runtime.devices import large_matrix, require_memory

MOST_DUAL = 20_000  # a count, not a share of memory, so that every machine chooses alike
_HOST = torch.device("cpu")


class SVM(ChannelSVM):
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

    With several channels the kernel is Σ wᵢKᵢ / Σ wᵢ. Each channel is normalised by itself, and has
    an automatic width of its own.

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
        The primal solver's limit, for its sweeps of coordinate descent and its steps of L-BFGS.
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
    channel_svms_ : list of SVM
        With several channels, one SVM without biases for each. The scores are the sum of theirs
        and `biases_`, and they hold the normalisations, widths, weights and support vectors.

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
    channel_svms_: list[ChannelSVM]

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
        working = gram * (1 + (self.kernel in kernels.DECAYING) + bool(self.channel_parts_))
        if self.kernel != "linear" and device.type != "cpu":
            working = max(working, vectors)  # a GPU commits the support vectors' matrix at once
        what = f"The {self.kernel} SVM's Gram matrix and vectors for {count:,} images"
        remedy = "Use fewer images or words, or classifier=linear_svm classifier.solver=primal."
        require_memory(what, vectors + working, device, remedy)
        require_memory(what, gram, _HOST, remedy)

    def check_learnt(self) -> None:
        super().check_learnt()
        classes = len(self.classes_)
        require_tensor("SVM.biases_", self.biases_, (classes,))
        if not self.channel_parts_:
            self._check_kernel()
            return
        found = [(svm.kernel, len(svm.classes_), svm.n_features_in_) for svm in self.channel_svms_]
        if found != [(self.kernel, classes, part.length) for part in self._channels]:
            raise ValueError("SVM.channel_svms_ do not suit its channels")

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
        if self.channel_parts_:
            self.channel_svms_ = [self._for_channel(part) for part in self._channels]
        else:
            self._choose_normalisation(kind)
        self.solver_ = self.solver_for(len(label_indices))
        if self.solver_ == "primal":
            stopped, limit = self._learn_primal(batches, label_indices, context), "max_primal_steps"
        else:
            stopped, limit = self._learn_dual(batches, label_indices, context), "max_steps"
        for svm in vars(self).get("channel_svms_", ()):
            svm.biases_ = torch.zeros_like(self.biases_)
        if stopped:
            warnings.warn(
                f"the SVM has not converged for {stopped} of {len(self.classes_)} classes: "
                f"it stopped after classifier.{limit}={getattr(self, limit)}",
                ResultWarning,
                stacklevel=2,
            )

    def _for_channel(self, part: ChannelPart) -> ChannelSVM:
        svm = SVM(**{name: getattr(self, name) for name in defaults_of(SVM)})
        svm.classes_, svm.n_features_in_ = self.classes_, int(part.length)
        svm._choose_normalisation(part.kind)
        svm.refuses_negative_ = svm.needs_non_negative(part.kind)
        return svm

    @property
    def _pieces(self) -> list[tuple[ChannelSVM, slice, float]]:
        """Each channel's SVM, columns and share. With one channel, that SVM is this one."""
        if not (channels := self._channels):
            return [(self, slice(None), 1.0)]
        return list(zip(self.channel_svms_, columns_of(channels), shares_of(channels), strict=True))

    def _scores(self, vectors: torch.Tensor, context: Context) -> torch.Tensor:
        if not self.channel_parts_:
            return super()._scores(vectors, context)
        scores = (svm._scores(vectors[:, columns], context) for svm, columns, _ in self._pieces)
        return sum(scores, self.biases_)

    def terms(
        self, vectors: torch.Tensor, label_index: int
    ) -> tuple[torch.Tensor, torch.Tensor] | None:
        if self.kernel != "linear":
            return None
        terms = [
            svm._spec.normalisation(vectors[:, columns]) * svm.weights_[label_index]
            for svm, columns, _ in self._pieces
        ]
        return torch.cat(terms, 1), self.biases_[label_index].expand(len(vectors))

    def _joined_blocks(self, batches: Iterable[torch.Tensor], backend: str) -> Iterator[Block]:
        """Blocks whose products are the linear kernel, with all the channels side by side."""
        pieces = self._pieces
        if len(pieces) == 1:
            yield from self._spec.blocks(batches, backend, paired=False)
            return
        whole = KernelSpec(Normalisation(), non_negative=all(p[0].non_negative_ for p in pieces))
        for vectors in regroup(batches, paired=False):
            parts = [
                svm._spec.normalisation(vectors[:, columns]).mul_(share**0.5)
                for svm, columns, share in pieces
            ]
            yield finite(whole.block(torch.cat(parts, 1), backend))

    def _learn_primal(
        self, batches: Iterable[torch.Tensor], label_indices: torch.Tensor, context: Context
    ) -> int:
        """Returns the number of classes that have not converged, as `_learn_dual` does."""
        length, classes, steps = self.n_features_in_, len(self.classes_), int(self.max_primal_steps)
        reserved = primal.memory_needed(len(label_indices), length, classes)
        blocks = self._joined_blocks(batches, context.backend)
        with spilled(blocks, label_indices.device, reserved) as scratch:
            balanced = self.class_weight == "balanced"
            solver = primal.PrimalSolver(
                scratch, length, label_indices, classes, balanced, context.seed
            )
            if self.C == "auto":
                self.C_, held_out = solver.choose_cost(steps)
            else:
                self.C_, held_out = float(self.C), solver.held_out(float(self.C), steps)
            unconverged = solver.solve(self.C_, steps)
            weights, self.biases_ = solver.solution()
            # Where no point could be spared, the training points' own scores serve.
            held_out = held_out or solver.scored(np.arange(len(label_indices)))
        self._calibrate(held_out, label_indices.cpu().numpy())
        for svm, columns, share in self._pieces:
            svm.weights_ = weights[:, columns] * share**0.5
        return unconverged

    def _learn_dual(
        self, batches: Iterable[torch.Tensor], label_indices: torch.Tensor, context: Context
    ) -> int:
        device, targets = label_indices.device, label_indices.cpu().numpy()
        pieces = self._pieces
        blocks: list[list[Block]] = [[] for _ in pieces]
        for vectors in regroup(batches):
            for (svm, columns, _), own in zip(pieces, blocks, strict=True):
                own.append(finite(svm._spec.block(vectors[:, columns], context.backend)))
        gram = self._mean_gram_matrix(blocks, device, context).cpu().numpy()
        balanced = self.class_weight == "balanced"
        solver = DualSolver(gram, targets, len(self.classes_), balanced, int(self.max_steps))
        self.C_ = solver.choose_cost(context.seed) if self.C == "auto" else float(self.C)
        svms = solver.train(self.C_)
        self._calibrate(solver.held_out(self.C_, svms, context.seed), targets)
        coefficients = np.stack([svm.coefficients for svm in svms], 1, dtype=np.float32)
        self.biases_ = upload(np.array([svm.bias for svm in svms], np.float32), device)
        for (svm, _, share), own in zip(pieces, blocks, strict=True):
            svm._keep(own, coefficients * np.float32(share), device)
        return sum(not svm.converged for svm in svms)

    def _mean_gram_matrix(
        self, blocks: list[list[Block]], device: torch.device, context: Context
    ) -> torch.Tensor:
        """The weighted mean of the channels' matrices, which a cache may hold and so stay whole."""
        if not self.channel_parts_:
            return self._gram_matrix(blocks[0], 0, device, context)
        count = sum(map(len, blocks[0]))
        mean = large_matrix(count, count, device).zero_()
        for index, (svm, _, share) in enumerate(self._pieces):
            mean.add_(svm._gram_matrix(blocks[index], index, device, context), alpha=share)
        return mean
