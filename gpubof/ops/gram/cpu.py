"""The operations of `library.gram.Dense`, at a cost that follows the non-zero entries.

Every term is 0 where either entry is. So one side stays sparse, while 64 vectors of the other are
laid out densely, a chunk of entries at a time. Each non-zero then meets all 64 in four vector
operations, on a panel that stays in the cache. Terms are added in the order of the
entries, so a sum depends neither on the blocks nor on the threads.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numba import uint64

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
from gpubof.ops.gram.cpu_power import size_to_power
from gpubof.ops.gram.reference import HARMONIC, TERMS, TINY, Term, own_power
from gpubof.runtime.threads import slices, thread_map

CHUNK = 256  # so that any byte is a place within one; saved support vectors are laid out by it
COLUMNS = 2 * LANES  # a table's width is a multiple of this
_PANEL = 4 * LANES
_MASKS = CHUNK // 64
_LEAST_CHUNKS = 16  # worth a thread
_CROWDED = 0.25  # as a share of non-zero entries
_PRODUCT, _MINIMUM, _HARMONIC = _CODES = (-1.0, -2.0, -3.0)  # a positive code is the power b


def _zeros(*shape: int) -> torch.Tensor:
    """torch starts these on a cache line, so that no load straddles two."""
    return torch.zeros(shape, dtype=torch.float32, device="cpu")


@dataclass(frozen=True, eq=False)
class Sparse:
    """A block's non-zero entries, chunk after chunk, and within a chunk vector after vector."""

    starts: np.ndarray  # (chunks, vectors + 1) int32, into the next two
    places: np.ndarray  # uint8, within the chunk
    values: np.ndarray  # float32
    length: int

    @classmethod
    def of(cls, vectors: torch.Tensor, norm: int = 0) -> "Sparse":
        """From dense vectors, each divided by its L1 or L2 norm unless `norm` is 0."""
        count, length = vectors.shape
        if spare := -length % LANES:
            vectors = torch.nn.functional.pad(vectors, (0, spare))
        dense = vectors.contiguous().numpy()
        starts = np.empty((-(-length // CHUNK), count + 1), np.int32)
        masks, scales = (
            np.empty((count, _MASKS * len(starts)), np.int64),
            np.empty(count, np.float32),
        )
        total = _survey(dense, norm, starts, masks, scales)
        places, values = np.empty(total, np.uint8), np.empty(total, np.float32)
        _pack(dense, masks, scales, starts, places, values)
        return cls(starts, places, values, length)

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.starts, self.places, self.values

    @property
    def entries(self) -> int:
        """With the zeros."""
        return len(self) * self.length

    def __len__(self) -> int:
        return self.starts.shape[1] - 1

    def is_sound(self) -> bool:
        """Whether arrays from outside keep the kernels, which check no index, within bounds."""
        return bool(
            [array.dtype for array in self.arrays] == [np.int32, np.uint8, np.float32]
            and self.starts.ndim == 2
            and len(self.starts) == -(-self.length // CHUNK)
            and self.places.shape == self.values.shape == (self.starts.max(),)
            and self.starts.min() >= 0
        )

    def dense(self) -> torch.Tensor:
        vectors = _zeros(len(self), len(self.starts) * CHUNK)
        _unpack(*self.arrays, vectors.numpy())
        return vectors[:, : self.length]

    def own_sums(self, term: Term) -> torch.Tensor:
        return torch.from_numpy(_own_sums(self.starts, self.values, own_power(term))).float()

    def pair_sums(self, other: "Sparse", term: Term) -> torch.Tensor:
        """Quickest with the smaller block as `other`."""
        if other.length != self.length:
            raise UserError(f"expected vectors of length {self.length}, not {other.length}")
        # With an odd number of cache lines to a row, a column is spread over the whole cache.
        sums = _zeros(len(self), round_up(len(other), COLUMNS) + LANES)
        code = _CODES[TERMS.index(term)] if term in TERMS else float(term)
        # Half a panel fits the nearest cache, which pays where most entries meet it. Powers are
        # slow, and calls must be short.
        narrow = term not in TERMS or len(self.values) > _CROWDED * self.entries
        step = COLUMNS if narrow else _PANEL
        for first in range(0, len(other), step):
            last = min(first + step, len(other))
            top = first if other is self else 0  # the rest is known by symmetry
            panel = _zeros(CHUNK, round_up(last - first, COLUMNS)).numpy()
            _pair_sums(*self.arrays, top, *other.arrays, first, last, code, panel, sums.numpy())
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
        factors, rows, chunks = weights.contiguous().numpy(), table.numpy(), len(self.starts)

        def add(part: slice) -> None:
            own = rows[part.start * CHUNK :]
            _add_weighted(self.starts[part], self.places, self.values, factors, own)

        thread_map(add, slices(chunks, max(_LEAST_CHUNKS, -(-chunks // torch.get_num_threads()))))

    def _check(self, table: torch.Tensor) -> None:
        assert table.is_contiguous() and table.shape[1] % COLUMNS == 0 and len(table) == self.length


def pair_sums(left: torch.Tensor, right: torch.Tensor, term: Term) -> torch.Tensor:
    return Sparse.of(left).pair_sums(Sparse.of(right), term)


@kernel
def _survey(dense: Any, norm: int, starts: Any, masks: Any, scales: Any) -> int:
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
    total = 0
    for chunk in range(len(starts)):
        for row in range(count + 1):
            total += starts[chunk, row]
            starts[chunk, row] = total
    return total


@kernel
def _pack(dense: Any, masks: Any, scales: Any, starts: Any, places: Any, values: Any) -> None:
    for row in range(len(dense)):
        vector, scale = dense[row], scales[row]
        for chunk in range(len(starts)):
            at = starts[chunk, row]
            for word in range(_MASKS):
                mask = masks[row, _MASKS * chunk + word]
                while mask:
                    place = 64 * word + lowest_set_bit(mask)
                    places[uint64(at)] = place
                    values[uint64(at)] = vector[uint64(chunk * CHUNK + place)] * scale
                    mask, at = mask & (mask - 1), at + 1


@kernel
def take_roots(values: Any) -> None:
    """Square roots that keep their signs, in one pass where torch takes three."""
    for at in range(len(values)):
        values[at] = np.copysign(np.sqrt(abs(values[at])), values[at])


@kernel
def _mirror(sums: Any) -> None:
    for row in range(len(sums)):
        for column in range(row + 1, len(sums)):
            sums[row, uint64(column)] = sums[uint64(column), row]


@kernel
def _unpack(starts: Any, places: Any, values: Any, dense: Any) -> None:
    for chunk in range(len(starts)):
        for row in range(len(dense)):
            for at in range(starts[chunk, row], starts[chunk, row + 1]):
                dense[row, chunk * CHUNK + places[at]] = values[at]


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
    own = size_to_power(entries, code) + size_to_power(splat(value), code)
    return (own - size_to_power(entries - value, code)) * 0.5


@inlined
def _sweep(
    code: float, wide: bool, starts: Any, places: Any, values: Any, top: int,
    table: Any, origin: int, sums: Any, column: int,
) -> None:  # fmt: skip
    """Add one chunk's terms with the 32 or 64 columns at `origin` in a table.

    `code` and `wide` are constants where speed matters, so that each case gets a loop of its own.
    """
    stride = table.shape[1]
    for row in range(top, len(sums)):
        a = b = c = d = splat(0.0)
        for at in range(uint64(starts[row]), uint64(starts[row + 1])):
            value, source = values[at], origin + places[at] * stride
            a = a + _term(code, load(table, source), value)
            b = b + _term(code, load(table, source + LANES), value)
            if wide:
                c = c + _term(code, load(table, source + 2 * LANES), value)
                d = d + _term(code, load(table, source + 3 * LANES), value)
        target = row * sums.shape[1] + column
        _add(sums, target, a, b)
        if wide:
            _add(sums, target + COLUMNS, c, d)


@inlined
def _add(array: Any, at: int, first: Any, second: Any) -> None:
    store(array, at, load(array, at) + first)
    store(array, at + LANES, load(array, at + LANES) + second)


@inlined
def _sweep_any(
    code: float, starts: Any, places: Any, values: Any, top: int,
    table: Any, origin: int, sums: Any, column: int,
) -> None:  # fmt: skip
    if table.shape[1] - origin % table.shape[1] > COLUMNS:
        _sweep(code, True, starts, places, values, top, table, origin, sums, column)
    else:
        _sweep(code, False, starts, places, values, top, table, origin, sums, column)


@kernel
def _pair_sums(
    starts: Any, places: Any, values: Any, top: int,
    other_starts: Any, other_places: Any, other_values: Any, first: int, last: int,
    code: float, panel: Any, sums: Any,
) -> None:  # fmt: skip
    zero = np.int64(0)  # not a literal, which Numba would compile a copy for
    for chunk in range(len(starts)):
        panel[:] = 0
        for row in range(first, last):
            for at in range(uint64(other_starts[chunk, row]), uint64(other_starts[chunk, row + 1])):
                panel[other_places[at], uint64(row - first)] = other_values[at]
        rows = starts[chunk]
        if code == _PRODUCT:
            _sweep_any(_PRODUCT, rows, places, values, top, panel, zero, sums, first)
        elif code == _MINIMUM:
            _sweep_any(_MINIMUM, rows, places, values, top, panel, zero, sums, first)
        elif code == _HARMONIC:
            _sweep_any(_HARMONIC, rows, places, values, top, panel, zero, sums, first)
        else:
            _sweep_any(code, rows, places, values, top, panel, zero, sums, first)


@kernel
def _times(starts: Any, places: Any, values: Any, table: Any, sums: Any) -> None:
    code, top, width = _PRODUCT, np.int64(0), table.shape[1]
    for chunk in range(len(starts)):
        for column in range(0, width, _PANEL):
            origin = chunk * CHUNK * width + column
            _sweep_any(code, starts[chunk], places, values, top, table, origin, sums, column)


@kernel
def _add_weighted(starts: Any, places: Any, values: Any, weights: Any, table: Any) -> None:
    """An SVM gives most points no weight in most machines, so zero weights are passed over."""
    width = table.shape[1]
    for chunk in range(len(starts)):
        for column in range(0, width, LANES):
            origin = chunk * CHUNK * width + column
            for row in range(len(weights)):
                factors = load(weights, row * width + column)
                if not bits(absolute(factors) > 0.0):
                    continue
                for at in range(uint64(starts[chunk, row]), uint64(starts[chunk, row + 1])):
                    target = origin + places[at] * width
                    store(table, target, load(table, target) + factors * values[at])
