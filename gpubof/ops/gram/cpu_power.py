"""|x|ᵇ on sixteen lanes, as 2^(b·log₂|x|) by two series, to a few parts in a million.

The C library's `pow` takes one lane at a time, which makes a whole heavy-tailed SVM with such a b
several times slower.
"""

import math
from typing import Any

from numba import types
from numba.extending import intrinsic

from gpubof.ops.common.simd import (
    Lanes,
    absolute,
    inlined,
    maximum,
    minimum,
    sqrt,
    to_float,
    truncate,
    where,
)

_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_ROOT_HALF = 0x3F3504F3  # the bits of √½
_LN2 = math.log(2)


def _reinterpret(_: Any, value: Any) -> Any:
    """Floats as the integers with the same bits, and the reverse."""
    other = Lanes(types.int32 if value.dtype == types.float32 else types.float32)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(other))

    return other(value), generate


_recast: Any = intrinsic(_reinterpret)


@inlined
def abs_power(values: Any, power: float) -> Any:
    magnitudes = absolute(values)
    if power == 0.5:
        return sqrt(magnitudes)
    whole = _recast(magnitudes)
    reduced = ((whole - _ROOT_HALF) & (2**_MANTISSA_BITS - 1)) + _ROOT_HALF  # from √½ to √2
    mantissa = _recast(reduced)
    t = (mantissa - 1.0) / (mantissa + 1.0)
    square = t * t
    artanh = (((square * (1 / 7) + 1 / 5) * square + 1 / 3) * square + 1.0) * t
    log2 = to_float(whole - reduced) * 2.0**-_MANTISSA_BITS + artanh * (2 / _LN2)

    wanted = minimum(maximum(log2 * power, 1.0 - _EXPONENT_BIAS), _EXPONENT_BIAS)
    exponent = truncate(wanted + (_EXPONENT_BIAS + 0.5))
    x = (wanted - to_float(exponent - _EXPONENT_BIAS)) * _LN2
    exp = (((((x * (1 / 720) + 1 / 120) * x + 1 / 24) * x + 1 / 6) * x + 0.5) * x + 1.0) * x + 1.0
    return where(magnitudes > 0.0, exp * _recast(exponent << _MANTISSA_BITS), 0.0)
