"""CPU kernels for normalisation, attention and the top of a softmax. `operators.py` holds their plain forms."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, prange, types
from numba.extending import intrinsic

from kvstore.kernels import simd
from kvstore.kernels.simd import LANES, below, fma, load, splat, store, total

_REORDER = {"reassoc", "contract", "nsz"}  # Enough to vectorise sums, and infinities still work.
_HEAD = 64  # Nearly every model's head size. Such a head is one vector, in the widest registers that there are.


@intrinsic
def _exp(typing: Any, x: Any) -> Any:
    """exp(x) for x <= 0 to float32 accuracy. Unlike libm's, loops over it vectorise."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        real, whole = ir.FloatType(), ir.IntType(32)
        x = b.select(b.fcmp_ordered("<", args[0], real(-60.0)), real(-60.0), args[0])
        power = b.fptosi(b.fsub(b.fmul(x, real(1 / math.log(2))), real(0.5)), whole)
        rest = b.fsub(x, b.fmul(b.sitofp(power, real), real(math.log(2))))
        series = real(1 / math.factorial(6))
        for n in reversed(range(6)):
            series = b.fadd(b.fmul(series, rest), real(1 / math.factorial(n)))
        return b.fmul(series, b.bitcast(b.shl(b.add(power, whole(127)), whole(23)), real))

    return types.float32(types.float32), emit


def _heads(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Pointers to whole heads, from the first four arguments: array, offset, array, offset."""
    vector = ir.VectorType(ir.FloatType(), _HEAD)
    return [simd.address(context, builder, signature.args[n], args[n], args[n + 1], vector) for n in (0, 2)]


@intrinsic
def _dot_head(typing: Any, a: Any, i: Any, b: Any, j: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return simd.fold(
            builder, builder.fmul(*(builder.load(p, align=4) for p in _heads(context, builder, signature, args)))
        )

    return types.float32(a, types.intp, b, types.intp), emit


@intrinsic
def _prefetch_head(typing: Any, a: Any, i: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for line in range(0, _HEAD, 16):
            simd.prefetch(
                builder,
                simd.address(context, builder, a, args[0], builder.add(args[1], args[1].type(line)), ir.IntType(8)),
            )

    return types.void(a, types.intp), emit


@intrinsic
def _add_head(typing: Any, out: Any, i: Any, values: Any, j: Any, weight: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = _heads(context, builder, signature, args)
        terms = simd.broadcast(builder, args[4], _HEAD), builder.load(source, align=4), builder.load(target, align=4)
        builder.store(simd.multiply_add(builder, *terms), target, align=4)

    return types.void(out, types.intp, values, types.intp, types.float32), emit


@njit(nogil=True, cache=True, fastmath=_REORDER)
def normalize(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, eps: float, out: np.ndarray) -> None:
    """Layer norm, or RMS norm where `bias` is empty."""
    size = x.shape[1]
    for r in range(len(x)):
        mean = squares = np.float32(0)
        for j in range(len(bias)):
            mean += x[r, j]
        mean /= np.float32(size)
        for j in range(size):
            squares += (x[r, j] - mean) * (x[r, j] - mean)
        scale = np.float32(1 / math.sqrt(squares / size + eps))
        for j in range(size):
            out[r, j] = (x[r, j] - mean) * scale * weight[j]
        for j in range(len(bias)):
            out[r, j] += bias[j]


@njit(nogil=True, cache=True, fastmath=_REORDER)
def attend(
    part: int,
    parts: int,
    heads: int,
    queries: np.ndarray,
    entries: np.ndarray,
    index: np.ndarray,
    groups: np.ndarray,
    counts: np.ndarray,
    positions: np.ndarray,
    bias: np.ndarray,
    out: np.ndarray,
) -> None:
    """Keys and values are read in place through `index`, so beams share their past and their source."""
    rows, inner = queries.shape
    size = inner // heads
    scores = np.empty(index.shape[1] * heads, np.float32)  # [key][head]
    peaks, sums = np.empty(heads, np.float32), np.empty(heads, np.float32)
    for r in range(rows * part // parts, rows * (part + 1) // parts):
        for h in range(heads):
            peaks[h], sums[h] = -np.inf, 0
        for j in range(counts[r]):
            key = index[groups[r], j] * 2 * inner
            ahead = index[groups[r], min(j + 2, counts[r] - 1)] * 2 * inner
            for h in range(heads):
                if size == _HEAD:
                    _prefetch_head(entries, ahead + h * size)
                    score = _dot_head(queries, r * inner + h * size, entries, key + h * size)
                else:
                    dot = splat(0.0)
                    for c in range(h * size, (h + 1) * size, LANES):
                        dot = fma(load(queries, r * inner + c), load(entries, key + c), dot)
                    score = total(dot)
                if len(bias):
                    score += bias[len(bias) // 2 + j - positions[r], h]
                scores[j * heads + h], peaks[h] = score, max(peaks[h], score)
        for j in range(counts[r]):
            for h in range(heads):
                scores[j * heads + h] -= peaks[h]
        for i in range(counts[r] * heads):
            scores[i] = _exp(scores[i])
        for c in range(inner):
            out[r, c] = 0
        for j in range(counts[r]):
            value = (index[groups[r], j] * 2 + 1) * inner
            ahead = (index[groups[r], min(j + 2, counts[r] - 1)] * 2 + 1) * inner
            for h in range(heads):
                sums[h] += scores[j * heads + h]
                if size == _HEAD:
                    _prefetch_head(entries, ahead + h * size)
                    _add_head(out, r * inner + h * size, entries, value + h * size, scores[j * heads + h])
                    continue
                weight = splat(scores[j * heads + h])
                for c in range(h * size, (h + 1) * size, LANES):
                    store(out, r * inner + c, fma(weight, load(entries, value + c), load(out, r * inner + c)))
        for h in range(heads):
            scale = splat(1 / sums[h])
            for c in range(r * inner + h * size, r * inner + (h + 1) * size, LANES):
                store(out, c, fma(scale, load(out, c), splat(0.0)))


@njit(nogil=True, cache=True, parallel=True)
def attend_parallel(parts: int, heads: int, *arrays: np.ndarray) -> None:
    for part in prange(parts):
        attend(np.int64(part), parts, heads, *arrays)


@njit(nogil=True, cache=True, fastmath=_REORDER)
def summarize(
    part: int, parts: int, logits: np.ndarray, norms: np.ndarray, top: np.ndarray, tokens: np.ndarray
) -> None:
    """Each row's log-sum-exp, and its largest entries in descending order. `top` starts at -inf."""
    rows, size = logits.shape
    last = top.shape[1] - 1
    for r in range(rows * part // parts, rows * (part + 1) // parts):
        for first in range(0, size, LANES):
            if first + LANES <= size and not below(splat(top[r, last]), load(logits, r * size + first)):
                continue
            for token in range(first, min(first + LANES, size)):
                if logits[r, token] > top[r, last]:
                    at = last
                    while at and top[r, at - 1] < logits[r, token]:
                        top[r, at], tokens[r, at] = top[r, at - 1], tokens[r, at - 1]
                        at -= 1
                    top[r, at], tokens[r, at] = logits[r, token], token
        peak, mass = top[r, 0], np.float32(0)
        for token in range(size):
            mass += _exp(logits[r, token] - peak)
        norms[r] = peak + math.log(mass)


@njit(nogil=True, cache=True, parallel=True)
def summarize_parallel(parts: int, *arrays: np.ndarray) -> None:
    for part in prange(parts):
        summarize(np.int64(part), parts, *arrays)
