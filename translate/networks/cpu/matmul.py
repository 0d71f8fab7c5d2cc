"""A CPU matrix product on pre-packed float32 or 8-bit weights, with bias, residual and ReLU fused in.

Decoding multiplies few rows by weights that never change. BLAS repacks them at every call; here they are packed
once into panels that stream through a register tile. A row's result does not depend on the other rows, so
batching never changes a translation.

For 8 bits, each block of 64 inputs is first turned by a Hadamard matrix, in the weights and in the activations
alike. That leaves the product as it is, and spreads the few large values that would take up a row's whole range.
"""

import threading
from typing import Any, NamedTuple, Self

import numpy as np
from numba import prange

from kvstore.kernels import parallel, simd
from kvstore.kernels.compiling import kernel
from kvstore.kernels.simd import add, aligned, fma, hadamard, highest, magnitude, maximum, store, total

from .tiles import GROUP, PANEL, TARGET, Place, tile

BLOCK = 64
load, splat = simd.vectors(BLOCK)
_HEIGHT, _LEVELS, _ZERO = TARGET.height, TARGET.levels, TARGET.zero
_L2_BYTES = 256 * 1024  # Activations that stay cached while the panels stream past.
_ARENA_BYTES = 32 << 20
_NONE = np.zeros((0, 0), np.float32)


