"""Float32 vectors as Numba values, for loops that Numba does not vectorise by itself.

These are generic LLVM vectors, so they compile for any processor and any width. Offsets count elements from the
start of a contiguous array and are not checked. An array of uint16 holds float16.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from .compiling import kernel

LANES = 8
_FLOAT, _WHOLE = ir.FloatType(), ir.IntType(32)
_ELEMENTS = {types.float32: _FLOAT, types.uint16: ir.HalfType(), types.int8: ir.IntType(8), types.uint8: ir.IntType(8)}
_ROUNDER = 1.5 * 2**23  # Adding it leaves a small number's nearest integer in the low bits.


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        super().__init__(f"float32x{width}")
        self.width = width


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, ir.VectorType(_FLOAT, numba_type.width))


def address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, pointee: Any) -> Any:
    """Emit a pointer to `pointee` at an element offset into a Numba array."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), pointee.as_pointer())


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call of an LLVM intrinsic."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def shuffle(builder: Any, a: Any, order: Any, b: Any = None) -> Any:
    """Emit the vector of these lanes of `a`, which `b`'s follow."""
    return builder.shuffle_vector(a, b or a, ir.Constant(ir.VectorType(_WHOLE, len(order)), list(order)))


def broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    """Emit a vector that holds `scalar` in every lane."""
    empty = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    return shuffle(builder, builder.insert_element(empty, scalar, _WHOLE(0)), [0] * lanes)


def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Emit `a * b + c` on float32 vectors, fused where the processor can."""
    return call(builder, f"llvm.fmuladd.v{a.type.count}f32", a.type, a, b, c)


def larger(builder: Any, a: Any, b: Any) -> Any:
    """Emit the larger of each pair of lanes, and `b`'s where one is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def request(builder: Any, pointer: Any) -> None:
    """Emit a request for the cache line of a byte."""
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _WHOLE(0), _WHOLE(2), _WHOLE(1))


