"""The innermost loop of the matrix product: a few rows by one panel of weights, with the sums in registers.

Processors differ in one thing, the instruction that adds four products of bytes to each 32-bit lane.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kvstore.kernels import simd
from kvstore.kernels.compiling import features

_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
GROUP = 4  # Bytes in a lane.


def _bytes(b: Any, vector: Any) -> Any:
    return b.bitcast(vector, ir.VectorType(_I8, GROUP * vector.type.count))


def _vnni(b: Any, sums: Any, x: Any, weights: Any) -> Any:
    return simd.call(b, f"llvm.x86.avx512.vpdpbusd.{32 * sums.type.count}", sums.type, sums, x, weights)


def _avx2(b: Any, sums: Any, x: Any, weights: Any) -> Any:
    pairs = simd.call(b, "llvm.x86.avx2.pmadd.ub.sw", ir.VectorType(_I16, 16), _bytes(b, x), _bytes(b, weights))
    return b.add(sums, simd.call(b, "llvm.x86.avx2.pmadd.wd", sums.type, pairs, simd.broadcast(b, _I16(1), 16)))


def _neon(b: Any, sums: Any, x: Any, weights: Any) -> Any:
    return simd.call(b, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, _bytes(b, x), _bytes(b, weights))


def _portable(b: Any, sums: Any, x: Any, weights: Any) -> Any:
    count = GROUP * sums.type.count
    products = b.mul(*(b.sext(_bytes(b, each), ir.VectorType(_I32, count)) for each in (x, weights)))
    for _ in range(2):
        products = b.add(*(simd.shuffle(b, products, range(first, products.type.count, 2)) for first in range(2)))
    return b.add(sums, products)


class Processor(NamedTuple):
    dot: Callable[..., Any]
    lanes: int
    vectors: int  # Across a panel.
    height: int  # Rows in a tile: what the registers hold.
    levels: int = 127  # An activation is a whole number of at most this size,
    zero: int = 0  # plus this where the instruction takes it unsigned.


PROCESSORS = {  # The first that the target has is used.
    "avx512vnni": Processor(_vnni, lanes=16, vectors=4, height=6, zero=128),
    "avxvnni": Processor(_vnni, lanes=8, vectors=2, height=6, zero=128),
    # The sum of two products must fit in 16 bits here, which leaves an activation seven.
    "avx2": Processor(_avx2, lanes=8, vectors=2, height=4, levels=63, zero=64),
    "dotprod": Processor(_neon, lanes=4, vectors=4, height=6),
    "any": Processor(_portable, lanes=4, vectors=4, height=2),
}
TARGET = next(processor for name, processor in PROCESSORS.items() if name in {*features(), "any"})
PANEL = TARGET.lanes * TARGET.vectors  # Output columns of a tile.


class Place(NamedTuple):
    """Where a tile reads and writes, as addresses and strides in bytes."""

    x: int
    x_stride: int
    row_scales: int
    panel: int  # (steps, PANEL) lanes, each a float or GROUP bytes
    steps: int
    ahead: int  # Weights that a later tile will want.
    columns: int  # (3, PANEL): each column's bias, scale, and the sum that `zero` adds to it.
    added: int
    added_stride: int
    out: int
    out_stride: int


def emit_tile(b: Any, on: Processor, at: Place, floor: Any, height: int, int8: bool) -> None:
    """Emit `out = max(floor, x @ panel + bias + added)`."""
    floats, width = ir.VectorType(ir.FloatType(), on.lanes), 4 * on.lanes
    kind = ir.VectorType(_I32, on.lanes) if int8 else floats

    def pointer(pointee: Any, base: Any, *steps: tuple[Any, Any]) -> Any:
        for step in steps:
            base = b.add(base, b.mul(*(_I64(each) if isinstance(each, int) else each for each in step)))
        return b.inttoptr(base, pointee.as_pointer())

    def load(pointee: Any, base: Any, *steps: tuple[Any, Any]) -> Any:
        return b.load(pointer(pointee, base, *steps), align=1)

    def column(pointee: Any, field: int, v: int) -> Any:
        return load(pointee, at.columns, (field * on.vectors + v, width))

    across = range(on.vectors)
    starts = [b.neg(column(kind, 2, v)) if int8 else ir.Constant(kind, None) for v in across]
    sums = [[cgutils.alloca_once_value(b, start) for start in starts] for _ in range(height)]
    with cgutils.for_range(b, at.steps) as loop:
        simd.request(b, pointer(_I8, at.ahead, (loop.index, 64)))
        for line in range(0, on.vectors * width, 64):
            simd.request(b, pointer(_I8, at.panel, (loop.index, on.vectors * width), (1, 4096 + line)))
        weights = [load(kind, at.panel, (loop.index, on.vectors * width), (v, width)) for v in across]
        for row, own in enumerate(sums):
            x = simd.broadcast(b, load(kind.element, at.x, (row, at.x_stride), (loop.index, 4)), on.lanes)
            for weight, cell in zip(weights, own, strict=True):
                old = b.load(cell)
                b.store(on.dot(b, old, x, weight) if int8 else simd.multiply_add(b, x, weight, old), cell)
    for row, own in enumerate(sums):
        for v, cell in enumerate(own):
            rest = b.fadd(column(floats, 0, v), load(floats, at.added, (row, at.added_stride), (v, width)))
            if int8:
                scale = simd.broadcast(b, load(floats.element, at.row_scales, (row, 4)), on.lanes)
                value = simd.multiply_add(b, b.fmul(b.sitofp(b.load(cell), floats), scale), column(floats, 1, v), rest)
            else:
                value = b.fadd(b.load(cell), rest)
            value = simd.larger(b, simd.broadcast(b, floor, on.lanes), value)
            b.store(value, pointer(floats, at.out, (row, at.out_stride), (v, width)), align=1)


@intrinsic
def tile(typing: Any, panels: Any, place: Any, floor: Any, height: Any) -> Any:
    """Compute one tile. `panels` is there for its type."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> None:
        at = Place(*cgutils.unpack_tuple(b, args[1]))
        for rows in range(1, TARGET.height + 1):
            with b.if_then(b.icmp_signed("==", args[3], _I64(rows))):
                emit_tile(b, TARGET, at, args[2], rows, int8=panels.dtype == types.int32)

    return types.void(panels, place, types.float32, types.int64), emit
