"""A hint for kernels that visit memory in an order that the processor cannot foresee."""

from typing import Any

from llvmlite import ir
from numba import types

from gpubof.ops.common.simd import _INT32, _address, _call, intrinsic

_READ, _KEEP_NEAR, _DATA = _INT32(0), _INT32(3), _INT32(1)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to fetch an element's cache line. An index out of bounds is harmless."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        byte = ir.IntType(8).as_pointer()
        address = builder.bitcast(_address(context, builder, signature, args), byte)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _READ, _KEEP_NEAR, _DATA)
        return context.get_dummy_value()

    return types.none(array, index), generate
