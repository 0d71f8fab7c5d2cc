"""A CPU matrix product on pre-packed float32 or int8 weights, with bias, residual and ReLU fused in.

Decoding multiplies few rows by weights that never change. BLAS repacks them at every call; here they are packed
once into panels that stream through a register tile. A row's result does not depend on the other rows, so
batching never changes a translation.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import binding, ir
from numba import njit, prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from kvstore.kernels import parallel, simd

_LANES = 16 if binding.get_host_cpu_features().get("avx512bw") else 8
PANEL = 2 * _LANES  # Output columns of a tile.
_L2_BYTES = 256 * 1024  # Activations that stay cached while the panels stream past.
_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), _LANES), ir.VectorType(_I32, _LANES)


class PackedLinear:
    """Needs at least PANEL outputs and, for int8, an even number of inputs."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, int8: bool) -> None:
        outputs, inputs = weight.shape
        self._zeros = np.zeros((1, outputs), np.float32)
        self._bias = self._zeros[0] if bias is None else bias.numpy()
        self._scales = np.ones(outputs, np.float32)
        if int8:
            scales = torch.maximum(weight.amax(1), -weight.amin(1)).clamp(min=1e-20) / 127
            weight, self._scales = (weight / scales[:, None]).round_().to(torch.int8), scales.numpy()
        if spare := outputs % PANEL:  # The last panel overlaps the one before, so none is partial.
            weight = torch.cat([weight[:-spare], weight[-PANEL:]])
        panels = weight.reshape(-1, PANEL, inputs // (1 + int8), 1 + int8).transpose(1, 2)
        self._panels = torch.empty(panels.shape, dtype=weight.dtype).copy_(panels).numpy()  # (P, K, PANEL, 1 or 2)
        self._int8 = int8

    def __call__(
        self, x: torch.Tensor, relu: bool = False, residual: torch.Tensor | None = None, out: torch.Tensor | None = None
    ) -> torch.Tensor:
        rows, row_scales = x.numpy(), self._scales
        if self._int8:  # Allocated here, because returning an array from Numba costs more than filling a small one.
            floats, rows, row_scales = rows, np.empty(rows.shape, np.int16), np.empty(len(rows), np.float32)
            _quantize(floats, rows, row_scales)
        result = np.empty((len(rows), len(self._bias)), np.float32) if out is None else out.numpy()
        added = self._zeros if residual is None else residual.numpy()
        arrays = rows, row_scales, self._panels, self._scales, self._bias, added, result
        parallel.run(_multiply, _multiply_parallel, len(self._panels) // 8, 0.0 if relu else -np.inf, *arrays)
        return torch.from_numpy(result)


@njit(nogil=True, cache=True, fastmath=True)
def _quantize(x: np.ndarray, rows: np.ndarray, scales: np.ndarray) -> None:
    """Rows to int16, as finely as an int32 sum allows. Eight bits would lose T5's small activations."""
    levels = min(32767, 2**31 // (127 * x.shape[1]) - 1)
    bits = x.view(np.int32)  # Magnitudes order as integers do, and a maximum of integers vectorises.
    for r in range(len(x)):
        highest = np.int32(0)
        for j in range(x.shape[1]):
            highest = max(highest, np.int32(bits[r, j] & 0x7FFFFFFF))
        peak = max(np.int32(highest).view(np.float32), np.float32(1e-20))
        scales[r], inverse = peak / levels, np.float32(levels / peak)
        for j in range(x.shape[1]):
            rows[r, j] = np.int16(np.rint(x[r, j] * inverse))


class _Tile:
    """Emits LLVM code for a few rows by one panel, with the sums in registers."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        self.context, self.b = context, builder
        self.row, self.panel, self.column, _, self.floor = args[:5]
        names = "x", "row_scales", "panels", "scales", "bias", "added", "out"
        self.arrays = dict(zip(names, zip(signature.args[5:], args[5:], strict=True), strict=True))
        self.int8 = self.arrays["panels"][0].dtype == types.int8

    def shape(self, name: str) -> list[Any]:
        kind, value = self.arrays[name]
        return cgutils.unpack_tuple(self.b, self.context.make_array(kind)(self.context, self.b, value).shape)

    def at(self, name: str, kind: Any, row: Any, stride: Any, offset: Any) -> Any:
        index = self.b.add(self.b.mul(row, stride), offset)
        return simd.address(self.context, self.b, *self.arrays[name], index, kind)

    def load(self, name: str, kind: Any, row: Any, stride: Any, offset: Any) -> Any:
        return self.b.load(self.at(name, kind, row, stride, offset), align=1)

    def emit(self, height: int) -> None:
        b, kind, pair = self.b, _INTS if self.int8 else _FLOATS, 1 + self.int8
        rows = [b.add(self.row, _I64(r)) for r in range(height)]
        sums = [[cgutils.alloca_once_value(b, ir.Constant(kind, None)) for _ in range(2)] for _ in rows]
        inputs, stride = self.shape("x")[1], _I64(PANEL)
        stored = ir.VectorType(_I8, 2 * _LANES) if self.int8 else _FLOATS
        with cgutils.for_range_slice(b, _I64(0), inputs, _I64(pair)) as (k, _):
            line = b.add(b.mul(self.panel, inputs), k)
            simd.prefetch(b, self.at("panels", _I8, line, stride, _I64(512 * pair)))
            weights = [self.load("panels", stored, line, stride, _I64(half * _LANES * pair)) for half in range(2)]
            for row, halves in zip(rows, sums, strict=True):
                x = simd.broadcast(b, self.load("x", kind.element, row, inputs, k), _LANES)
                for weight, total in zip(weights, halves, strict=True):
                    b.store(self.accumulate(x, weight, b.load(total)), total)
        for row, halves in zip(rows, sums, strict=True):
            for half, total in enumerate(halves):
                self.finish(row, b.add(self.column, _I64(half * _LANES)), b.load(total))

    def accumulate(self, x: Any, weight: Any, total: Any) -> Any:
        b = self.b
        if not self.int8:
            return simd.multiply_add(b, x, weight, total)
        # Each lane holds two inputs. LLVM folds the widening, product and pairwise sum into one instruction.
        wide = ir.VectorType(_I32, 2 * _LANES)
        products = b.mul(b.sext(b.bitcast(x, ir.VectorType(_I16, 2 * _LANES)), wide), b.sext(weight, wide))
        orders = (ir.Constant(_INTS, list(range(first, 2 * _LANES, 2))) for first in range(2))
        return b.add(total, b.add(*(b.shuffle_vector(products, products, order) for order in orders)))

    def finish(self, row: Any, column: Any, total: Any) -> None:
        b, zero, outputs = self.b, _I64(0), self.shape("out")[1]
        if self.int8:
            scale = simd.broadcast(b, self.load("row_scales", ir.FloatType(), zero, zero, row), _LANES)
            total = b.fmul(b.sitofp(total, _FLOATS), b.fmul(scale, self.load("scales", _FLOATS, zero, zero, column)))
        stride = b.select(b.icmp_signed(">", self.shape("added")[0], _I64(1)), outputs, zero)
        total = b.fadd(total, self.load("bias", _FLOATS, zero, zero, column))
        total = b.fadd(total, self.load("added", _FLOATS, row, stride, column))
        floor = simd.broadcast(b, self.floor, _LANES)
        total = b.select(b.fcmp_ordered("<", total, floor), floor, total)
        b.store(total, self.at("out", _FLOATS, row, outputs, column), align=1)


@intrinsic
def _tile(typing: Any, place: Any, floor: Any, arrays: Any) -> Any:
    """`place` is (row, panel, column, height); `arrays` are those of `_multiply`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        values = [*cgutils.unpack_tuple(builder, args[0]), args[1], *cgutils.unpack_tuple(builder, args[2])]
        tile = _Tile(context, builder, types.void(*place, floor, *arrays), values)
        for height in range(1, 7 - tile.int8):
            with builder.if_then(builder.icmp_signed("==", values[3], _I64(height))):
                tile.emit(height)

    return types.void(place, types.float32, arrays), emit


@njit(nogil=True, cache=True)
def _multiply(part: int, parts: int, floor: float, *arrays: np.ndarray) -> None:
    x, panels, out = arrays[0], arrays[2], arrays[6]
    height = 5 if panels.itemsize == 1 else 6  # What fits in 16 vector registers.
    block = max(1, _L2_BYTES // (x.shape[1] * x.itemsize * height)) * height
    for first in range(0, len(x), block):
        for panel in range(len(panels) * part // parts, len(panels) * (part + 1) // parts):
            column = min(panel * PANEL, out.shape[1] - PANEL)
            for row in range(first, min(first + block, len(x)), height):
                _tile((row, panel, column, min(height, len(x) - row)), floor, arrays)


@njit(nogil=True, cache=True, parallel=True)
def _multiply_parallel(parts: int, floor: float, *arrays: np.ndarray) -> None:
    for part in prange(parts):
        _multiply(np.int64(part), parts, floor, *arrays)
