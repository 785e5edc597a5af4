import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import torch

from gpubof.classify import dual, kernels
from gpubof.classify.base import StreamingClassifier
from gpubof.classify.blocks import (
    Block,
    Space,
    all_pair_sums,
    pair_sums,
    regroup,
    restored,
    spans_of,
    stored,
    weighted_sums,
    widened,
)
from gpubof.classify.costs import USUAL_COST
from gpubof.classify.normalise import NORMALISATIONS
from gpubof.classify.primal import Primal
from gpubof.classify.scratch import require_room, spilled
from gpubof.core import checks
from gpubof.core.errors import BadSetting, ResultWarning
from gpubof.encoding.base import VectorKind
from gpubof.ops.gram.cpu import Sparse
from gpubof.ops.gram.reference import PRODUCT, Dense
from gpubof.runtime.context import DEFAULT_CONTEXT, Context
from gpubof.runtime.devices import require_memory
from gpubof.runtime.precision import full_precision

MOST_DUAL = 20_000  # a count, not a share of memory, so that every machine chooses alike
_WORTH_PRUNING = 0.9  # the share of support vectors below which the other vectors are dropped
_MOST_OFFSET = 0.99  # the mean vector's share of the squared lengths, when two digits are lost
_HOST = torch.device("cpu")


