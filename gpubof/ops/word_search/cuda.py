"""Nearest words on int8 tensor cores. No distance leaves the registers."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from gpubof.ops.common.cuda_tiles import NEVER, load_centred, padded_widths, rows_for, warps_for
from gpubof.ops.common.distances import norm_shift
from gpubof.ops.common.tuning import launch_options, tuned


class Blocks(NamedTuple):
    rows: int  # descriptors of one program
    tile: int  # words of one product; at most 128, or a key would overflow
    tiles: int  # products of one pipelined loop
    warps: int


TUNINGS = Blocks(128, 64, 4, 4), Blocks(128, 64, 8, 8), Blocks(128, 128, 4, 8), Blocks(64, 64, 8, 4)


@triton.jit(do_not_specialize=["count", "word_count", "shift", "place", "k"])
def _nearest(
    descriptors, words, biases, indices, distances, last_scores,
    count: tl.int64, width, word_count: tl.int32, shift: tl.int32, place: tl.int32, k: tl.int32,
    HEAD: tl.constexpr, TAIL: tl.constexpr, ROWS: tl.constexpr, TILE: tl.constexpr,
    TILES: tl.constexpr, FIRST: tl.constexpr,
):  # fmt: skip
    """Fill column `place` of the (count, k) results with the nearest word not yet listed."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    present = rows < count
    x, norms = load_centred(descriptors, rows, present, width, 0, HEAD)
    if TAIL:
        tail, tail_norms = load_centred(descriptors, rows, present, width, HEAD, TAIL)
        norms += tail_norms
    results = rows * k + place
    if not FIRST:
        last_word = tl.load(indices + results - 1, present, other=0).to(tl.int32)
        last_score = tl.load(last_scores + rows, present, other=0)

    lanes = tl.arange(0, TILE)
    best_key = tl.full([ROWS], NEVER, tl.int32)
    best_start = tl.zeros([ROWS], tl.int32)
    # Triton pipelines only `for` loops. The `while` around it lets one compiled kernel serve every
    # size of vocabulary.
    done = 0
    while done < word_count:
        for tile in range(TILES):
            start = tl.multiple_of(done + tile * TILE, TILE)
            entries = words + (start + lanes[:, None]) * (HEAD + TAIL)
            y = tl.load(entries + tl.arange(0, HEAD)[None, :])
            products = tl.dot(x, tl.trans(y), out_dtype=tl.int32)
            if TAIL:
                y_tail = tl.load(entries + HEAD + tl.arange(0, TAIL)[None, :])
                products = tl.dot(tail, tl.trans(y_tail), products, out_dtype=tl.int32)
            # A key is (‖w‖² − shift − 2·x·w)·TILE + lane: its minimum finds a word and breaks ties.
            keys = tl.load(biases + start + lanes)[None, :] - products * (2 * TILE)
            if not FIRST:
                listed = last_score * TILE + tl.minimum(tl.maximum(last_word - start, -1), TILE - 1)
                keys = tl.where(keys > listed[:, None], keys, NEVER)
            key = tl.min(keys, 1)
            nearer = (key | (TILE - 1)) < (best_key | (TILE - 1))
            best_key = tl.where(nearer, key, best_key)
            best_start = tl.where(nearer, start, best_start)
        done += TILES * TILE

    lane = best_key & (TILE - 1)
    tl.store(indices + results, best_start + lane, present)
    score = (best_key - lane) // TILE
    tl.store(distances + results, (score + shift + norms).to(tl.float32), present)
    tl.store(last_scores + rows, score, present)  # float32 may have rounded the distance


class WordSearch:
    """Finds the nearest of fixed uint8 words."""

    def __init__(self, words: torch.Tensor) -> None:
        rows, tile, tiles, warps = tuned("word_search", words.device, TUNINGS)
        (count, width), self._shift = words.shape, norm_shift(words)
        tile = rows_for(width, tile)
        self._blocks = rows, tile, tiles, warps
        centred, spare = words.int() - 128, -count % (tile * tiles)
        lanes = torch.arange(count, device=words.device) % tile
        biases = lanes.sub_(self._shift * tile).add_(centred.square().sum(1), alpha=tile).int()
        pad = torch.nn.functional.pad
        self._biases = pad(biases, (0, spare), value=NEVER.value)
        self._words = pad(centred.to(torch.int8), (0, sum(padded_widths(width)) - width, 0, spare))
        self._words = self._words.contiguous()

    def __call__(self, descriptors: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
        (count, width), (rows, tile, tiles, warps) = descriptors.shape, self._blocks
        descriptors = descriptors.contiguous()
        indices = torch.empty((count, k), dtype=torch.int64, device=descriptors.device)
        distances = torch.empty_like(indices, dtype=torch.float32)
        last_scores = indices.new_empty(count, dtype=torch.int32)
        with torch.cuda.device_of(descriptors):
            for place in range(k if count else 0):
                _nearest[(triton.cdiv(count, rows),)](
                    descriptors, self._words, self._biases, indices, distances, last_scores,
                    count, width, len(self._words), self._shift, place, k,
                    *padded_widths(width), rows, tile, tiles, place == 0,
                    **launch_options(warps_for(width, warps)),
                )  # fmt: skip
        return indices, distances
