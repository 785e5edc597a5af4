"""Picking lanes out of a vector, with no branch that the data decide."""

from typing import Any

from llvmlite import ir
from numba import types

from gpubof.ops.common.simd import Lanes, _as_lanes, _shuffle, intrinsic

# For each byte, the places of its set bits, padded to eight
_SET_BITS = b"".join(bytes(i for i in range(8) if n >> i & 1).ljust(8, b"\0") for n in range(256))


@intrinsic
def append_places(_: Any, array: Any, count: Any, mask: Any, first: Any) -> Any:
    """Store `first` + i for each set bit i of 16, and give the new count. It may write 16."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, count, mask, first = args
        table = context.insert_const_bytes(builder.module, _SET_BITS, "set_bits")
        table, lanes = (
            builder.bitcast(table, ir.VectorType(ir.IntType(8), 8).as_pointer()),
            Lanes(types.int32, 8),
        )
        first = _as_lanes(context, builder, first, types.int64, lanes)
        for low in (0, 8):
            byte = builder.and_(builder.lshr(mask, mask.type(low)), mask.type(255))
            places = builder.zext(builder.load(builder.gep(table, [byte]), align=1), first.type)
            places = builder.add(places, builder.add(first, first.type([low] * 8)))
            end = builder.gep(context.make_array(array)(context, builder, values).data, [count])
            builder.store(places, builder.bitcast(end, places.type.as_pointer()), align=1)
            count = builder.add(count, builder.ctpop(byte))
        return count

    return types.int64(array, types.int64, types.int64, types.int64), generate


@intrinsic
def largest(_: Any, floats: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x = args[0]
        while (count := x.type.count) > 1:
            a, b = (_shuffle(builder, x, x, range(i, i + count // 2)) for i in (0, count // 2))
            x = builder.select(builder.fcmp_ordered(">", a, b), a, b)
        return builder.extract_element(x, ir.IntType(32)(0))

    return types.float32(floats), generate
