"""Eight float32 lanes as a Numba value, for loops that Numba does not vectorise by itself.

These are generic LLVM vectors, so they compile for any processor. Offsets count elements from the start of a
contiguous array and are not checked.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Lanes(types.Type):
    pass


_lanes = _Lanes("float32x8")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, pointee: Any) -> Any:
    """Emit a pointer to `pointee` at an element offset into a Numba array."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), pointee.as_pointer())


def broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    """Emit a vector that holds `scalar` in every lane."""
    empty = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(ir.IntType(32), lanes), None))


def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Emit `a * b + c` on float32 vectors, fused where the processor can."""
    kind = ir.FunctionType(a.type, [a.type] * 3)
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{a.type.count}f32")
    return builder.call(function, [a, b, c])


def prefetch(builder: Any, pointer: Any) -> None:
    """Emit a request for the cache line of a byte."""
    whole = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, whole, whole, whole])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [pointer, whole(0), whole(3), whole(1)])


def fold(builder: Any, a: Any) -> Any:
    """Emit the sum of a vector's lanes, whose number is a power of two."""
    while half := a.type.count // 2:
        orders = (ir.Constant(ir.VectorType(ir.IntType(32), half), list(range(at, at + half))) for at in (0, half))
        a = builder.fadd(*(builder.shuffle_vector(a, a, order) for order in orders))
    return builder.extract_element(a, ir.IntType(32)(0))


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(address(context, builder, array, args[0], args[1], _VECTOR), align=4)

    return _lanes(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], address(context, builder, array, args[0], args[1], _VECTOR), align=4)

    return types.void(array, types.intp, _lanes), emit


@njit(nogil=True, cache=True)
def aligned(size: int) -> np.ndarray:
    """Uninitialised float32 memory that starts on a cache line."""
    buffer = np.empty(size + 16, np.float32)
    skip = np.int64(-buffer.ctypes.data % 64) // 4
    return buffer[skip : skip + size]


def _on_values(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, args: emit(builder, *args)


@intrinsic
def splat(typing: Any, x: Any) -> Any:
    return _lanes(types.float32), _on_values(lambda builder, x: broadcast(builder, x, LANES))


@intrinsic
def add(typing: Any, a: Any, b: Any) -> Any:
    return _lanes(a, b), _on_values(lambda builder, a, b: builder.fadd(a, b))


@intrinsic
def sub(typing: Any, a: Any, b: Any) -> Any:
    return _lanes(a, b), _on_values(lambda builder, a, b: builder.fsub(a, b))


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    return _lanes(a, b, c), _on_values(multiply_add)


@intrinsic
def below(typing: Any, a: Any, b: Any) -> Any:
    """Return a bit for each lane in which `a < b`."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        return builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(LANES))

    return types.uint8(a, b), _on_values(emit)


@intrinsic
def total(typing: Any, a: Any) -> Any:
    """Return the sum of the lanes."""
    return types.float32(a), _on_values(fold)
