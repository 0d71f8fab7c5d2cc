"""CPU kernels for normalisation, moving rows and the top of a softmax. `operators.py` holds their plain forms."""

import math

import numpy as np
from numba import prange

from kvstore.kernels import simd
from kvstore.kernels.compiling import kernel
from kvstore.kernels.simd import (
    add,
    below,
    exp,
    fma,
    lowest_bit,
    maximum,
    mul,
    store,
    sub,
    total,
)

from .matmul import BLOCK, load, splat

_load_one, _splat_one = simd.vectors(1)  # For what is left of a row after its whole blocks.
_MOST_HALF = 65504.0


@kernel
def normalize(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, eps: float, out: np.ndarray) -> None:
    """Layer norm, or RMS norm where `bias` is empty."""
    size = x.shape[1]
    whole = size - size % BLOCK
    for r in range(len(x)):
        sums, squares = splat(0), splat(0)
        for c in range(0, whole if len(bias) else 0, BLOCK):
            sums = add(sums, load(x, r * size + c))
        mean = np.float32((total(sums) + x[r, whole:].sum()) / size if len(bias) else 0)
        for c in range(0, whole, BLOCK):
            centred = sub(load(x, r * size + c), splat(mean))
            squares = fma(centred, centred, squares)
        spread = total(squares)
        for c in range(whole, size):
            spread += (x[r, c] - mean) ** 2
        scale = np.float32(1 / math.sqrt(spread / size + eps))
        for c in range(0, whole, BLOCK):
            scaled = mul(sub(load(x, r * size + c), splat(mean)), splat(scale))
            store(out, r * size + c, fma(scaled, load(weight, c), load(bias, c) if len(bias) else splat(0)))
        for c in range(whole, size):
            out[r, c] = (x[r, c] - mean) * scale * weight[c] + (bias[c] if len(bias) else np.float32(0))


@kernel
def scatter(target: np.ndarray, rows: np.ndarray, x: np.ndarray) -> None:
    """`target[rows] = x`. Into float16, what is too large becomes the largest."""
    size, most = x.shape[1], _MOST_HALF if target.itemsize == 2 else np.inf
    whole = size - size % BLOCK
    for r, row in enumerate(rows):
        for c in range(0, whole, BLOCK):
            negated = maximum(splat(-most), mul(splat(-1), maximum(splat(-most), load(x, r * size + c))))
            store(target, row * size + c, mul(splat(-1), negated))
        for c in range(whole, size):
            store(target, row * size + c, _splat_one(min(max(x[r, c], -most), most)))


@kernel
def gather(table: np.ndarray, rows: np.ndarray, scale: float, out: np.ndarray) -> None:
    """`out = table[rows] * scale`, from float32 or float16."""
    size = out.shape[1]
    for r, row in enumerate(rows):
        for c in range(size):
            store(out, r * size + c, mul(_load_one(table, row * size + c), _splat_one(scale)))


@kernel
def turn(x: np.ndarray, heads: int, angles: np.ndarray, positions: np.ndarray) -> None:
    """Rotary positions on the first `heads` heads of each row. `angles` is (T, 2, head size / 2): cosines, sines."""
    half = angles.shape[2]
    for r, position in enumerate(positions):
        cos, sin = angles[position, 0], angles[position, 1]
        for h in range(heads):
            first, second = x[r, 2 * h * half :], x[r, (2 * h + 1) * half :]
            for c in range(half):
                first[c], second[c] = first[c] * cos[c] - second[c] * sin[c], second[c] * cos[c] + first[c] * sin[c]


@kernel(inline="always")
def rank(top: np.ndarray, tokens: np.ndarray, r: int, value: float, token: int) -> None:
    """Put a token into row r's descending list, if it belongs there."""
    at = top.shape[1] - 1
    if value > top[r, at]:
        while at and top[r, at - 1] < value:
            top[r, at], tokens[r, at] = top[r, at - 1], tokens[r, at - 1]
            at -= 1
        top[r, at], tokens[r, at] = value, token


@kernel
def summarize(
    part: int, parts: int, logits: np.ndarray, norms: np.ndarray, top: np.ndarray, tokens: np.ndarray
) -> None:
    """Each row's log-sum-exp, and its largest entries in descending order. `top` starts at -inf."""
    rows, size = logits.shape
    whole = size - size % BLOCK
    for r in range(rows * part // parts, rows * (part + 1) // parts):
        for first in range(0, whole, BLOCK):
            found = below(splat(top[r, -1]), load(logits, r * size + first))
            while found:
                token, found = first + lowest_bit(found), found & found - 1
                rank(top, tokens, r, logits[r, token], token)
        for token in range(whole, size):
            rank(top, tokens, r, logits[r, token], token)
        masses = splat(0)
        for first in range(0, whole, BLOCK):
            masses = add(masses, exp(sub(load(logits, r * size + first), splat(top[r, 0]))))
        mass = total(masses)
        for token in range(whole, size):
            mass += math.exp(logits[r, token] - top[r, 0])
        norms[r] = top[r, 0] + math.log(mass)


@kernel(parallel=True)
def summarize_parallel(parts: int, *arrays: np.ndarray) -> None:
    for part in prange(parts):
        summarize(np.int64(part), parts, *arrays)