class _Arena:
    """Cuts small arrays from large ones, which get huge pages. Weights then also lie in the order of their use."""

    def __init__(self) -> None:
        self._rest, self._lock = np.empty(0, np.int32), threading.Lock()

    def take(self, size: int) -> np.ndarray:
        with self._lock:
            if size > len(self._rest):
                room = np.empty(max(size, _ARENA_BYTES // 4) + 16, np.int32)
                self._rest = room[-room.ctypes.data % 64 // 4 :]
            taken, self._rest = self._rest[:size], self._rest[size:]
        return taken


_arena = _Arena()


class Bytes(NamedTuple):
    """Rotated weights in 8 bits."""

    rows: np.ndarray  # (outputs, inputs in whole blocks) int8
    scales: np.ndarray  # (outputs,)

    @classmethod
    def of(cls, weight: np.ndarray) -> Self:
        made = cls(np.empty((len(weight), blocks(weight.shape[1])), np.int8), np.empty(len(weight), np.float32))
        _quantize(np.ascontiguousarray(weight), made.rows, made.scales, 127, 0, 0, len(weight))
        return made


class PackedLinear:
    def __init__(self, weight: np.ndarray | Bytes, bias: np.ndarray | None) -> None:
        lanes = weight.rows.view(np.int32) if isinstance(weight, Bytes) else weight
        self._outputs = len(lanes)
        columns = np.zeros((self._outputs, 3), np.float32)
        columns[:, 0] = 0 if bias is None else bias
        if isinstance(weight, Bytes):
            columns[:, 1] = weight.scales
            columns.view(np.int32)[:, 2] = _ZERO * _sums(weight.rows)
        self._panels, self._columns = _packed(lanes), _packed(columns)

    def __call__(self, x: np.ndarray, relu: bool = False, residual: np.ndarray | None = None) -> np.ndarray:
        if narrow := self._outputs < PANEL:
            residual = None if residual is None else np.pad(residual, ((0, 0), (0, PANEL - self._outputs)))
        out = np.empty((len(x), PANEL if narrow else self._outputs), np.float32)
        arrays = x, self._panels, self._columns, _NONE if residual is None else residual, out
        parallel.run(_apply, _apply_parallel, len(self._panels) // 2, 0.0 if relu else -np.inf, *arrays)
        return out[:, : self._outputs].copy() if narrow else out

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The panels and columns that `multiply` takes."""
        return self._panels, self._columns


@kernel
def blocks(size: int) -> int:
    """A size, rounded up to whole blocks."""
    return -(-size // BLOCK) * BLOCK


@kernel
def _sums(rows: np.ndarray) -> np.ndarray:
    sums = np.empty(len(rows), np.int32)
    for r in range(len(rows)):
        lanes = splat(0)
        for at in range(r * rows.shape[1], (r + 1) * rows.shape[1], BLOCK):
            lanes = add(lanes, load(rows, at))
        sums[r] = total(lanes)
    return sums


def _packed(rows: np.ndarray) -> np.ndarray:
    """(outputs, steps) -> (P, steps, PANEL). The last panel overlaps the one before, so none is partial."""
    panels = _arena.take(-(-len(rows) // PANEL) * PANEL * rows.shape[1]).reshape(-1, rows.shape[1], PANEL)
    _pack(rows.view(np.int32), panels)
    return panels.view(rows.dtype)


@kernel
def _pack(rows: np.ndarray, panels: np.ndarray) -> None:
    (outputs, steps), count = rows.shape, len(panels)
    for panel in range(count):
        first = max(0, min(panel * PANEL, outputs - PANEL))
        for step in range(steps):
            for column in range(PANEL):
                panels[panel, step, column] = rows[min(first + column, outputs - 1), step]


@kernel
def rotate(x: np.ndarray, row: int, out: np.ndarray) -> float:
    """Put a row, rotated, into `out`, and return its largest magnitude."""
    size, peak = x.shape[1], splat(1e-20)
    whole = size - size % BLOCK
    for at in range(whole, len(out)):
        out[at] = x[row, at] if at < size else 0
    for at in range(0, len(out), BLOCK):
        turned = hadamard(load(x, row * size + at) if at < whole else load(out, at))
        store(out, at, turned)
        peak = maximum(peak, magnitude(turned))
    return highest(peak)


@kernel
def _quantize(
    x: np.ndarray, rows: np.ndarray, scales: np.ndarray, levels: int, zero: int, start: int, stop: int
) -> None:
    turned = aligned(rows.shape[1])
    for r in range(start, stop):
        scales[r] = rotate(x, r, turned) / np.float32(levels)
        inverse = splat(1 / scales[r])
        for at in range(0, len(turned), BLOCK):
            store(rows, r * len(turned) + at, fma(load(turned, at), inverse, splat(zero)))


@kernel(inline="always")
def _address(array: np.ndarray) -> Any:
    return np.int64(array.ctypes.data)


@kernel
def _room(x: np.ndarray, panels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the rows of `x` in 8 bits and their scales, unless the weights are floats."""
    rows = len(x) if isinstance(panels[0, 0, 0], np.int32) else 0
    return np.empty((rows, GROUP * panels.shape[1]), np.int8), np.empty(rows, np.float32)


@kernel
def _tiles(
    part: int,
    parts: int,
    floor: float,
    rows: np.ndarray,
    scales: np.ndarray,
    x: np.ndarray,
    panels: np.ndarray,
    columns: np.ndarray,
    added: np.ndarray,
    out: np.ndarray,
) -> None:
    steps, zeros = panels.shape[1], np.zeros(PANEL, np.float32)
    source, size = _address(rows) if len(rows) else _address(x), 4 * steps * PANEL
    extra, stride = _address(added) if len(added) else _address(zeros), 4 * out.shape[1]
    extra_stride = stride if len(added) else 0
    block = -(-len(x) // -(-len(x) * 4 * steps // _L2_BYTES) // _HEIGHT) * _HEIGHT
    for first in range(0, len(x), block):
        for panel in range(len(panels) * part // parts, len(panels) * (part + 1) // parts):
            column, weights = 4 * min(panel * PANEL, out.shape[1] - PANEL), _address(panels) + panel * size
            for row in range(first, min(first + block, len(x)), _HEIGHT):
                place = Place(
                    x=source + row * 4 * steps,
                    x_stride=4 * steps,
                    row_scales=_address(scales) + 4 * row,
                    panel=weights,
                    steps=steps,
                    ahead=weights + size + min((row - first) // _HEIGHT * 64 * steps, size - 64 * steps),
                    columns=_address(columns) + panel * 12 * PANEL,
                    added=extra + (row * stride + column if extra_stride else 0),
                    added_stride=extra_stride,
                    out=_address(out) + row * stride + column,
                    out_stride=stride,
                )
                tile(panels, place, floor, min(_HEIGHT, len(x) - row))
    zeros[0] = 0  # Numba would free it after its last use, and its address is none.


@kernel
def _apply(part: int, parts: int, floor: float, *arrays: np.ndarray) -> None:
    rows, scales = _room(arrays[0], arrays[1])
    _quantize(arrays[0], rows, scales, _LEVELS, _ZERO, 0, len(rows))
    _tiles(part, parts, floor, rows, scales, *arrays)


@kernel
def multiply(x: np.ndarray, panels: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """A `PackedLinear` with at least PANEL outputs, for other kernels."""
    _apply(np.int64(0), np.int64(1), -np.inf, x, panels, columns, out[:0], out)


@kernel(parallel=True)
def _apply_parallel(parts: int, floor: float, *arrays: np.ndarray) -> None:
    x = arrays[0]
    rows, scales = _room(x, arrays[1])
    few = len(rows) < 8 * parts  # Then each thread quantises them all, which is quicker than to wait.
    if not few:
        for part in prange(parts):
            _quantize(x, rows, scales, _LEVELS, _ZERO, len(x) * part // parts, len(x) * (part + 1) // parts)
    for part in prange(parts):
        if few:
            _apply(np.int64(part), parts, floor, *arrays)
        else:
            _tiles(np.int64(part), parts, floor, rows, scales, *arrays)
