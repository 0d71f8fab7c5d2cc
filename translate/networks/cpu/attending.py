"""The CPU's attention. `networks/attention.py` is its plain form."""

from typing import Any

import numpy as np
from numba import prange

from kvstore.kernels import simd
from kvstore.kernels.compiling import kernel
from kvstore.kernels.simd import add, at, exp, fma, highest, maximum, mul, prefetch, store, sub, total, totals

from .matmul import BLOCK, load, splat

_KEYS = 8  # That are taken at a time.
BIAS_MARGIN = _KEYS + 1  # Entries past the end of each head's bias, which are read and not used.
_load_keys, _splat_keys = simd.vectors(_KEYS)
_load_one, _splat_one = simd.vectors(1)  # For what is left of a head after its whole blocks.


@kernel(inline="always")
def _eight_dots(query: Any, entries: np.ndarray, starts: np.ndarray, j: int, offset: int) -> Any:
    return totals(
        (
            mul(query, load(entries, at(starts, j) + offset)),
            mul(query, load(entries, at(starts, j + 1) + offset)),
            mul(query, load(entries, at(starts, j + 2) + offset)),
            mul(query, load(entries, at(starts, j + 3) + offset)),
            mul(query, load(entries, at(starts, j + 4) + offset)),
            mul(query, load(entries, at(starts, j + 5) + offset)),
            mul(query, load(entries, at(starts, j + 6) + offset)),
            mul(query, load(entries, at(starts, j + 7) + offset)),
        )
    )


@kernel(inline="always")
def _weights(scores: np.ndarray, first: int, count: int) -> float:
    """Turn scores into weights, and return 1 over their sum."""
    peaks, sums = _splat_keys(-np.inf), _splat_keys(0)
    for j in range(first, first + count, _KEYS):
        peaks = maximum(peaks, _load_keys(scores, j))
    peak = _splat_keys(highest(peaks))
    for j in range(first, first + count, _KEYS):
        weights = exp(sub(_load_keys(scores, j), peak))
        store(scores, j, weights)
        sums = add(sums, weights)
    return np.float32(1) / total(sums)


@kernel(inline="always")
def _request(entries: np.ndarray, offset: int) -> None:
    prefetch(entries, offset)
    prefetch(entries, offset + BLOCK // 2)


@kernel(inline="always")
def _score(
    two: bool,
    r: int,
    count: int,
    queries: np.ndarray,
    entries: np.ndarray,
    starts: np.ndarray,
    ahead: np.ndarray,
    keys: np.ndarray,
    positions: np.ndarray,
    bias: np.ndarray,
    scores: np.ndarray,
) -> None:
    inner, room, centre = queries.shape[1], scores.shape[1], (bias.shape[1] - BIAS_MARGIN) // 2
    size = inner // len(keys)
    for h in range(len(keys)):
        query, key, offset = r * inner + h * size, keys[h], h * bias.shape[1] + centre
        for j in range(0, count, _KEYS):
            one = other = _splat_keys(0)
            if len(bias):
                one, other = (
                    _load_keys(bias, offset + j - positions[r]),
                    _load_keys(bias, offset + j - positions[r + two]),
                )
            for c in range(0, size - BLOCK + 1, BLOCK):
                one = add(one, _eight_dots(load(queries, query + c), entries, starts, j, key + c))
                if two:
                    other = add(other, _eight_dots(load(queries, query + inner + c), entries, starts, j, key + c))
                for i in range(j, j + _KEYS):
                    _request(entries, at(ahead, i) + key + c)
            store(scores, 2 * h * room + j, one)
            store(scores, (2 * h + 1) * room + j, other)
        for c in range(size - size % BLOCK, size):
            for j in range(count):
                for row in range(1 + two):
                    product = mul(_load_one(queries, query + row * inner + c), _load_one(entries, starts[j] + key + c))
                    scores[2 * h + row, j] += total(product)


@kernel(inline="always")
def _mix(
    two: bool,
    r: int,
    count: int,
    entries: np.ndarray,
    starts: np.ndarray,
    ahead: np.ndarray,
    keys: np.ndarray,
    scores: np.ndarray,
    scales: np.ndarray,
    out: np.ndarray,
) -> None:
    inner, room = out.shape[1], scores.shape[1]
    size = inner // len(keys)
    for h in range(len(keys)):
        to, value = r * inner + h * size, entries.shape[1] // 2 + keys[h]
        for c in range(0, size - BLOCK + 1, BLOCK):
            one = other = splat(0)
            for j in range(count):
                values = load(entries, at(starts, j) + value + c)
                one = fma(splat(at(scores, 2 * h * room + j)), values, one)
                if two:
                    other = fma(splat(at(scores, (2 * h + 1) * room + j)), values, other)
                _request(entries, at(ahead, j) + value + c)
            store(out, to + c, mul(one, splat(scales[2 * h])))
            if two:
                store(out, to + inner + c, mul(other, splat(scales[2 * h + 1])))
        for c in range(size - size % BLOCK, size):
            for row in range(1 + two):
                rest = _splat_one(0)
                for j in range(count):
                    rest = fma(_splat_one(scores[2 * h + row, j]), _load_one(entries, starts[j] + value + c), rest)
                store(out, to + row * inner + c, mul(rest, _splat_one(scales[2 * h + row])))


@kernel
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
    width, room, stop = entries.shape[1], index.shape[1] + 2 * _KEYS, len(queries) * (part + 1) // parts
    keys = np.arange(heads) * width // (2 * queries.shape[1]) * (queries.shape[1] // heads)  # Heads may share a key.
    starts, ahead = np.empty(room, np.int64), np.empty(room, np.int64)  # These rows' entries, and the next one's.
    scores, scales = np.empty((2 * heads, room), np.float32), np.empty(2 * heads, np.float32)  # [head][row][key]
    r = len(queries) * part // parts
    while r < stop:
        # Two rows with the same entries go together, since widening those is half of the work.
        two = r + 1 < stop and groups[r + 1] == groups[r] and 0 <= counts[r + 1] - counts[r] <= 1
        count, after = counts[r + two], min(r + two + 1, stop - 1)
        for j in range(count + _KEYS - 1):
            starts[j] = index[groups[r], min(j, count - 1)] * width
            ahead[j] = index[groups[after], min(j, counts[after] - 1)] * width
        if two:
            _score(True, r, count, queries, entries, starts, ahead, keys, positions, bias, scores)
        else:
            _score(False, r, count, queries, entries, starts, ahead, keys, positions, bias, scores)
        for own in range(0, 2 * heads, 2 - two):
            store(scores, own * room + counts[r + own % 2], _splat_keys(-np.inf))
        for own in range(0, 2 * heads, 2 - two):
            scales[own] = _weights(scores, own * room, count)
        if two:
            _mix(True, r, count, entries, starts, ahead, keys, scores, scales, out)
        else:
            _mix(False, r, count, entries, starts, ahead, keys, scores, scales, out)
        r += 1 + two


@kernel(parallel=True)
def attend_parallel(parts: int, heads: int, *arrays: np.ndarray) -> None:
    for part in prange(parts):
        attend(np.int64(part), parts, heads, *arrays)
