"""Sixteen-lane vectors for Numba kernels.

Numba's own vectoriser gives up on short rows and never keeps a tile of sums in registers. These
few LLVM operations do both, and fix the order of float arithmetic, so that results depend neither
on the processor's vector width nor on the compiler. Indices count elements from the start of a
contiguous array, and nothing is bounds-checked: callers pad their buffers. A vector of int16 has
twice the lanes, and so the same 64 bytes.
"""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model, type_callable

from gpubof.ops.common.numba_cache import kernel as kernel

LANES, SHORT_LANES = 16, 32

intrinsic: Any = extending.intrinsic
_INLINE: Any = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
inlined: Any = njit(nogil=True, error_model="numpy", **_INLINE)


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int | None = None) -> None:
        self.dtype = dtype
        self.count = count or (SHORT_LANES if dtype == types.int16 else LANES)
        super().__init__(name=f"Lanes({dtype}, {self.count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_FLOATS, _INTEGERS, _SHORTS = Lanes(types.float32), Lanes(types.int32), Lanes(types.int16)


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _shuffle(builder: Any, first: Any, second: Any, indices: Any) -> Any:
    indices = list(indices)
    mask = ir.Constant(ir.VectorType(_INT32, len(indices)), indices)
    return builder.shuffle_vector(first, second, mask)


def _as_lanes(context: Any, builder: Any, value: Any, given: Any, wanted: Lanes) -> Any:
    """A scalar stands for itself in every lane."""
    if isinstance(given, Lanes):
        return value
    empty = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    scalar = context.cast(builder, value, given, wanted.dtype)
    first = builder.insert_element(empty, scalar, _INT32(0))
    return _shuffle(builder, first, empty, [0] * wanted.count)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    vector = context.get_value_type(Lanes(signature.args[0].dtype))
    return builder.bitcast(builder.gep(array.data, [index]), vector.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=1)

    return Lanes(array.dtype)(array, index), generate


@intrinsic
def load_four_bytes(_: Any, array: Any, index: Any) -> Any:
    """As one int32, with the first byte lowest."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args)
        return builder.load(builder.bitcast(address, _INT32.as_pointer()), align=1)

    return types.int32(array, index), generate


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args), align=1)
        return context.get_dummy_value()

    return types.none(array, index, value), generate


@intrinsic
def splat(_: Any, value: Any) -> Any:
    lanes = _FLOATS if isinstance(value, types.Float) else _INTEGERS
    lanes = _SHORTS if value == types.int16 else lanes

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_lanes(context, builder, args[0], signature.args[0], lanes)

    return lanes(value), generate


Emit = Callable[[Any, bool, Any, Any], Any]  # (builder, is_float, a, b) to their result


def _generator(emit: Emit) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = signature.args
        other = _as_lanes(context, builder, args[1], right, left)
        return emit(builder, left == _FLOATS, args[0], other)

    return generate


def _binary(emit: Emit) -> Any:
    """An operation on lanes and either lanes or a scalar."""
    return intrinsic(lambda _, left, right: (left(left, right), _generator(emit)))


def _greater(builder: Any, is_float: bool, left: Any, right: Any) -> Any:
    return (builder.fcmp_ordered if is_float else builder.icmp_signed)(">", left, right)


def _instruction(on_integers: str, on_floats: str = "") -> Emit:
    return lambda b, real, x, y: getattr(b, on_floats if real else on_integers)(x, y)


def _bind(symbol: Any, emit: Emit) -> None:
    """As `_binary`, for an operator. An `overload` would compile a function for each use."""

    def result(left: Any, right: Any) -> Any:
        if isinstance(left, Lanes):
            compares = symbol in (operator.gt, operator.lt)
            return Lanes(types.boolean, left.count) if compares else left

    type_callable(symbol)(lambda context: result)
    for right in (Lanes, types.Number, types.Boolean):
        lower_builtin(symbol, Lanes, right)(_generator(emit))


for _symbol, _emit in {
    operator.add: _instruction("add", "fadd"),
    operator.sub: _instruction("sub", "fsub"),
    operator.mul: _instruction("mul", "fmul"),
    operator.truediv: _instruction("sdiv", "fdiv"),
    operator.and_: _instruction("and_"),
    operator.or_: _instruction("or_"),
    operator.lshift: _instruction("shl"),
    operator.rshift: _instruction("ashr"),
    operator.gt: _greater,
    operator.lt: lambda b, real, x, y: _greater(b, real, y, x),
}.items():
    _bind(_symbol, _emit)

maximum = _binary(lambda b, real, x, y: b.select(_greater(b, real, x, y), x, y))
minimum = _binary(lambda b, real, x, y: b.select(_greater(b, real, y, x), x, y))


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        other = _as_lanes(context, builder, args[2], signature.args[2], chosen)
        return builder.select(args[0], args[1], other)

    return chosen(mask, chosen, otherwise), generate


def _unary(result: Any, emit: Callable[[Any, Any], Any]) -> Any:
    @intrinsic
    def apply(_: Any, value: Any) -> Any:
        return result(value), lambda context, builder, signature, args: emit(builder, args[0])

    return apply


def _float_total(builder: Any, x: Any) -> Any:
    while (count := x.type.count) > 1:
        halves = range(count // 2), range(count // 2, count)
        x = builder.fadd(*(_shuffle(builder, x, x, half) for half in halves))
    return builder.extract_element(x, _INT32(0))


sqrt = _unary(_FLOATS, lambda b, x: _call(b, "llvm.sqrt.v16f32", x.type, x))
absolute = _unary(_FLOATS, lambda b, x: _call(b, "llvm.fabs.v16f32", x.type, x))
truncate = _unary(_INTEGERS, lambda b, x: b.fptosi(x, ir.VectorType(_INT32, LANES)))
to_float = _unary(_FLOATS, lambda b, x: b.sitofp(x, ir.VectorType(ir.FloatType(), LANES)))
bits = _unary(types.int64, lambda b, x: b.zext(b.bitcast(x, ir.IntType(x.type.count)), _INT64))
lowest_set_bit = _unary(types.int64, lambda b, x: b.cttz(x, cgutils.true_bit))
count_set_bits = _unary(types.int64, lambda b, x: b.ctpop(x))
float_total = _unary(types.float32, _float_total)
total = _unary(types.int32, lambda b, x: _call(b, "llvm.vector.reduce.add.v16i32", _INT32, x))


def _zip(builder: Any, x: Any, y: Any, way: Any) -> Any:
    return [_shuffle(builder, x, y, order) for order in way]


# Ways to interleave two vectors of eight lanes into two others, which x86 does in one step each.
_BY_ONES = (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)
_BY_TWOS = (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)
_BY_FOURS = (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)


@intrinsic
def store_totals(_: Any, array: Any, index: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Store the sums of four int32 vectors, in far fewer steps than four `total`s take."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def fold(x: Any, y: Any, way: Any) -> Any:
            return builder.add(*_zip(builder, x, y, way))

        a, b, c, d = (fold(x, x, (range(8), range(8, 16))) for x in args[2:])
        x = fold(fold(a, b, _BY_ONES), fold(c, d, _BY_ONES), _BY_TWOS)
        sums = fold(x, x, (range(4), range(4, 8)))
        address = _address(context, builder, signature, args)
        builder.store(sums, builder.bitcast(address, sums.type.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(array, index, a, b, c, d), generate


@intrinsic
def transpose_8(
    _: Any, source: Any, start: Any, stride: Any, target: Any, place: Any, pitch: Any
) -> Any:
    """Copy 8 × 8 int32, transposed. The rows lie `stride` apart, and then `pitch` apart."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def addresses(first: int) -> Any:
            array, index, step = args[first : first + 3]
            data = context.make_array(signature.args[first])(context, builder, array).data
            places = (builder.add(index, builder.mul(step, _INT64(row))) for row in range(8))
            row_type = ir.VectorType(_INT32, 8).as_pointer()
            return [builder.bitcast(builder.gep(data, [at]), row_type) for at in places]

        rows = [builder.load(address, align=1) for address in addresses(0)]
        for distance, way in ((1, _BY_ONES), (2, _BY_TWOS), (4, _BY_FOURS)):
            for row in (row for row in range(8) if not row & distance):
                other = row + distance
                rows[row], rows[other] = _zip(builder, rows[row], rows[other], way)
        for row, address in zip((0, 2, 1, 3, 4, 6, 5, 7), addresses(3), strict=True):
            builder.store(rows[row], address, align=1)
        return context.get_dummy_value()

    index = types.int64
    return types.none(source, index, index, target, index, index), generate


@cache
def target_has(feature: str) -> bool:
    """Whether Numba compiles for a processor with this feature. Its cache is keyed on them all."""
    target: Any = cpu_target
    return f"+{feature}" in target.target_context.codegen().magic_tuple()[2].split(",")


def _in_halves(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Apply a 256-bit instruction to each half of 512-bit vectors."""
    results = []
    for half in range(2):
        counts = [x.type.count // 2 for x in args]
        parts = [
            _shuffle(builder, x, x, range(half * count, (half + 1) * count))
            for x, count in zip(args, counts, strict=True)
        ]
        results.append(
            _call(builder, name, ir.VectorType(result.element, result.count // 2), *parts)
        )
    return _shuffle(builder, results[0], results[1], range(result.count))


def paired_products(builder: Any, result: Any, x: Any, y: Any) -> Any:
    """Emit a0·b0 + a1·b1 for each lane of the result: of int16, or of uint8 by int8.

    No sum of bytes' products may overflow int16, for x86 would saturate it.
    """
    width, count = result.element.width, result.count
    x, y = (builder.bitcast(v, ir.VectorType(ir.IntType(width // 2), 2 * count)) for v in (x, y))
    if target_has("avx512bw"):
        name = "pmaddw.d" if width == 32 else "pmaddubs.w"
        return _call(builder, f"llvm.x86.avx512.{name}.512", result, x, y)
    if target_has("avx2"):
        name = "pmadd.wd" if width == 32 else "pmadd.ub.sw"
        return _in_halves(builder, f"llvm.x86.avx2.{name}", result, x, y)
    wide, widen = (
        ir.VectorType(result.element, 2 * count),
        builder.sext if width == 32 else builder.zext,
    )
    terms = builder.mul(widen(x, wide), builder.sext(y, wide))
    return builder.add(*(_shuffle(builder, terms, terms, range(i, 2 * count, 2)) for i in (0, 1)))


@intrinsic
def pair_dot(_: Any, left: Any, right: Any) -> Any:
    """Read each int32 lane as two int16, and give a0·b0 + a1·b1. A scalar fills every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x, y = (
            _as_lanes(context, builder, value, given, _INTEGERS)
            for value, given in zip(args, signature.args, strict=True)
        )
        return paired_products(builder, x.type, x, y)

    return _INTEGERS(left, right), generate
