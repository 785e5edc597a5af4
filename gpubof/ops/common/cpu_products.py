"""Products of vectors, with one vector in each of the 16 lanes. Those of whole numbers are exact.

A "pack" is the 32 bits of a lane. It holds one float32, two int16 or, where the processor has VNNI,
four bytes. A "group" is 16 vectors, stored as their first packs, then their second packs,
and so on. It is multiplied with a table, which has a vector in each row and whose dtype says what
a pack holds. An int8 table meets unsigned bytes, and a uint8 table meets signed ones. `depth`
counts the packs of a vector.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpubof.ops.common.cpu_tiles import aligned_empty, round_up
from gpubof.ops.common.simd import (
    LANES,
    Lanes,
    _as_lanes,
    _call,
    _in_halves,
    inlined,
    intrinsic,
    paired_products,
    target_has,
    transpose_8,
)

TILE = 8  # independent sums, which keep the multipliers busy
_INT32, _INTEGERS = ir.IntType(32), Lanes(types.int32)
_PACKS, _SHORTS = ir.VectorType(_INT32, LANES), ir.VectorType(ir.IntType(16), 2 * LANES)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)


def has_byte_product() -> bool:
    return target_has("avx512vnni") or target_has("avxvnni")


def as_table(vectors: np.ndarray, count: int, dtype: Any) -> np.ndarray:
    """`count` rows of whole cache lines, padded with zeros."""
    width = round_up(vectors.shape[1], 64 // np.dtype(dtype).itemsize)
    table = aligned_empty(count * width, dtype).reshape(count, width)
    table[:] = 0
    table[: len(vectors), : vectors.shape[1]] = vectors
    return table


class Block(NamedTuple):
    """Room for the vectors that will meet a table."""

    rows: np.ndarray  # as wide as the table's
    packs: np.ndarray  # the same memory
    groups: np.ndarray  # the group of the 16 rows from r on starts at r · pitch
    pitch: int  # the packs of a row, with its padding
    depth: int

    @classmethod
    def of(cls, count: int, width: int, table: np.ndarray) -> "Block":
        dtype, pitch = np.uint8 if table.dtype == np.int8 else np.int16, table[0].nbytes // 4
        rows, groups = as_table(table[:0], count, dtype), aligned_empty(count * pitch, np.int32)
        return cls(rows, rows.view(np.int32), groups, pitch, -(-width * table.itemsize // 4))


@inlined
def fill_group(block: Block, row: int, vectors: Any, first: int) -> None:
    """Make the group at `row` of the vectors from `first` on. The last one repeats to fill it."""
    for lane in range(LANES):
        source, target = np.uint64(min(first + lane, len(vectors) - 1)), np.uint64(row + lane)
        for i in range(vectors.shape[1]):
            block.rows[target, i] = vectors[source, i]
    pitch = block.pitch
    for half in range(0, LANES, 8):
        for pack in range(0, block.depth, 8):
            start, place = (row + half) * pitch + pack, row * pitch + pack * LANES + half
            transpose_8(block.packs, start, pitch, block.groups, place, LANES)


@contextmanager
def rolled_loop(builder: Any, count: Any) -> Iterator[Any]:
    """Emit a loop that LLVM will not unroll, which would only lengthen the compiling."""
    with cgutils.for_range(builder, count) as loop:
        yield loop.index
        body = builder.block
    option = builder.module.add_metadata(["llvm.loop.unroll.disable"])
    node = builder.module.add_metadata([builder.function.name + body.name, option])
    node.operands = node, option  # a loop's node must name itself
    body.terminator.set_metadata("llvm.loop", node)


def _add_products(builder: Any, dtype: Any, sums: Any, x: Any, y: Any) -> Any:
    if dtype == types.float32:
        terms = (builder.bitcast(v, _FLOATS) for v in (x, y, sums))
        return builder.bitcast(_call(builder, "llvm.fmuladd.v16f32", _FLOATS, *terms), _PACKS)
    if dtype == types.int16:
        return builder.add(sums, paired_products(builder, _PACKS, x, y))
    x, y = (y, x) if dtype == types.uint8 else (x, y)
    if not has_byte_product():
        halves = builder.add(
            builder.bitcast(sums, _SHORTS), paired_products(builder, _SHORTS, x, y)
        )
        return builder.bitcast(halves, _PACKS)
    if target_has("avx512vnni"):
        return _call(builder, "llvm.x86.avx512.vpdpbusd.512", _PACKS, sums, x, y)
    return _in_halves(builder, "llvm.x86.avx512.vpdpbusd.256", _PACKS, sums, x, y)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    """The address of an array's pack."""
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, _INT32.as_pointer()), [index])


def _row(context: Any, builder: Any, kind: Any, table: Any, row: Any) -> Any:
    """The address of the first pack of a table's row."""
    array = context.make_array(kind)(context, builder, table)
    width = builder.extract_value(array.shape, 1)
    start = builder.gep(array.data, [builder.mul(builder.zext(row, width.type), width)])
    return builder.bitcast(start, _INT32.as_pointer())


def _load_packs(builder: Any, group: Any, index: Any) -> Any:
    address = builder.gep(builder.bitcast(group, _PACKS.as_pointer()), [index])
    return builder.load(address, align=1)


def _sums(builder: Any, count: int) -> list[Any]:
    return [cgutils.alloca_once_value(builder, _PACKS(None)) for _ in range(count)]


