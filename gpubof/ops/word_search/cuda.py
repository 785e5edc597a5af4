"""Nearest words on int8 tensor cores. No distance leaves the registers."""

import torch
import triton
import triton.language as tl

from gpubof.ops.common.cuda_tiles import NEVER, load_centred, padded_width, warps_for

_ROWS, _TILE = 128, 64


@triton.jit(do_not_specialize=["count", "tiles", "place", "k"])
def _nearest(
    descriptors, words, biases, indices, distances,
    count: tl.int64, tiles: tl.int32, place: tl.int32, k: tl.int32,
    WIDTH: tl.constexpr, PADDED: tl.constexpr, ROWS: tl.constexpr, TILE: tl.constexpr,
    FIRST: tl.constexpr,
):  # fmt: skip
    """Fill column `place` of the (count, k) results with the nearest word not yet listed."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    present = rows < count
    x, norms = load_centred(descriptors, rows, present, WIDTH, PADDED)
    results = rows * k + place
    if not FIRST:
        last_word = tl.load(indices + results - 1, present, other=0).to(tl.int32)
        last_score = tl.load(distances + results - 1, present, other=0).to(tl.int32) - norms

    lanes = tl.arange(0, TILE)
    entries = words + lanes[:, None] * PADDED + tl.arange(0, PADDED)[None, :]
    best_key = tl.full([ROWS], NEVER, tl.int32)
    best_tile = tl.zeros([ROWS], tl.int32)
    tile = 0
    while tile < tiles:
        products = tl.dot(x, tl.trans(tl.load(entries + tile * TILE * PADDED)), out_dtype=tl.int32)
        # A key is (‖w‖² − 2·x·w)·TILE + lane: one minimum finds the word and breaks ties.
        keys = tl.load(biases + tile * TILE + lanes)[None, :] - products * (2 * TILE)
        if not FIRST:
            listed = last_score * TILE + tl.minimum(
                tl.maximum(last_word - tile * TILE, -1), TILE - 1
            )
            keys = tl.where(keys > listed[:, None], keys, NEVER)
        key = tl.min(keys, 1)
        nearer = (key | (TILE - 1)) < (best_key | (TILE - 1))
        best_key = tl.where(nearer, key, best_key)
        best_tile = tl.where(nearer, tile, best_tile)
        tile += 1

    lane = best_key & (TILE - 1)
    tl.store(indices + results, best_tile * TILE + lane, present)
    tl.store(distances + results, ((best_key - lane) // TILE + norms).to(tl.float32), present)


class WordSearch:
    """Finds the nearest of fixed uint8 words."""

    def __init__(self, words: torch.Tensor) -> None:
        count, width = words.shape
        centred, spare = words.int() - 128, -count % _TILE
        lanes = torch.arange(count, device=words.device) % _TILE
        biases = (centred.square().sum(1) * _TILE + lanes).int()
        pad = torch.nn.functional.pad
        self._biases = pad(biases, (0, spare), value=NEVER.value)
        self._words = pad(centred.to(torch.int8), (0, padded_width(width) - width, 0, spare))
        self._words = self._words.contiguous()

    def __call__(self, descriptors: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
        count, width = descriptors.shape
        descriptors = descriptors.contiguous()
        indices = torch.empty((count, k), dtype=torch.int64, device=descriptors.device)
        distances = torch.empty_like(indices, dtype=torch.float32)
        with torch.cuda.device_of(descriptors):
            for place in range(k if count else 0):
                _nearest[(triton.cdiv(count, _ROWS),)](
                    descriptors, self._words, self._biases, indices, distances,
                    count, len(self._words) // _TILE, place, k,
                    width, padded_width(width), _ROWS, _TILE, place == 0,
                    num_warps=warps_for(width),
                )  # fmt: skip
        return indices, distances
