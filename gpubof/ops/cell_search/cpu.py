"""Each cell's words meet all the descriptors that visit it, four at a time, while in the cache."""

from typing import Any

import numpy as np
import torch

from gpubof.core.arrays import as_array
from gpubof.core.ragged import starts_of
from gpubof.ops.common.cpu_tiles import ROWS, aligned, as_pairs, as_tiles, round_up, tile_products
from gpubof.ops.common.simd import LANES, bits, inlined, kernel, load, lowest_set_bit, store
from gpubof.runtime.threads import slices, thread_map

_BLOCK = 2048  # descriptors that stay in the cache while they visit their cells
_NEVER = 2**31 - 1
_NO_KEY = _NEVER << 32


class CellSearch:
    """Finds the nearest of fixed uint8 words."""

    def __init__(self, words: torch.Tensor, members: torch.Tensor) -> None:
        table = np.pad(as_array(members), ((0, 0), (0, LANES)), constant_values=-1)
        tiles = -(-(table >= 0).sum(1) // LANES)
        listed = table[np.arange(table.shape[1]) < LANES * tiles[:, None]]
        values = np.where(listed[:, None] < 0, 0, as_array(words)[listed])
        norms = np.einsum("ij,ij->i", values, values, dtype=np.int32)
        self._width = round_up(words.shape[1], 2)
        self._tables = (
            as_tiles(values, len(values), self._width),
            aligned(np.where(listed < 0, _NEVER, norms).astype(np.int32)),
            listed,
            starts_of(tiles),
        )

    def __call__(self, descriptors: torch.Tensor, cells: torch.Tensor, k: int) -> torch.Tensor:
        values, visits = as_array(descriptors), as_array(cells)
        best = np.full((len(values), k), _NO_KEY)

        def search(at: slice) -> None:
            rows = as_pairs(values[at], at.stop - at.start, self._width)
            _search(rows, visits[at], *self._tables, best[at])

        thread_map(search, slices(len(values), _BLOCK))
        return torch.from_numpy(np.where(best == _NO_KEY, best[:, :1], best) & 0xFFFFFFFF)


@inlined
def _visitors(cells: Any, cell_count: int) -> Any:
    """The rows that visit each cell in turn, and where each cell's end."""
    ends, rows = np.zeros(cell_count + 1, np.int64), np.empty(cells.size, np.int64)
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
    pairs, last_place = rows.shape[1], best.shape[1] - 1
    entries, scores = rows.reshape(-1), np.empty(LANES, np.int32)
    visitors, ends = _visitors(cells, len(first_tiles) - 1)
    for cell in range(len(first_tiles) - 1):
        last = ends[cell] - 1
        for at in range(ends[cell - 1] if cell else 0, last + 1, ROWS):
            starts = (
                visitors[at] * pairs,
                visitors[min(at + 1, last)] * pairs,
                visitors[min(at + 2, last)] * pairs,
                visitors[min(at + 3, last)] * pairs,
            )
            for tile in range(first_tiles[cell], first_tiles[cell + 1]):
                products = tile_products(entries, starts, tiles, tile, pairs)
                for place in range(min(ROWS, last + 1 - at)):
                    row = visitors[np.uint64(at + place)]
                    lanes = load(norms, tile * LANES) - products[place] * 2
                    worst = best[np.uint64(row), np.uint64(last_place)] >> 32
                    nearer = bits(lanes < min(worst + 1, _NEVER))
                    store(scores, 0, lanes)
                    while nearer:
                        lane = np.uint64(lowest_set_bit(nearer))
                        word = words[np.uint64(tile * LANES) + lane]
                        _keep_lowest(best, row, np.int64(scores[lane]) << 32 | word)
                        nearer &= nearer - 1
