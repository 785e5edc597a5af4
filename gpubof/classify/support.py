"""A kernel SVM's support vectors, as a model holds them: one matrix, dense or CSR."""

from typing import Any

import numpy as np
import torch

from gpubof.classify.blocks import rows_in_block
from gpubof.ops.gram.block import Block
from gpubof.ops.gram.csr import CSR
from gpubof.runtime.threads import slices

# A float32 tensor, or the arrays `indptr`, `indices` and `data` of a CSR matrix.
SupportVectors = torch.Tensor | dict[str, np.ndarray]

_FORMAT_1_CHUNK = 256  # a fact about old files, which must not follow any kernel's chunks


def from_blocks(blocks: list[Block], keep: np.ndarray) -> SupportVectors:
    """The vectors that a mask keeps. The list of blocks is emptied."""
    return _stored(type(blocks[0]).export(blocks, keep))


def to_blocks(
    support: SupportVectors, length: int, block_type: type[Block], device: torch.device
) -> list[Block]:
    matrix = _matrix(support, length)
    spans = slices(matrix.shape[0], rows_in_block(length, device))
    return [block_type.restored(matrix[span], device) for span in spans]


def has_shape(support: SupportVectors, count: int, length: int) -> bool:
    """Whether what a file holds is a sound matrix of that size."""
    matrix = _matrix(support, length)
    sound = matrix.is_valid() if isinstance(matrix, CSR) else matrix.dtype == torch.float32
    return sound and matrix.shape == (count, length)


def from_format_1(blocks: list[Any]) -> SupportVectors:
    """Format 1 held a list of blocks: all tensors, or all `(starts, offsets, values, length)`.

    A sparse block's entries went chunk by chunk, and within a chunk row by row. `starts` had the
    shape (chunks, rows + 1), and an entry's offset was its column within its chunk.
    """
    if isinstance(blocks[0], torch.Tensor):
        if len({(block.shape[1:], block.dtype) for block in blocks}) > 1:
            raise ValueError("the SVM's blocks of support vectors differ in length")
        return torch.cat(blocks)
    (length,) = {block[3] for block in blocks}
    counts = [np.diff(block[0]) for block in blocks]
    row_counts = np.concatenate([sizes.sum(0) for sizes in counts])
    if row_counts.sum() != sum(len(block[2]) for block in blocks):
        raise ValueError("the SVM's support vectors lack entries")
    matrix, filled = CSR.empty(row_counts, length), 0
    for sizes, (_, offsets, values, _) in zip(counts, blocks, strict=True):
        chunks, rows = (index.ravel().repeat(sizes.ravel()) for index in np.indices(sizes.shape))
        order = rows.argsort(kind="stable")
        part, filled = matrix[filled : filled + sizes.shape[1]], filled + sizes.shape[1]
        part.indices[:] = (chunks * _FORMAT_1_CHUNK + offsets)[order]
        part.data[:] = values[order]
    return _stored(matrix)


def _stored(matrix: torch.Tensor | CSR) -> SupportVectors:
    if isinstance(matrix, torch.Tensor):
        return matrix
    return {"indptr": matrix.indptr, "indices": matrix.indices, "data": matrix.data}


def _matrix(support: SupportVectors, length: int) -> torch.Tensor | CSR:
    return support if isinstance(support, torch.Tensor) else CSR(**support, columns=length)
