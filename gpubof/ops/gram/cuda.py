"""The sums that are no matrix product, with a tile of pairs kept in registers."""

import torch
import triton
import triton.language as tl

from gpubof.ops.common.tuning import launch_options, tuned
from gpubof.ops.gram.reference import HARMONIC, MINIMUM, TINY, Term, sums_from_distances

TUNINGS = (64, 8), (64, 4), (32, 2)  # vectors along a tile's side, and warps
_DEPTH = 8  # entries that are summed apart, which keeps the rounding of long sums small
_TINY = tl.constexpr(TINY)


@triton.jit(do_not_specialize=["length"])
def _pair_sums(
    left, right, sums, height: tl.int64, width: tl.int64, length: tl.int32, power: tl.float32,
    TERM: tl.constexpr, TILE: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """float32 (length, height) and (length, width) to (height, width), all in whole tiles."""
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros([TILE, TILE], tl.float32)
    done = 0
    while done < length:
        part = tl.zeros([TILE, TILE], tl.float32)
        for _ in tl.static_range(DEPTH):
            x, y = tl.load(left + rows), tl.load(right + columns)
            if TERM == "minimum":
                part += tl.minimum(x, y)
            elif TERM == "harmonic":
                part += tl.fdiv((2 * x) * y, tl.maximum(x, _TINY) + y)
            else:
                gap = tl.abs(x - y)
                part += tl.where(gap > 0, tl.exp2(power * tl.log2(tl.maximum(gap, _TINY))), 0.0)
            left, right = left + height, right + width
        total += part
        done += DEPTH
    tl.store(sums + rows * width + columns, total)


def _in_columns(vectors: torch.Tensor, tile: int) -> torch.Tensor:
    count, length = vectors.shape
    columns = vectors.new_zeros((length + -length % _DEPTH, count + -count % tile))
    columns[:length, :count] = vectors.T
    return columns


def pair_sums(left: torch.Tensor, right: torch.Tensor, term: Term) -> torch.Tensor:
    """As the reference's `pair_sums`, for every term but the product."""
    tile, warps = tuned("gram", left.device, TUNINGS)
    first, second = _in_columns(left, tile), _in_columns(right, tile)
    (length, height), width = first.shape, second.shape[1]
    sums = first.new_empty((height, width))
    name, power = (term, 0.0) if term in (MINIMUM, HARMONIC) else ("power", float(term))
    with torch.cuda.device_of(sums):
        _pair_sums[height // tile, width // tile](
            first,
            second,
            sums,
            height,
            width,
            length,
            power,
            name,
            tile,
            _DEPTH,
            **launch_options(warps),
        )
    sums = sums[: len(left), : len(right)]
    return sums_from_distances(sums, left, right, term) if name == "power" else sums
