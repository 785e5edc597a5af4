"""The part of an SVM that belongs to one channel: its kernel, and what it keeps to score by."""

from dataclasses import replace

import numpy as np
import torch

from gpubof.classify import kernels, support
from gpubof.classify.blocks import KernelSpec, all_pair_sums, weighted_sums
from gpubof.classify.normalise import NORMALISATIONS
from gpubof.classify.streaming import StreamingClassifier
from gpubof.core import checks
from gpubof.core.learnt import require_tensor
from gpubof.core.ragged import upload
from gpubof.encoding.base import VectorKind
from gpubof.ops.gram.block import Block, padded_table
from gpubof.ops.gram.dense import Dense
from gpubof.ops.gram.reference import PRODUCT
from gpubof.runtime.context import Context
from gpubof.runtime.precision import full_precision

_MAX_OFFSET = 0.99  # a mean vector with this share of the squared lengths costs two digits


class ChannelSVM(StreamingClassifier):
    """The base of `SVM`, whose docstring describes these settings and learnt values."""

    kernel: str
    normalise: str
    sigma: float | str
    rho: float | str
    a: float
    b: float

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

    def _choose_normalisation(self, kind: VectorKind) -> None:
        suited = kind.normalisation if self.kernel in kernels.EUCLIDEAN else "l1"
        self.normalise_ = suited if self.normalise == "auto" else self.normalise
        self.non_negative_ = kind.non_negative

    @property
    def _spec(self) -> KernelSpec:
        spec = kernels.spec_of(self.kernel, self.normalise_, self.non_negative_, self.a, self.b)
        return replace(spec, centre=vars(self).get("centre_"))

    def _gram_matrix(
        self, blocks: list[Block], channel: int, device: torch.device, context: Context
    ) -> torch.Tensor:
        """One channel's K. This also chooses the kernel's centre and width."""
        if self.kernel in kernels.DECAYING and self._spec.term == PRODUCT:
            self._centre(blocks, device)
        spec = self._spec
        gram = context.remember(
            "gram",
            (repr(spec), context.backend, device.type, channel),
            lambda: all_pair_sums(blocks, spec.term, device, context.backend),
        ).to(device)
        if self.kernel != "linear":
            self.own_sums_ = gram.diagonal().clone()
        if self.kernel in kernels.DECAYING:
            gram = kernels.distances(gram, self.own_sums_, self.own_sums_)
            self._choose_width(gram, self.own_sums_)
            self._decay(gram)
        return gram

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

    def _keep(self, blocks: list[Block], coefficients: np.ndarray, device: torch.device) -> None:
        """Keep one channel's weights or support vectors. The list of blocks is emptied."""
        if self.kernel == "linear":
            table = weighted_sums(blocks, upload(coefficients, device), self.n_features_in_)
            self.weights_ = self.prepared("table", lambda: table).T[: coefficients.shape[1]]
            blocks.clear()
            return
        used = np.count_nonzero(coefficients, 1) > 0
        used[0] |= not used.any()  # a C that underflows leaves no support vector
        self.support_ = support.from_blocks(blocks, used)
        self.coefficients_ = upload(coefficients[used], device)
        self.own_sums_ = vars(self).pop("own_sums_")[upload(np.flatnonzero(used), device)]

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

    def _check_kernel(self) -> None:
        classes, length = len(self.classes_), self.n_features_in_
        checks.choice("normalise_", self.normalise_, list(NORMALISATIONS))
        spec = self._spec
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
