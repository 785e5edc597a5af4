"""Normalised vectors in blocks: sparse where a CPU gains by it, and otherwise dense."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import torch

from gpubof.classify.normalise import Normalisation
from gpubof.core.errors import UserError
from gpubof.ops.gram import block_type
from gpubof.ops.gram.block import Block, padded_table
from gpubof.ops.gram.dense import Dense
from gpubof.ops.gram.reference import PRODUCT, Term
from gpubof.runtime.devices import PerDevice, large_matrix
from gpubof.runtime.threads import thread_map

NOT_FINITE = "the training vectors contain NaN, infinity or numbers too large"

# The limits on a block's entries and rows bound the working memory and the time of one call.
_ENTRIES, _ROWS = PerDevice(1 << 23, 1 << 26), PerDevice(1024, 4096)
_ROWS_STEP = 64  # kernels take this many vectors at once
_MANY_PAIRS = 20  # of dense blocks, from which a pair to a core is quicker than torch's own sharing


def rows_in_block(length: int, device: torch.device, paired: bool = True) -> int:
    """Blocks that are not `paired` into a Gram matrix may be taller, which saves calls."""
    rows = min(max(1, _ENTRIES.on(device) // length), _ROWS.on(device) * (1 if paired else 8))
    if paired and rows < 2 * _ROWS_STEP and device.type == "cpu":
        rows = min(2 * rows, _ROWS.cpu, 2 * _ROWS_STEP)  # or the products would wait for memory
    return rows - rows % _ROWS_STEP or rows


def regroup(batches: Iterable[torch.Tensor], paired: bool = True) -> Iterator[torch.Tensor]:
    """The vectors in groups of a block's size, whatever the batches. Each overwrites the last."""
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
class KernelSpec:
    """How vectors become blocks, and the term by which blocks are compared."""

    normalisation: Normalisation
    term: Term = PRODUCT
    non_negative: bool = True
    centre: torch.Tensor | None = None  # subtracted from the normalised vectors, for products only

    def block_type(self, device: torch.device, backend: str) -> type[Block]:
        """Signed vectors have few zeros, and for their products nothing beats a dense matrix."""
        signed = not self.non_negative or self.centre is not None
        return Dense if signed and self.term == PRODUCT else block_type(device, backend)

    def block(self, vectors: torch.Tensor, backend: str) -> Block:
        if self.centre is not None:
            return Dense(self.normalisation(vectors).sub_(self.centre))
        return self.normalisation.block(vectors, self.block_type(vectors.device, backend))

    def blocks(
        self, batches: Iterable[torch.Tensor], backend: str, paired: bool = True
    ) -> Iterator[Block]:
        return (finite(self.block(vectors, backend)) for vectors in regroup(batches, paired))


def finite(block: Block) -> Block:
    """The block of training vectors, unless it must be refused."""
    if not block.own_sums(PRODUCT).isfinite().all():
        raise UserError(NOT_FINITE)
    return block


def spans_of(sizes: Sequence[int]) -> list[slice]:
    """Consecutive slices of these sizes."""
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def all_pair_sums(
    blocks: Sequence[Block], term: Term, device: torch.device, backend: str
) -> torch.Tensor:
    """The symmetric (n, n) matrix of a term's sums."""
    spans = spans_of([len(block) for block in blocks])
    sums = large_matrix(spans[-1].stop, spans[-1].stop, device)

    def fill(pair: tuple[int, int]) -> None:
        first, second = pair
        part = blocks[first].pair_sums(blocks[second], term, backend)
        sums[spans[first], spans[second]], sums[spans[second], spans[first]] = part, part.T

    pairs = [
        (first, second) for first in range(len(blocks)) for second in range(first, len(blocks))
    ]
    many_products = device.type == "cpu" and term == PRODUCT and len(pairs) >= _MANY_PAIRS
    if blocks[0].single_threaded or many_products:
        thread_map(fill, pairs)
    else:  # torch uses the whole device by itself
        for pair in pairs:
            fill(pair)
    return sums


def weighted_sums(blocks: Iterable[Block], weights: torch.Tensor, length: int) -> torch.Tensor:
    """Xᵀ·weights as a padded table, for the blocks' vectors X and one row of weights a vector."""
    table, done = padded_table(weights.new_zeros(()).expand(length, weights.shape[1])), 0
    for block in blocks:
        block.add_weighted(padded_table(weights[done : done + len(block)]), table)
        done += len(block)
    return table
