"""The training vectors as the primal solver sees them, and their products with its weights.

The bias is free, so it can be measured from the mean vector. That rids the problem of its one very
steep direction.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

import torch

from gpubof.classify.blocks import weighted_sums
from gpubof.classify.scratch import Scratch
from gpubof.ops.gram.block import padded_table
from gpubof.ops.gram.reference import PRODUCT
from gpubof.runtime.precision import full_precision
from gpubof.runtime.threads import slices, thread_imap, using_threads

Result = TypeVar("Result")

_GROUPS = 32  # blocks are summed in fixed groups, so that results do not depend on the threads
_LENGTH_A_BLOCK = 1 << 13  # each group fills a table, so longer vectors get larger groups
_BIAS_ENTRY = 0.1  # the constant entry that carries the bias, beside vectors of unit length


class DesignMatrix:
    """The matrix X: centred training vectors, at a mean length of 1, and the bias's entry."""

    def __init__(self, scratch: Scratch, length: int) -> None:
        self.scratch, self._length = scratch, length
        self.count = scratch.spans[-1].stop
        blocks, fewest = len(scratch.spans), min(1 + length // _LENGTH_A_BLOCK, 4)
        self._groups = slices(blocks, max(fewest, blocks // _GROUPS))
        self._threads = torch.get_num_threads()
        factors = torch.ones((1, self.count), dtype=torch.float32, device=scratch.device)
        self.mean = self._stored_sum(factors)[0] / self.count
        squares = self._each(lambda indices: [scratch[i].own_sums(PRODUCT) for i in indices])
        mean_square = float(torch.cat([part for parts in squares for part in parts]).mean())
        self.scale = (mean_square or 1.0) ** -0.5

    @full_precision()
    def unscaled(self, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The weights and biases that give the same scores to vectors as they are stored."""
        unscaled = weights[:, :-1] * self.scale
        return unscaled, weights[:, -1] * _BIAS_ENTRY - unscaled @ self.mean

    @full_precision()
    def centred(self, weights: torch.Tensor, biases: torch.Tensor) -> torch.Tensor:
        """The weights of X, from weights and biases for vectors that are scaled but not centred."""
        last = (biases + weights @ (self.mean * self.scale)) / _BIAS_ENTRY
        return torch.cat([weights, last[:, None]], 1)

    def scores(self, weights: torch.Tensor) -> torch.Tensor:
        """weights·Xᵀ."""
        unscaled, biases = self.unscaled(weights)
        table, scores = padded_table(unscaled.T), weights.new_empty((len(weights), self.count))

        def fill(indices: range) -> None:
            for index in indices:
                products = self.scratch[index].times(table, len(weights))
                scores[:, self.scratch.spans[index]] = products.T

        deque(self._each(fill), 0)
        return scores.add_(biases[:, None])

    def weighted_sum(self, factors: torch.Tensor) -> torch.Tensor:
        """factors·X."""
        totals = factors.sum(1, keepdim=True)
        centred = (self._stored_sum(factors) - totals * self.mean) * self.scale
        return torch.cat([centred, totals * _BIAS_ENTRY], 1)

    def _stored_sum(self, factors: torch.Tensor) -> torch.Tensor:
        """As `weighted_sum`, of the vectors as they are stored."""

        def add_up(indices: range) -> torch.Tensor:
            first, last = (self.scratch.spans[index] for index in (indices[0], indices[-1]))
            blocks = (self.scratch[index] for index in indices)
            return weighted_sums(blocks, factors.T[first.start : last.stop], self._length)

        tables = self._each(add_up)
        total = next(tables)
        for table in tables:
            total += table
        return total.T[: len(factors)].contiguous()

    def _each(self, work: Callable[[range], Result]) -> Iterator[Result]:
        groups = [range(group.start, group.stop) for group in self._groups]
        if not self._threaded:
            yield from map(work, groups)
            return
        with using_threads(self._threads):
            yield from thread_imap(work, groups)

    @property
    def _threaded(self) -> bool:
        return self.scratch.device.type == "cpu" and len(self._groups) > 1

    def between_passes(self) -> AbstractContextManager[object]:
        """Give torch one thread, since its idle ones would spin on the cores that a pass needs."""
        return using_threads(1) if self._threaded else nullcontext()