def _folded(builder: Any, a: Any, join: Callable[[Any, Any], Any], lanes: int) -> Any:
    while (half := a.type.count // 2) >= lanes:
        a = join(*(shuffle(builder, a, range(at, at + half)) for at in (0, half)))
    return a


def _fold(builder: Any, a: Any, join: Callable[[Any, Any], Any]) -> Any:
    return builder.extract_element(_folded(builder, a, join, 1), _WHOLE(0))


def _on_values(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, args: emit(builder, *args)


def vectors(width: int) -> tuple[Any, Any]:
    """`load(array, offset)` and `splat(x)` for vectors of this width, a power of two."""

    @intrinsic
    def load(typing: Any, array: Any, offset: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            stored = ir.VectorType(_ELEMENTS[array.dtype], width)
            value = builder.load(address(context, builder, array, args[0], args[1], stored), align=1)
            convert = {types.uint16: builder.fpext, types.int8: builder.sitofp}.get(array.dtype)
            return convert(value, ir.VectorType(_FLOAT, width)) if convert else value

        return Vector(width)(array, types.intp), emit

    @intrinsic
    def splat(typing: Any, x: Any) -> Any:
        return Vector(width)(types.float32), _on_values(lambda builder, x: broadcast(builder, x, width))

    return load, splat


load, splat = vectors(LANES)


@intrinsic
def store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """Into an array of bytes, each lane is rounded to the nearest integer, which must fit."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        stored, lanes = ir.VectorType(_ELEMENTS[array.dtype], value.width), args[2]
        if array.dtype == types.uint16:
            lanes = builder.fptrunc(lanes, stored)
        elif array.dtype != types.float32:
            lanes = builder.fadd(lanes, broadcast(builder, _FLOAT(_ROUNDER), value.width))
            lanes = builder.trunc(builder.bitcast(lanes, ir.VectorType(_WHOLE, value.width)), stored)
        builder.store(lanes, address(context, builder, array, args[0], args[1], stored), align=1)

    return types.void(array, types.intp, value), emit


@intrinsic
def at(typing: Any, array: Any, offset: Any) -> Any:
    """One element, without the test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(address(context, builder, array, args[0], args[1], context.get_data_type(array.dtype)))

    return array.dtype(array, types.intp), emit


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        request(builder, address(context, builder, array, args[0], args[1], ir.IntType(8)))

    return types.void(array, types.intp), emit


@kernel
def aligned(size: int) -> np.ndarray:
    """Uninitialised float32 memory that starts on a cache line."""
    buffer = np.empty(size + 16, np.float32)
    skip = np.int64(-buffer.ctypes.data % 64) // 4
    return buffer[skip : skip + size]


@intrinsic
def add(typing: Any, a: Any, b: Any) -> Any:
    return a(a, b), _on_values(lambda builder, a, b: builder.fadd(a, b))


@intrinsic
def sub(typing: Any, a: Any, b: Any) -> Any:
    return a(a, b), _on_values(lambda builder, a, b: builder.fsub(a, b))


@intrinsic
def mul(typing: Any, a: Any, b: Any) -> Any:
    return a(a, b), _on_values(lambda builder, a, b: builder.fmul(a, b))


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    return a(a, b, c), _on_values(multiply_add)


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    return a(a, b), _on_values(larger)


@intrinsic
def capped(typing: Any, a: Any, b: Any) -> Any:
    """Each lane of `a` that is below `b`'s, and infinity for the others."""

    def emit(builder: Any, x: Any, y: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", x, y), x, broadcast(builder, _FLOAT(math.inf), a.width))

    return a(a, b), _on_values(emit)


@intrinsic
def magnitude(typing: Any, a: Any) -> Any:
    return a(a), _on_values(lambda builder, a: call(builder, f"llvm.fabs.v{a.type.count}f32", a.type, a))


@intrinsic
def exp(typing: Any, a: Any) -> Any:
    """Of lanes that are at most 0, to float32 accuracy. The least result is e ** -60."""

    def emit(b: Any, x: Any) -> Any:
        def each(value: float) -> Any:
            return broadcast(b, _FLOAT(value), a.width)

        x = larger(b, each(-60.0), x)
        shifted = multiply_add(b, x, each(1 / math.log(2)), each(_ROUNDER + 127))
        rest = multiply_add(b, b.fsub(shifted, each(_ROUNDER + 127)), each(-math.log(2)), x)
        series = each(1 / math.factorial(6))
        for n in reversed(range(6)):
            series = multiply_add(b, series, rest, each(1 / math.factorial(n)))
        power = b.shl(b.bitcast(shifted, ir.VectorType(_WHOLE, a.width)), broadcast(b, _WHOLE(23), a.width))
        return b.fmul(series, b.bitcast(power, x.type))

    return a(a), _on_values(emit)


@intrinsic
def rough_exp(typing: Any, a: Any) -> Any:
    """As `exp`, to within 4%: a float's bits are nearly its logarithm."""

    def emit(b: Any, x: Any) -> Any:
        least, slope, one = (broadcast(b, _FLOAT(v), a.width) for v in (-60.0, 2**23 / math.log(2), 126.943 * 2**23))
        return b.bitcast(
            b.fptosi(multiply_add(b, larger(b, least, x), slope, one), ir.VectorType(_WHOLE, a.width)), x.type
        )

    return a(a), _on_values(emit)


@intrinsic
def hadamard(typing: Any, a: Any) -> Any:
    """The orthonormal Walsh-Hadamard transform, which is its own inverse."""

    def emit(builder: Any, x: Any) -> Any:
        lanes = range(a.width)
        for bit in (1 << n for n in range(a.width.bit_length() - 1)):
            signs = ir.Constant(x.type, [-1.0 if lane & bit else 1.0 for lane in lanes])
            x = multiply_add(builder, x, signs, shuffle(builder, x, [lane ^ bit for lane in lanes]))
        return builder.fmul(x, broadcast(builder, _FLOAT(a.width**-0.5), a.width))

    return a(a), _on_values(emit)


@intrinsic
def below(typing: Any, a: Any, b: Any) -> Any:
    """Return a bit for each lane in which `a < b`."""

    def emit(builder: Any, x: Any, y: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered("<", x, y), ir.IntType(a.width)), ir.IntType(64))

    return types.int64(a, b), _on_values(emit)


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The first lane that `below` found."""
    return types.int64(types.int64), _on_values(lambda builder, bits: builder.cttz(bits, ir.IntType(1)(0)))


@intrinsic
def count(typing: Any, bits: Any) -> Any:
    """How many bits are set."""
    return types.int64(types.int64), _on_values(lambda builder, bits: builder.ctpop(bits))


@intrinsic
def total(typing: Any, a: Any) -> Any:
    """Return the sum of the lanes."""
    return types.float32(a), _on_values(lambda builder, a: _fold(builder, a, builder.fadd))


@intrinsic
def totals(typing: Any, several: Any) -> Any:
    """The `total` of each of a tuple of vectors, as a vector. Folding them together takes fewer steps."""

    def emit(builder: Any, several: Any) -> Any:
        parts, run = [_folded(builder, part, builder.fadd, 16) for part in cgutils.unpack_tuple(builder, several)], 16
        while run := run // 2:  # Each sum is spread over twice this many neighbouring lanes.
            pairs = list(zip(parts[::2], parts[1::2], strict=True)) if len(parts) > 1 else [(parts[0], parts[0])]
            lanes = range(parts[0].type.count * min(2, len(parts)))
            halves = [[lane for lane in lanes if lane // run % 2 == half] for half in range(2)]
            parts = [builder.fadd(*(shuffle(builder, a, order, b) for order in halves)) for a, b in pairs]
        return parts[0]

    return Vector(len(several))(several), _on_values(emit)


@intrinsic
def highest(typing: Any, a: Any) -> Any:
    """Return the largest lane."""
    return types.float32(a), _on_values(lambda builder, a: _fold(builder, a, lambda x, y: larger(builder, x, y)))
