"""Sparse blocks, whose operations cost in proportion to the non-zero entries.

Every term is 0 where either entry is. So one side stays sparse, while 64 vectors of the other are
laid out densely, a chunk of entries at a time. Each non-zero then meets all 64 in four vector
operations, on a panel that stays in the cache. Terms are added in the order of the entries, so a
sum depends neither on the blocks nor on the threads.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import torch
from numba import uint64

from gpubof.core.arrays import as_array
from gpubof.core.errors import UserError
from gpubof.ops.common.cpu_tiles import round_up
from gpubof.ops.common.simd import (
    LANES,
    absolute,
    bits,
    count_set_bits,
    inlined,
    kernel,
    load,
    lowest_set_bit,
    minimum,
    splat,
    store,
)
from gpubof.ops.gram.block import TABLE_COLUMNS, Block
from gpubof.ops.gram.cpu_power import abs_power
from gpubof.ops.gram.csr import CSR
from gpubof.ops.gram.reference import HARMONIC, TERMS, TINY, Term, own_power
from gpubof.runtime.threads import slices, thread_map

CHUNK = 256  # entries, so that an offset within a chunk fits one byte
_HALF_PANEL, _PANEL = 2 * LANES, 4 * LANES
_MASKS = CHUNK // 64
_MIN_CHUNKS = 16  # fewer are not worth a thread
_CROWDED = 0.25  # the share of non-zero entries above which half panels are quicker
_PRODUCT, _MINIMUM, _HARMONIC = _CODES = (-1.0, -2.0, -3.0)  # a positive code is the power b


def _zeros(*shape: int) -> torch.Tensor:
    """Unlike NumPy, torch starts an array on a cache line, so that no load straddles two lines."""
    return torch.zeros(shape, dtype=torch.float32, device="cpu")


@dataclass(frozen=True, eq=False)
class Sparse(Block):
    """A block's non-zero entries, chunk after chunk, and within a chunk vector after vector."""

    starts: np.ndarray  # (chunks, vectors + 1) int32, into the next two
    offsets: np.ndarray  # uint8, within the chunk
    values: np.ndarray  # float32
    length: int

    single_threaded = True

    @classmethod
    def normalised(cls, vectors: torch.Tensor, norm: int = 0, power: float = 1.0) -> Self:
        count, length = vectors.shape
        if spare := -length % LANES:
            vectors = torch.nn.functional.pad(vectors, (0, spare))
        dense = as_array(vectors)
        starts = np.empty((-(-length // CHUNK), count + 1), np.int32)
        masks = np.empty((count, _MASKS * len(starts)), np.int64)
        scales = np.empty(count, np.float32)
        total = _mark_nonzeros(dense, norm, starts, masks, scales)
        offsets, values = np.empty(total, np.uint8), np.empty(total, np.float32)
        _pack(dense, masks, scales, starts, offsets, values)
        if power == 0.5:
            _take_roots(values)
        elif power != 1:
            signed = torch.from_numpy(values)
            torch.copysign(signed.abs().pow_(power), signed, out=signed)
        return cls(starts, offsets, values, length)

    @classmethod
    def restored(cls, matrix: torch.Tensor | CSR, device: torch.device) -> Self:
        if isinstance(matrix, torch.Tensor):
            return cls.normalised(matrix.to(device))
        count, length = matrix.shape
        starts = np.zeros((-(-length // CHUNK), count + 1), np.int32)
        offsets, values = np.empty(len(matrix.data), np.uint8), np.empty_like(matrix.data)
        indices = matrix.indices.astype(np.int32, copy=False)  # so that one compiled kernel serves
        _from_csr(matrix.indptr, indices, matrix.data, starts, offsets, values)
        return cls(starts, offsets, values, length)

    @staticmethod
    def export(blocks: list[Block], keep: np.ndarray) -> CSR:
        sparse = cast(list[Sparse], blocks)
        counts = np.concatenate([np.diff(block.starts).sum(0) for block in sparse])
        matrix, filled = CSR.empty(counts[keep], sparse[0].length), 0
        while sparse:
            block = sparse.pop(0)
            rows, keep = np.flatnonzero(keep[: len(block)]), keep[len(block) :]
            part, filled = matrix[filled : filled + len(rows)], filled + len(rows)
            indices = np.empty(len(part.data), np.int32)
            _to_csr(*block.arrays, rows, part.indptr, indices, part.data)
            part.indices[:] = indices
        return matrix

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.starts, self.offsets, self.values

    @property
    def shape(self) -> tuple[int, int]:
        return self.starts.shape[1] - 1, self.length

    @property
    def entries(self) -> int:
        return len(self.values)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)

    def to_arrays(self) -> tuple[Sequence[np.ndarray], Callable[[Sequence[np.ndarray]], Self]]:
        cls, length = type(self), self.length
        return self.arrays, lambda arrays: cls(arrays[0], arrays[1], arrays[2], length)

    def dense(self) -> torch.Tensor:
        vectors = _zeros(len(self), len(self.starts) * CHUNK)
        _unpack(*self.arrays, vectors.numpy())
        return vectors[:, : self.length]

    def own_sums(self, term: Term) -> torch.Tensor:
        return torch.from_numpy(_own_sums(self.starts, self.values, own_power(term))).float()

    def pair_sums(self, other: Self, term: Term, backend: str) -> torch.Tensor:
        if other.length != self.length:
            raise UserError(f"expected vectors of length {self.length}, not {other.length}")
        # With an odd number of cache lines to a row, a column is spread over the whole cache.
        sums = _zeros(len(self), round_up(len(other), _HALF_PANEL) + LANES)
        code = _CODES[TERMS.index(term)] if term in TERMS else float(term)
        # Half a panel fits the L1 cache, which pays when many entries are non-zero. Powers take
        # half panels too: they are slow, and a kernel's call cannot be interrupted.
        narrow = term not in TERMS or len(self.values) > _CROWDED * len(self) * self.length
        step = _HALF_PANEL if narrow else _PANEL
        for first in range(0, len(other), step):
            last = min(first + step, len(other))
            first_row = first if other is self else 0  # the rest is known by symmetry
            panel = _zeros(CHUNK, round_up(last - first, _HALF_PANEL)).numpy()
            _pair_sums(
                *self.arrays, first_row, *other.arrays, first, last, code, panel, sums.numpy()
            )
        if other is self:
            _mirror(sums.numpy())
        return (sums.mul_(2) if term == HARMONIC else sums)[:, : len(other)]

    def times(self, table: torch.Tensor, columns: int) -> torch.Tensor:
        self._check(table)
        products = _zeros(len(self), table.shape[1])
        _times(*self.arrays, table.numpy(), products.numpy())
        return products[:, :columns]

    def add_weighted(self, weights: torch.Tensor, table: torch.Tensor) -> None:
        self._check(table)
        assert weights.shape == (len(self), table.shape[1])
        factors, rows, chunks = as_array(weights), table.numpy(), len(self.starts)

        def add(part: slice) -> None:
            own = rows[part.start * CHUNK :]
            _add_weighted(self.starts[part], self.offsets, self.values, factors, own)

        thread_map(add, slices(chunks, max(_MIN_CHUNKS, -(-chunks // torch.get_num_threads()))))

    def _check(self, table: torch.Tensor) -> None:
        assert table.is_contiguous() and len(table) == self.length
        assert table.shape[1] % _HALF_PANEL == TABLE_COLUMNS % _HALF_PANEL == 0


def pair_sums(left: torch.Tensor, right: torch.Tensor, term: Term) -> torch.Tensor:
    return Sparse.normalised(left).pair_sums(Sparse.normalised(right), term, "fused")


@kernel
def _mark_nonzeros(dense: Any, norm: int, starts: Any, masks: Any, scales: Any) -> int:
    """Mark the non-zeros (NaN too), 64 to a mask, and find their starts and the vectors' scales."""
    count, length = dense.shape
    lanes = np.empty(LANES, np.float32)
    starts[:] = 0
    for row in range(count):
        sums = splat(0.0)
        for word in range(masks.shape[1]):
            mask, part = 0, splat(0.0)
            for at in range(word * 64, min(word * 64 + 64, length), LANES):
                sizes = absolute(load(dense, row * length + at))
                mask |= (bits(sizes < TINY) ^ 0xFFFF) << (at & 63)
                part = part + (sizes * sizes if norm == 2 else sizes)
            sums, masks[row, word] = sums + part, mask
            starts[word // _MASKS, row + 1] += count_set_bits(mask)
        store(lanes, 0, sums)
        size = 0.0
        for lane in lanes:
            size += lane  # type: ignore[assignment]
        scales[row] = 1 / max(np.sqrt(size) if norm == 2 else size, TINY) if norm else 1
    return _accumulate(starts)


@inlined
def _accumulate(starts: Any) -> int:
    """Turn the counts in all columns but the first into running totals, and return the last."""
    total = 0
    for chunk in range(len(starts)):
        for row in range(starts.shape[1]):
            total += starts[chunk, row]
            starts[chunk, row] = total
    return total


@kernel
def _pack(dense: Any, masks: Any, scales: Any, starts: Any, offsets: Any, values: Any) -> None:
    for row in range(len(dense)):
        vector, scale = dense[row], scales[row]
        for chunk in range(len(starts)):
            at = starts[chunk, row]
            for word in range(_MASKS):
                mask = masks[row, _MASKS * chunk + word]
                while mask:
                    offset = 64 * word + lowest_set_bit(mask)
                    offsets[uint64(at)] = offset
                    values[uint64(at)] = vector[uint64(chunk * CHUNK + offset)] * scale
                    mask, at = mask & (mask - 1), at + 1


@kernel
def _from_csr(indptr: Any, indices: Any, data: Any, starts: Any, offsets: Any, values: Any) -> None:
    for row in range(len(indptr) - 1):
        for column in indices[indptr[row] : indptr[row + 1]]:
            starts[uint64(column // CHUNK), row + 1] += 1
    _accumulate(starts)
    for row in range(len(indptr) - 1):
        source = uint64(indptr[row])
        for chunk in range(len(starts)):
            for at in range(uint64(starts[chunk, row]), uint64(starts[chunk, row + 1])):
                offsets[at], values[at] = indices[source] % CHUNK, data[source]
                source += uint64(1)


@kernel
def _to_csr(
    starts: Any, offsets: Any, values: Any, rows: Any, indptr: Any, indices: Any, data: Any
) -> None:
    for kept, row in enumerate(rows):
        target = uint64(indptr[kept])
        for chunk in range(len(starts)):
            for at in range(uint64(starts[chunk, row]), uint64(starts[chunk, row + 1])):
                indices[target], data[target] = chunk * CHUNK + offsets[at], values[at]
                target += uint64(1)


@kernel
def _take_roots(values: Any) -> None:
    """Square roots that keep their signs, in one pass where torch takes three."""
    for at in range(len(values)):
        values[at] = np.copysign(np.sqrt(abs(values[at])), values[at])


@kernel
def _mirror(sums: Any) -> None:
    for row in range(len(sums)):
        for column in range(row + 1, len(sums)):
            sums[row, uint64(column)] = sums[uint64(column), row]


@kernel
def _unpack(starts: Any, offsets: Any, values: Any, dense: Any) -> None:
    for chunk in range(len(starts)):
        for row in range(len(dense)):
            for at in range(starts[chunk, row], starts[chunk, row + 1]):
                dense[row, chunk * CHUNK + offsets[at]] = values[at]


@kernel
def _own_sums(starts: Any, values: Any, power: float) -> Any:
    sums = np.zeros(starts.shape[1] - 1)
    for chunk in range(len(starts)):
        for row in range(len(sums)):
            part = 0.0
            for value in values[starts[chunk, row] : starts[chunk, row + 1]]:
                size = abs(value)
                part += size * size if power == 2 else size if power == 1 else size**power
            sums[row] += part
    return sums


@inlined
def _term(code: float, entries: Any, value: Any) -> Any:
    if code == _PRODUCT:
        return entries * value
    if code == _MINIMUM:
        return minimum(entries, value)
    if code == _HARMONIC:
        return entries * value / (entries + value)
    own = abs_power(entries, code) + abs_power(splat(value), code)
    return (own - abs_power(entries - value, code)) * 0.5


@inlined
def _sweep(
    code: float, wide: bool, starts: Any, offsets: Any, values: Any, first_row: int,
    table: Any, origin: int, sums: Any, column: int,
) -> None:  # fmt: skip
    """Add one chunk's terms with the 32 or 64 columns at `origin` in a table.

    `code` and `wide` are constants where speed matters, so that each case gets a loop of its own.
    """
    stride = table.shape[1]
    for row in range(first_row, len(sums)):
        a = b = c = d = splat(0.0)
        for at in range(uint64(starts[row]), uint64(starts[row + 1])):
            value, source = values[at], origin + offsets[at] * stride
            a = a + _term(code, load(table, source), value)
            b = b + _term(code, load(table, source + LANES), value)
            if wide:
                c = c + _term(code, load(table, source + 2 * LANES), value)
                d = d + _term(code, load(table, source + 3 * LANES), value)
        target = row * sums.shape[1] + column
        _add(sums, target, a, b)
        if wide:
            _add(sums, target + _HALF_PANEL, c, d)


@inlined
def _add(array: Any, at: int, first: Any, second: Any) -> None:
    store(array, at, load(array, at) + first)
    store(array, at + LANES, load(array, at + LANES) + second)


@inlined
def _sweep_any(
    code: float, starts: Any, offsets: Any, values: Any, first_row: int,
    table: Any, origin: int, sums: Any, column: int,
) -> None:  # fmt: skip
    if table.shape[1] - origin % table.shape[1] > _HALF_PANEL:
        _sweep(code, True, starts, offsets, values, first_row, table, origin, sums, column)
    else:
        _sweep(code, False, starts, offsets, values, first_row, table, origin, sums, column)


@kernel
def _pair_sums(
    starts: Any, offsets: Any, values: Any, first_row: int,
    other_starts: Any, other_offsets: Any, other_values: Any, first: int, last: int,
    code: float, panel: Any, sums: Any,
) -> None:  # fmt: skip
    zero = np.int64(0)  # not a literal, which Numba would compile a copy for
    for chunk in range(len(starts)):
        panel[:] = 0
        for row in range(first, last):
            for at in range(uint64(other_starts[chunk, row]), uint64(other_starts[chunk, row + 1])):
                panel[other_offsets[at], uint64(row - first)] = other_values[at]
        rows = starts[chunk]
        if code == _PRODUCT:
            _sweep_any(_PRODUCT, rows, offsets, values, first_row, panel, zero, sums, first)
        elif code == _MINIMUM:
            _sweep_any(_MINIMUM, rows, offsets, values, first_row, panel, zero, sums, first)
        elif code == _HARMONIC:
            _sweep_any(_HARMONIC, rows, offsets, values, first_row, panel, zero, sums, first)
        else:
            _sweep_any(code, rows, offsets, values, first_row, panel, zero, sums, first)


@kernel
def _times(starts: Any, offsets: Any, values: Any, table: Any, sums: Any) -> None:
    code, first_row, width = _PRODUCT, np.int64(0), table.shape[1]
    for chunk in range(len(starts)):
        for column in range(0, width, _PANEL):
            origin = chunk * CHUNK * width + column
            _sweep_any(code, starts[chunk], offsets, values, first_row, table, origin, sums, column)


@kernel
def _add_weighted(starts: Any, offsets: Any, values: Any, weights: Any, table: Any) -> None:
    """Zero weights are skipped, since most vectors are support vectors of few classes."""
    width = table.shape[1]
    for chunk in range(len(starts)):
        for column in range(0, width, LANES):
            origin = chunk * CHUNK * width + column
            for row in range(len(weights)):
                factors = load(weights, row * width + column)
                if not bits(absolute(factors) > 0.0):
                    continue
                for at in range(uint64(starts[chunk, row]), uint64(starts[chunk, row + 1])):
                    target = origin + offsets[at] * width
                    store(table, target, load(table, target) + factors * values[at])
