"""The operations on lanes that only the search needs.

A key holds a score above a word's index, so the lowest key is the nearest word, and a tie goes to
the lowest index.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpubof.ops.common.cpu_products import TILE, rolled_loop
from gpubof.ops.common.simd import LANES, Lanes, _as_lanes, _call, _shuffle, intrinsic, target_has

_INTEGERS, _SHORTS = Lanes(types.int32), Lanes(types.int16)


def _vector(bits: int, count: int = LANES) -> Any:
    return ir.VectorType(ir.IntType(bits), count)


def _element(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


@intrinsic
def as_shorts(_: Any, first: Any, second: Any) -> Any:
    """The low 16 bits of two int32 vectors, as one vector."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shorts = _vector(16, 2 * LANES)
        if target_has("avx512bw"):  # LLVM would take three instructions
            first, second = (builder.bitcast(x, shorts) for x in args)
            name, evens = "llvm.x86.avx512.vpermi2var.hi.512", shorts(list(range(0, 4 * LANES, 2)))
            return _call(builder, name, shorts, first, evens, second)
        return builder.trunc(_shuffle(builder, args[0], args[1], range(2 * LANES)), shorts)

    return _SHORTS(first, second), generate


@intrinsic
def add_halves(_: Any, first: Any, second: Any) -> Any:
    """The sums of the two int16 in each lane of two int32 vectors, as one vector."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x, y = (builder.bitcast(lanes, _vector(16, 2 * LANES)) for lanes in args)
        return builder.add(*(_shuffle(builder, x, y, range(i, 4 * LANES, 2)) for i in (0, 1)))

    return _SHORTS(first, second), generate


@intrinsic
def high_product(_: Any, shorts: Any, factor: Any) -> Any:
    """The products of int16 lanes with one int16, over 2¹⁶ and rounded down."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide, other = _vector(32, 2 * LANES), _as_lanes(context, builder, args[1], factor, _SHORTS)
        product = builder.mul(builder.sext(args[0], wide), builder.sext(other, wide))
        return builder.trunc(builder.ashr(product, wide([16] * 2 * LANES)), other.type)

    return _SHORTS(shorts, factor), generate


@intrinsic
def scores_of(_: Any, keys: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.trunc(builder.ashr(args[0], _vector(64)([32] * LANES)), _vector(32))

    return _INTEGERS(keys), generate


@intrinsic
def tile_at(_: Any, array: Any, index: Any) -> Any:
    """A tile's worth of an array's entries, as a tuple."""
    result = types.UniTuple(array.dtype, TILE)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _element(context, builder, array, *args)
        return builder.load(builder.bitcast(address, context.get_value_type(result).as_pointer()))

    return result(array, types.int64), generate


@intrinsic
def keep_lowest(_: Any, best: Any, start: Any, k: Any, norms: Any, words: Any, sums: Any) -> Any:
    """Merge some words into the `k` sorted vectors of keys at `start`. A score is norm − 2·sum."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def key_of(word: Any, product: Any) -> Any:
            norm = builder.load(_element(context, builder, norms, args[3], word))
            norm = _as_lanes(context, builder, norm, norms.dtype, _INTEGERS)
            score = builder.sub(norm, builder.add(product, product))
            low = _as_lanes(context, builder, word, words.dtype, _INTEGERS)
            order = [lane + half for lane in range(LANES) for half in (0, LANES)]
            key = builder.bitcast(_shuffle(builder, low, score, order), _vector(64))
            return cgutils.alloca_once_value(builder, key)

        def pass_through(place: Any) -> None:
            """The place keeps the lowest key, and the others go on to the next place."""
            address = builder.gep(places, [place])
            held = builder.load(address, align=1)
            for key in keys:
                pair = held, builder.load(key)
                held = _call(builder, "llvm.smin.v16i64", held.type, *pair)
                builder.store(_call(builder, "llvm.smax.v16i64", held.type, *pair), key)
            builder.store(held, address, align=1)

        keys = list(map(key_of, *(cgutils.unpack_tuple(builder, values) for values in args[4:])))
        places = builder.bitcast(_element(context, builder, best, *args[:2]), keys[0].type)
        last = builder.sub(args[2], args[2].type(1))
        with rolled_loop(builder, last) as place:
            pass_through(place)
        pass_through(last)  # outside the loop, so that what it passes on is never computed
        return context.get_dummy_value()

    return types.none(best, types.int64, types.int64, norms, words, sums), generate
