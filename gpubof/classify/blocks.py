"""Normalised vectors in blocks: sparse where a CPU gains by it, and otherwise dense."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import torch

from gpubof.classify.normalise import Normalisation
from gpubof.core.errors import UserError
from gpubof.ops import gram
from gpubof.ops.backends import uses_numba
from gpubof.ops.gram.cpu import COLUMNS, Sparse
from gpubof.ops.gram.reference import PRODUCT, Dense, Term
from gpubof.runtime.devices import PerDevice, large_matrix
from gpubof.runtime.threads import thread_map

Block = Dense | Sparse

# A block's most entries and vectors. They bound the working memory, and the time of one call.
_ENTRIES, _ROWS = PerDevice(1 << 23, 1 << 26), PerDevice(1024, 4096)
_ROWS_STEP = 64


def rows_in_block(length: int, device: torch.device, paired: bool = True) -> int:
    """Blocks that never meet each other may be taller, which saves calls."""
    rows = min(max(1, _ENTRIES.on(device) // length), _ROWS.on(device) * (1 if paired else 8))
    return rows - rows % _ROWS_STEP or rows


def regroup(batches: Iterable[torch.Tensor], paired: bool = True) -> Iterator[torch.Tensor]:
    """The same vectors, grouped whatever the batches were. Each group overwrites the last."""
    buffer, filled = None, 0
    for batch in batches:
        if buffer is None:
            length, device = batch.shape[1], batch.device
            buffer = large_matrix(rows_in_block(length, device, paired), length, device)
        while len(batch):
            part, batch = batch[: len(buffer) - filled], batch[len(buffer) - filled :]
            if len(part) == len(buffer):
                yield part.float()
                continue
            buffer[filled : filled + len(part)] = part
            filled = (filled + len(part)) % len(buffer)
            if not filled:
                yield buffer
    if buffer is not None and filled:
        yield buffer[:filled]


@dataclass(frozen=True)
class Space:
    """How vectors become blocks, and the term by which blocks are compared."""

    normalisation: Normalisation
    term: Term = PRODUCT
    non_negative: bool = True
    centre: torch.Tensor | None = None  # taken off the normalised vectors

    def is_sparse(self, device: torch.device, backend: str) -> bool:
        """Signed vectors have few zeros, and then nothing beats the library's matrix product."""
        gains = (self.non_negative and self.centre is None) or self.term != PRODUCT
        return uses_numba(device, backend) and gains

    def block(self, vectors: torch.Tensor, backend: str) -> Block:
        if self.is_sparse(vectors.device, backend):
            return self.normalisation.sparse(vectors)
        values = self.normalisation(vectors)
        return Dense(values if self.centre is None else values.sub_(self.centre))

    def blocks(
        self, batches: Iterable[torch.Tensor], backend: str, paired: bool = True
    ) -> Iterator[Block]:
        for vectors in regroup(batches, paired):
            block = self.block(vectors, backend)
            if not block.own_sums(PRODUCT).isfinite().all():
                raise UserError("the training vectors contain NaN, infinity or numbers too large")
            yield block


def spans_of(sizes: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def pair_sums(left: Any, right: Any, term: Term, backend: str) -> torch.Tensor:
    """Of two blocks of one kind."""
    if isinstance(left, Dense):
        return gram.pair_sums(left.values, right.values, term, backend)
    return left.pair_sums(right, term)


def all_pair_sums(
    blocks: Sequence[Block], term: Term, device: torch.device, backend: str
) -> torch.Tensor:
    """The symmetric (n, n) matrix of a term's sums."""
    spans = spans_of([len(block) for block in blocks])
    sums = large_matrix(spans[-1].stop, spans[-1].stop, device)

    def fill(pair: tuple[int, int]) -> None:
        first, second = pair
        part = pair_sums(blocks[first], blocks[second], term, backend)
        sums[spans[first], spans[second]], sums[spans[second], spans[first]] = part, part.T

    pairs = [
        (first, second) for first in range(len(blocks)) for second in range(first, len(blocks))
    ]
    if isinstance(blocks[0], Sparse):
        thread_map(fill, pairs)
    else:  # torch uses the whole device by itself
        for pair in pairs:
            fill(pair)
    return sums


def widened(columns: torch.Tensor) -> torch.Tensor:
    """A copy with zero columns added, to a width that every kind of block can multiply by."""
    count, width = columns.shape
    table = columns.new_zeros((count, width + -width % COLUMNS))
    table[:, :width] = columns
    return table


def weighted_sums(blocks: Iterable[Block], weights: torch.Tensor, length: int) -> torch.Tensor:
    """Xᵀ·weights, widened, for the blocks' vectors X and one row of weights a vector."""
    table, done = widened(weights.new_zeros(()).expand(length, weights.shape[1])), 0
    for block in blocks:
        block.add_weighted(widened(weights[done : done + len(block)]), table)
        done += len(block)
    return table


def stored(block: Block) -> Any:
    """What a model file can hold of a block."""
    return block.values if isinstance(block, Dense) else (*block.arrays, block.length)


def restored(saved: Any, length: int, sparse: bool, device: torch.device) -> Block:
    """A stored block, as the kind that is wanted now."""
    if isinstance(saved, torch.Tensor):
        block: Block = Dense(saved)
        sound = saved.shape[1:] == (length,) and saved.dtype == torch.float32
    else:
        block = Sparse(*saved)
        sound = block.length == length and block.is_sound()
    if not sound:
        raise UserError("the model's support vectors are damaged")
    if not sparse:
        return Dense(block.dense().to(device))
    return block if isinstance(block, Sparse) else Sparse.of(block.dense())
