"""Each cell's words meet all the descriptors that visit it, eight at a time, while in the cache."""

from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_array
from gpubof.core.ragged import starts_of
from gpubof.ops.common.cpu_products import TILE, as_table, has_byte_product, products
from gpubof.ops.common.cpu_tiles import aligned
from gpubof.ops.common.simd import LANES, bits, inlined, kernel, load, lowest_set_bit, store
from gpubof.runtime.threads import slices, thread_map

_CENTRE = 128  # is taken off the descriptors, to make signed bytes of them
_BLOCK = 4096  # descriptors that stay in the cache while they visit their cells
_NEVER = 2**31 - 1
_NO_KEY = _NEVER << 32


class CellSearch:
    """Finds the nearest of fixed uint8 words."""

    def __init__(self, words: torch.Tensor, members: torch.Tensor) -> None:
        table = np.pad(as_array(members), ((0, 0), (0, LANES)), constant_values=-1)
        tiles = -(-(table >= 0).sum(1) // LANES)
        listed = table[np.arange(table.shape[1]) < LANES * tiles[:, None]]
        values = np.where(listed[:, None] < 0, 0, as_array(words)[listed])
        self._dtype = np.int8 if has_byte_product() else np.int16
        packs = as_table(values, len(values), np.uint8 if has_byte_product() else np.int16).view(
            np.int32
        )
        norms = np.einsum("ij,ij->i", values, values, dtype=np.int32)
        norms -= 2 * _CENTRE * values.sum(1, dtype=np.int32)
        self._tables = (
            aligned(packs.reshape(-1, LANES, packs.shape[1]).swapaxes(1, 2)),
            aligned(np.where(listed < 0, _NEVER, norms).astype(np.int32)),
            listed,
            starts_of(tiles),
        )

    def __call__(self, descriptors: torch.Tensor, cells: torch.Tensor, k: int) -> torch.Tensor:
        values, visits = as_array(descriptors), as_array(cells)
        best = np.full((len(values), k), _NO_KEY)

        def search(at: slice) -> None:
            centred = (values[at] - _CENTRE).view(np.int8)
            rows = as_table(centred, len(centred), self._dtype)
            _search(rows, visits[at], *self._tables, best[at])

        thread_map(search, slices(len(values), _BLOCK))
        return torch.from_numpy(np.where(best == _NO_KEY, best[:, :1], best) & 0xFFFFFFFF)


@inlined
def _visitors(cells: Any, cell_count: int) -> Any:
    """The rows that visit each cell in turn, with a spare tile of them, and each cell's end."""
    ends, rows = np.zeros(cell_count + 1, np.int64), np.zeros(cells.size + TILE, np.int64)
    for cell in cells.flat:
        ends[cell + 1] += 1
    ends = ends.cumsum()
    for row in range(len(cells)):
        for cell in cells[row]:
            rows[ends[cell]] = row
            ends[cell] += 1
    return rows, ends


@inlined
def _keep_lowest(best: Any, row: int, key: Any) -> None:
    for place in range(best.shape[1]):
        held = best[np.uint64(row), np.uint64(place)]
        best[np.uint64(row), np.uint64(place)], key = min(held, key), max(held, key)


@kernel
def _search(
    rows: Any, cells: Any, tiles: Any, norms: Any, words: Any, first_tiles: Any, best: Any
) -> None:
    """A key holds ‖w‖² − 2·x·w above the word's index, so a tie goes to the lowest index."""
    depth, last_place = rows.shape[1] * rows.itemsize // 4, best.shape[1] - 1
    scores = np.empty(LANES, np.int32)
    visitors, ends = _visitors(cells, len(first_tiles) - 1)
    for cell in range(len(first_tiles) - 1):
        last = ends[cell] - 1
        for at in range(ends[cell - 1] if cell else 0, last + 1, TILE):
            v = visitors[at:]  # those past the cell's last are multiplied too, and ignored
            eight = v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7]
            for tile in range(first_tiles[cell], first_tiles[cell + 1]):
                sums = products(tiles, (tile * depth * LANES,), rows, eight, depth)
                for place in range(min(TILE, last + 1 - at)):
                    row = v[np.uint64(place)]
                    lanes = load(norms, tile * LANES) - sums[place] * 2
                    worst = best[np.uint64(row), np.uint64(last_place)] >> 32
                    nearer = bits(lanes < min(worst + 1, _NEVER))
                    store(scores, 0, lanes)
                    while nearer:
                        lane = np.uint64(lowest_set_bit(nearer))
                        word = words[np.uint64(tile * LANES) + lane]
                        _keep_lowest(best, row, np.int64(scores[lane]) << 32 | word)
                        nearer &= nearer - 1
