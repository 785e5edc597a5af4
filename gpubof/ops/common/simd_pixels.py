"""Vector operations for sums of 8-bit pixels, which add to those of `simd.py`.

Bytes become int32 lanes as they are loaded. Whole numbers that outgrow int32 go on in float64
lanes, where they are exact up to 2⁵³.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpubof.ops.common.simd import (
    LANES,
    Lanes,
    _address,
    _as_lanes,
    _shuffle,
    inlined,
    intrinsic,
    transpose_8,
)

_INTEGERS, _DOUBLES = Lanes(types.int32), Lanes(types.float64)
_BYTES = ir.VectorType(ir.IntType(8), LANES)


@intrinsic
def load_bytes(_: Any, array: Any, index: Any) -> Any:
    """16 uint8 as int32. Lanes past the array's end are 0, so the array needs no padding."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, spare = _address(context, builder, signature, args), _spare(builder)
        left = builder.sub(context.make_array(array)(context, builder, args[0]).nitems, args[1])
        with builder.if_then(short := _is_short(builder, left), likely=False):
            builder.store(ir.Constant(_BYTES, None), spare)
            count = builder.select(cgutils.is_neg_int(builder, left), left.type(0), left)
            cgutils.raw_memcpy(builder, spare, address, count, 1)
        values = builder.load(builder.select(short, spare, address), align=1)
        return builder.zext(values, context.get_value_type(_INTEGERS))

    return _INTEGERS(array, types.intp), generate


@intrinsic
def every_third(_: Any, first: Any, second: Any, third: Any) -> Any:
    """From 48 bytes in three int32 vectors, the R, the G and the B of their 16 pixels."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c = args
        front, back = (_shuffle(builder, x, y, range(2 * LANES)) for x, y in ((a, b), (c, c)))
        planes = [_shuffle(builder, front, back, range(start, 3 * LANES, 3)) for start in range(3)]
        return context.make_tuple(builder, signature.return_type, planes)

    return types.UniTuple(_INTEGERS, 3)(first, second, third), generate


@intrinsic
def store_bytes(_: Any, array: Any, index: Any, values: Any, most: Any) -> Any:
    """Store the low bytes of int32 lanes, but only the first `most` if that is under 16."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, spare = _address(context, builder, signature, args), _spare(builder)
        short = _is_short(builder, args[3])
        target = builder.select(short, spare, address)
        builder.store(builder.trunc(args[2], _BYTES), target, align=1)
        with builder.if_then(short, likely=False):
            cgutils.raw_memcpy(builder, address, spare, args[3], 1)
        return context.get_dummy_value()

    return types.none(array, types.intp, values, types.intp), generate


def _spare(builder: Any) -> Any:
    with builder.goto_entry_block():
        return builder.alloca(_BYTES)


def _is_short(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", count, count.type(LANES))


def _as_doubles(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    return [
        builder.sitofp(value, context.get_value_type(_DOUBLES))
        if given == _INTEGERS
        else _as_lanes(context, builder, value, given, _DOUBLES)
        for value, given in zip(args, signature.args, strict=True)
    ]


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, term: Any) -> Any:
    """left·right + term in float64 lanes, from int32 lanes, float64 lanes or scalars."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c = _as_doubles(context, builder, signature, args)
        return builder.fadd(builder.fmul(a, b), c)

    return _DOUBLES(left, right, term), generate


@intrinsic
def quotient(_: Any, dividend: Any, divisor: Any) -> Any:
    """The whole part, as int32 lanes, of a division in float64."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ratio = builder.fdiv(*_as_doubles(context, builder, signature, args))
        return builder.fptosi(ratio, context.get_value_type(_INTEGERS))

    return _INTEGERS(dividend, divisor), generate


@inlined
def transpose(source: Any, rows: int, columns: int, target: Any) -> None:
    """Copy a flat (rows, columns) int32 table, transposed. Both sides are multiples of 8."""
    for row in range(0, rows, 8):
        for column in range(0, columns, 8):
            transpose_8(source, row * columns + column, columns, target, column * rows + row, rows)


@inlined
def whole_vectors(count: int) -> int:
    """The count rounded up to a multiple of 16."""
    return -(-count // LANES) * LANES