@intrinsic
def products(_: Any, groups: Any, starts: Any, table: Any, rows: Any, depth: Any) -> Any:
    """The products of the groups at `starts` with some `rows` of a table, row by row.

    Bytes may be multiplied without VNNI too, if no two neighbouring products overflow int16. Each
    lane then holds two int16, whose sum is the product modulo 2¹⁶.
    """
    lanes = Lanes(types.float32) if table.dtype == types.float32 else _INTEGERS
    result = types.UniTuple(lanes, len(starts) * len(rows))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lefts, rights = (cgutils.unpack_tuple(builder, args[i]) for i in (1, 3))
        lefts = [_pointer(context, builder, groups, args[0], at) for at in lefts]
        rights = [_row(context, builder, table, args[2], row) for row in rights]
        pairs = [(left, right) for right in rights for left in lefts]
        terms = list(zip(_sums(builder, len(pairs)), pairs, strict=True))
        at_once = TILE if target_has("avx512f") else TILE // 2  # as the registers allow
        by_group = sorted(terms, key=lambda term: lefts.index(term[1][0]))
        builder.assume(builder.icmp_signed(">", args[4], args[4].type(0)))
        for first in range(0, len(terms), at_once):
            with rolled_loop(builder, args[4]) as index:
                for total, (left, right) in by_group[first : first + at_once]:
                    pack = builder.load(builder.gep(right, [index]))
                    x = _load_packs(builder, left, index)
                    y = _as_lanes(context, builder, pack, types.int32, _INTEGERS)
                    sums = _add_products(builder, table.dtype, builder.load(total), x, y)
                    builder.store(sums, total)
        kind = context.get_value_type(lanes)
        totals = [builder.bitcast(builder.load(total), kind) for total, _ in terms]
        return context.make_tuple(builder, result, totals)

    return result(groups, starts, table, rows, types.int64), generate


@intrinsic
def row_products(_: Any, vectors: Any, own: Any, table: Any, rows: Any, pitch: Any) -> Any:
    """For pairs of a block's `own` row and a table's row, lanes whose sum is their product."""
    result = types.UniTuple(_INTEGERS, len(rows))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lefts, rights = (
            [_row(context, builder, kind, array, row) for row in cgutils.unpack_tuple(builder, at)]
            for kind, array, at in ((vectors, *args[:2]), (table, *args[2:4]))
        )
        totals = _sums(builder, len(rows))
        with rolled_loop(builder, builder.udiv(args[4], args[4].type(LANES))) as index:
            for total, *pair in zip(totals, lefts, rights, strict=True):
                x, y = (_load_packs(builder, row, index) for row in pair)
                builder.store(_add_products(builder, table.dtype, builder.load(total), x, y), total)
        return context.make_tuple(builder, result, list(map(builder.load, totals)))

    return result(vectors, own, table, rows, types.int64), generate


@intrinsic
def own_terms(_: Any, groups: Any, start: Any, table: Any, depth: Any) -> Any:
    """‖x‖² − 2·x·c for a group, where c is 128 for bytes and 0 for int16.

    A squared distance is that, plus ‖w‖², less twice the product with the table's row w − c.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        group, totals = _pointer(context, builder, groups, *args[:2]), _sums(builder, 2)
        less_centre = _PACKS([0x80808080 - 2**32 if table.dtype == types.int8 else 0] * LANES)
        with rolled_loop(builder, args[3]) as index:
            x = _load_packs(builder, group, index)
            for total, y in zip(totals, (builder.xor(x, less_centre), less_centre), strict=True):
                builder.store(_add_products(builder, table.dtype, builder.load(total), x, y), total)
        return builder.add(*map(builder.load, totals))

    return _INTEGERS(groups, types.int64, table, types.int64), generate


@intrinsic
def sum_of_squares(_: Any, array: Any, start: Any, count: Any) -> Any:
    """The exact int64 sum of the squares of `count` int32, which is a multiple of 16."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, longs = _pointer(context, builder, array, *args[:2]), ir.VectorType(args[2].type, 8)
        total, half = cgutils.alloca_once_value(builder, longs(None)), longs([32] * 8)
        with rolled_loop(builder, builder.udiv(args[2], args[2].type(LANES))) as index:
            pairs = builder.bitcast(_load_packs(builder, values, index), longs)
            for x in (builder.ashr(v, half) for v in (pairs, builder.shl(pairs, half))):
                builder.store(builder.add(builder.load(total), builder.mul(x, x)), total)
        return _call(builder, "llvm.vector.reduce.add.v8i64", args[2].type, builder.load(total))

    return types.int64(array, types.int64, types.int64), generate


@intrinsic
def add_multiple(_: Any, sums: Any, target: Any, table: Any, row: Any, factor: Any) -> Any:
    """Add a multiple of a float32 table's row to the `target` row of another as wide."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        totals, terms = (
            _row(context, builder, sums, *args[:2]),
            _row(context, builder, table, *args[2:4]),
        )
        width = builder.extract_value(context.make_array(table)(context, builder, args[2]).shape, 1)
        factors = _as_lanes(context, builder, args[4], types.float32, Lanes(types.float32))
        with rolled_loop(builder, builder.udiv(width, width.type(LANES))) as index:
            total, term = (_load_packs(builder, start, index) for start in (totals, terms))
            address = builder.gep(builder.bitcast(totals, _PACKS.as_pointer()), [index])
            builder.store(
                _add_products(builder, table.dtype, total, term, factors), address, align=1
            )
        return context.get_dummy_value()

    return types.none(sums, types.int64, table, types.int64, types.float32), generate