class SVM(StreamingClassifier):
    """One support vector machine for each class against all the others.

    kernel        K(x, y)                  normalise="auto"
    linear        x·y                      the encoder's map: Hellinger for histograms
    gaussian      exp(−‖x − y‖² / 2σ²)     the same
    htrbf         exp(−ρ·Σ|xᵃ − yᵃ|ᵇ)      L1
    intersection  Σ min(x, y)              L1
    chi2          exp(−ρ·Σ(x − y)²/(x + y))  L1

    σ and 1/ρ default to the mean distance between training vectors. C is relative to the mean of
    K(x, x), and "auto" validates it within the training set. `solver="auto"` is the dual, but the
    primal for the linear kernel on more than 20,000 vectors.
    """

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

    def check(self) -> None:
        checks.choice("kernel", self.kernel, kernels.KERNELS)
        checks.choice("normalise", self.normalise, ["auto", *NORMALISATIONS])
        checks.choice("solver", self.solver, ["auto", "dual", "primal"])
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
            return
        space = kernels.space_of(self.kernel, "none", kind.non_negative, self.a, self.b)
        vectors = 4 * count * length * (2 if space.normalisation.split else 1)
        gram, copies = 4 * count**2, 2 if self.kernel in kernels.DECAYING else 1
        what = f"The {self.kernel} SVM's Gram matrix and vectors for {count:,} images"
        remedy = "Use fewer images or words, or classifier=linear_svm classifier.solver=primal."
        require_memory(what, vectors + copies * gram, device, remedy)
        require_memory(what, gram, _HOST, remedy)

    def for_warm_up(self, count: int) -> Self:
        copy = super().for_warm_up(count)
        copy.solver = self.solver_for(count)
        return copy

    def learn_batches(
        self,
        batches: Iterable[torch.Tensor],
        numbers: torch.Tensor,
        kind: VectorKind,
        context: Context,
    ) -> None:
        suited = kind.normalisation if self.kernel in kernels.EUCLIDEAN else "l1"
        self.normalise_ = suited if self.normalise == "auto" else self.normalise
        self.non_negative_ = kind.non_negative
        self.solver_ = self.solver_for(len(numbers))
        blocks = self._space.blocks(batches, context.backend, paired=self.solver_ == "dual")
        if self.solver_ == "primal":
            stopped, limit = self._learn_primal(blocks, numbers, context), "max_primal_steps"
        else:
            stopped, limit = self._learn_dual(list(blocks), numbers, context), "max_steps"
        if stopped:
            warnings.warn(
                f"the SVM has not converged for {stopped} of {len(self.classes_)} classes: "
                f"it stopped after classifier.{limit}={getattr(self, limit)}",
                ResultWarning,
                stacklevel=2,
            )

    @full_precision()
    def scores(self, vectors: torch.Tensor, context: Context = DEFAULT_CONTEXT) -> torch.Tensor:
        space = self._space
        block = space.block(vectors, context.backend)
        if self.kernel == "linear":
            table = self.prepared("table", lambda: widened(self.weights_.T))
            return block.times(table, len(self.biases_)) + self.biases_
        support = self._support(space.is_sparse(vectors.device, context.backend))
        sums = torch.cat([pair_sums(part, block, space.term, context.backend) for part in support])
        if self.kernel in kernels.DECAYING:
            sums = self._decay(kernels.distances(sums, self.own_sums_, block.own_sums(space.term)))
        return torch.addmm(self.biases_, sums.T, self.coefficients_)

    def needs_non_negative(self, kind: VectorKind) -> bool:
        signed = kernels.space_of(self.kernel, "none", False, self.a, self.b)
        return kind.non_negative and signed.normalisation.split

    @property
    def _space(self) -> Space:
        space = kernels.space_of(self.kernel, self.normalise_, self.non_negative_, self.a, self.b)
        return replace(space, centre=vars(self).get("centre_"))

    def solver_for(self, count: int) -> str:
        if self.solver != "auto":
            return self.solver
        return "primal" if self.kernel == "linear" and count > MOST_DUAL else "dual"

    def _learn_primal(
        self, blocks: Iterable[Block], numbers: torch.Tensor, context: Context
    ) -> int:
        with spilled(blocks, numbers.device) as scratch:
            primal = Primal(scratch, self.n_features_in_, numbers, context.backend)
            steps = int(self.max_primal_steps)
            self.C_ = primal.hold_out(steps, context.seed) if self.C == "auto" else float(self.C)
            primal.solve(self.C_, steps)
        self.weights_, self.biases_ = primal.solution()
        return primal.unconverged

    def _learn_dual(self, blocks: list[Block], numbers: torch.Tensor, context: Context) -> int:
        device = numbers.device
        if self.kernel in kernels.DECAYING and self._space.term == PRODUCT:
            self._centre(blocks, device)
        space = self._space
        gram = context.remember(
            "gram",
            (repr(space), context.backend, device.type),
            lambda: all_pair_sums(blocks, space.term, device, context.backend),
        ).to(device)
        own = gram.diagonal().clone()
        if self.kernel in kernels.DECAYING:
            gram = kernels.distances(gram, own, own)
            self._choose_width(gram, own)
            self._decay(gram)
        matrix, targets, steps = gram.cpu().numpy(), numbers.cpu().numpy(), int(self.max_steps)
        if self.C == "auto":
            self.C_ = dual.cross_validate(matrix, targets, steps, context.seed)
        else:
            self.C_ = float(self.C)
        machines = dual.train(matrix, targets, self.C_, steps)
        coefficients = np.stack([machine.coefficients for machine in machines], 1, dtype=np.float32)
        self.biases_ = own.new_tensor([machine.bias for machine in machines])
        if self.kernel == "linear":
            self._keep_weights(blocks, torch.from_numpy(coefficients).to(device))
        else:
            self._keep_support(blocks, torch.from_numpy(coefficients).to(device), own)
        return sum(not machine.converged for machine in machines)

    def _centre(self, blocks: list[Block], device: torch.device) -> None:
        """A common offset changes no distance, but a large one uses up float32's digits."""
        length, count = self.n_features_in_, sum(map(len, blocks))
        shares = torch.full((count, 1), 1 / count, dtype=torch.float32, device=device)
        mean = weighted_sums(blocks, shares, length)[:, 0].clone()
        mean_square = torch.cat([block.own_sums(PRODUCT) for block in blocks]).mean()
        if mean.square().sum() > _MOST_OFFSET * mean_square:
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

    def _keep_weights(self, blocks: Sequence[Block], coefficients: torch.Tensor) -> None:
        table = weighted_sums(blocks, coefficients, self.n_features_in_)
        self.weights_ = self.prepared("table", lambda: table).T[: coefficients.shape[1]]

    def _keep_support(
        self, blocks: Sequence[Block], coefficients: torch.Tensor, own: torch.Tensor
    ) -> None:
        used = coefficients.any(1)
        if 0 < used.sum() < _WORTH_PRUNING * len(used):
            spans = spans_of([len(block) for block in blocks])
            kept = (block.dense()[used[span]] for block, span in zip(blocks, spans, strict=True))
            sparse = isinstance(blocks[0], Sparse)
            blocks = [Sparse.of(rows) if sparse else Dense(rows.clone()) for rows in regroup(kept)]
            coefficients, own = coefficients[used], own[used]
        self.support_ = [stored(block) for block in blocks]
        self.coefficients_, self.own_sums_ = coefficients, own

    def _support(self, sparse: bool) -> list[Block]:
        length = self.n_features_in_ * (2 if self._space.normalisation.split else 1)
        return self.prepared(
            "sparse" if sparse else "dense",
            lambda: [restored(part, length, sparse, self.biases_.device) for part in self.support_],
        )
