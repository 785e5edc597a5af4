"""Linear layers on the processor's own bfloat16 products, through oneDNN, and on VNNI.

torch has an 8-bit product too, but it is private, and quick only with AVX-512.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from torch.nn.functional import pad

from gpubof.core.arrays import as_array
from gpubof.ops.common import simd
from gpubof.ops.common.cpu_products import has_byte_product as has_byte_product
from gpubof.ops.common.cpu_products import products, target_has
from gpubof.ops.common.cpu_tiles import aligned, aligned_empty, round_up
from gpubof.ops.common.simd import LANES, inlined, intrinsic, kernel, load, store
from gpubof.ops.common.simd_pixels import store_bytes
from gpubof.ops.linear_layer import reference
from gpubof.ops.linear_layer.reference import BFLOAT16, BLOCK, INT8, LEAST_PEAK, LEVELS, Layer
from gpubof.runtime.threads import slices, thread_map

_ROWS, _COLUMNS = 4, 2 * LANES  # of a tile of sums
_ZERO = 128  # VNNI takes one side unsigned, so the inputs' levels are raised by this


def has_bfloat16_product() -> bool:
    """Without it, torch's bfloat16 is slower than its float32."""
    allowed = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return allowed and target_has("avx512bf16")


def prepare(weight: torch.Tensor, bias: torch.Tensor, precision: str) -> Layer:
    if precision == BFLOAT16 and has_bfloat16_product():
        return _prepare_bfloat16(weight, bias)
    if precision == INT8 and has_byte_product():
        return _prepare_bytes(weight, bias)
    return reference.prepare(weight, bias, precision)


def _prepare_bfloat16(weight: torch.Tensor, bias: torch.Tensor) -> Layer:
    """The calls that torch.compile makes. The public one would rearrange the weights every time."""
    onednn = torch.ops.mkldnn
    packed, bias = onednn._reorder_linear_weight(weight.bfloat16()), bias.bfloat16()
    return lambda rows: onednn._linear_pointwise(
        rows.bfloat16(), packed, bias, "none", [], ""
    ).float()


def _prepare_bytes(weight: torch.Tensor, bias: torch.Tensor) -> Layer:
    outputs, spare = len(weight), -len(weight) % _COLUMNS
    levels, scales = reference.quantise_weight(pad(weight, (0, 0, 0, spare)))
    width, packs = levels.shape[1], as_array(levels.to(torch.int8)).view(np.int32)
    groups = aligned(packs.reshape(-1, LANES, width // 4).swapaxes(1, 2))
    excess = _ZERO * levels.sum(1, dtype=torch.int32)
    columns = as_array(excess), as_array(scales), as_array(pad(bias, (0, spare)))

    def layer(rows: torch.Tensor) -> torch.Tensor:
        count = len(rows)
        values = as_array(rows if rows.shape[1] == width else pad(rows, (0, width - rows.shape[1])))
        results = rows.new_empty((count, outputs + spare))

        def work(span: slice) -> None:
            own = values[span]
            table = aligned_empty(own.size, np.uint8).reshape(own.shape)
            own_scales = np.empty(len(own), np.float32)
            _quantise(own, reference.SIGNS, aligned_empty(width, np.float32), table, own_scales)
            _multiply(table, own_scales, groups, *columns, results.numpy()[span])

        thread_map(work, slices(count, round_up(-(-count // torch.get_num_threads()), _ROWS)))
        return results[:, :outputs]

    return layer


@intrinsic
def _hadamard_16(_: Any, values: Any) -> Any:
    """The Walsh-Hadamard transform of one vector's lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x = args[0]
        for step in (1, 2, 4, 8):
            signs = ir.Constant(x.type, [-1.0 if lane & step else 1.0 for lane in range(LANES)])
            partners = simd._shuffle(builder, x, x, (lane ^ step for lane in range(LANES)))
            x = builder.fadd(partners, builder.fmul(x, signs))
        return x

    return values(values), generate


_largest = simd._unary(
    types.float32, lambda b, x: simd._call(b, "llvm.vector.reduce.fmax.v16f32", x.type.element, x)
)


@inlined
def _hadamard_32(values: Any, start: int, signs: Any, place: int) -> Any:
    a = _hadamard_16(load(values, start + place) * load(signs, place))
    b = _hadamard_16(load(values, start + place + LANES) * load(signs, place + LANES))
    return a + b, a - b


@inlined
def _hadamard_64(values: Any, start: int, signs: Any, place: int) -> Any:
    a, b = _hadamard_32(values, start, signs, place)
    c, d = _hadamard_32(values, start, signs, place + 2 * LANES)
    return a + c, b + d, a - c, b - d


@kernel
def _quantise(values: Any, signs: Any, rotated: Any, table: Any, scales: Any) -> None:
    """As `reference.quantise`, into unsigned bytes. `rotated` is room for one row."""
    count, width = values.shape
    for row in range(count):
        peaks = simd.splat(LEAST_PEAK)
        for block in range(0, width, BLOCK):
            low = _hadamard_64(values, row * width + block, signs, 0)
            high = _hadamard_64(values, row * width + block, signs, BLOCK // 2)
            for i in range(4):
                store(rotated, block + i * LANES, low[i] + high[i])
                store(rotated, block + i * LANES + BLOCK // 2, low[i] - high[i])
                peaks = simd.maximum(peaks, simd.absolute(low[i]) + simd.absolute(high[i]))
        scales[row] = _largest(peaks) / np.float32(LEVELS)
        for at in range(0, width, LANES):
            levels = simd.truncate(load(rotated, at) / scales[row] + (_ZERO + 0.5))
            store_bytes(table, row * width + at, levels, LANES)


@kernel
def _multiply(
    table: Any, own_scales: Any, groups: Any, excess: Any, scales: Any, bias: Any, results: Any
) -> None:
    """The weights of 32 outputs stay in the nearest cache while all the rows pass them."""
    (count, outputs), depth = results.shape, table.shape[1] // 4
    last = count - 1  # which repeats to fill the last tile
    for column in range(0, outputs, _COLUMNS):
        starts = column * depth, (column + LANES) * depth
        for first in range(0, count, _ROWS):
            rows = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
            sums = products(groups, starts, table, rows, depth)
            for i in range(2 * _ROWS):
                row, at = rows[i // 2], column + i % 2 * LANES
                product = simd.to_float(sums[i] - load(excess, at)) * own_scales[row]
                store(results, row * outputs + at, product * load(scales, at) + load(bias, at))
