"""The output projection in 8 bits, which a sketch of the decoder's states can screen.

Nearly all of a step's probability lies on a few dozen tokens. A product of under half the size estimates every
logit, and only the tokens that it favours, or that the memory asks about, get their true one.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from numba import prange

from kvstore.kernels import parallel, simd
from kvstore.kernels.compiling import kernel
from kvstore.kernels.simd import add, below, fma, highest, lowest_bit, maximum, prefetch, rough_exp, sub, total

from .kernels import rank
from .matmul import BLOCK, Bytes, PackedLinear, blocks, load, multiply, rotate, splat

_KEPT = 32  # A row's best tokens that are listed.
# The vocabulary is dealt into BLOCK hands. Tokens are tried down to where so many hands have one: as few as reach
# this many nats below the best estimate, which is about 16 to 50 tokens.
_FEWEST_HANDS, _MOST_HANDS, _SPAN = 14, 34, 7.0
_ESTIMATES = 2**20  # That are held at a time, in the processor's cache.
_CHUNK = 1024  # Tokens whose weights are widened to float32 at a time.


class Sketch(NamedTuple):
    """For the states that a decoder really has, `mean + up @ down.T @ (state - mean)` gives nearly the same logits."""

    mean: np.ndarray  # (D,)
    down: np.ndarray  # (D, rank)
    up: np.ndarray  # (D, rank)

    @classmethod
    def of(cls, rows: np.ndarray) -> Self:
        """From the `rows` of one."""
        return cls(rows[0], *(half.T for half in np.split(rows[1:], 2)))

    @property
    def rows(self) -> np.ndarray:
        """(2 rank + 1, D)"""
        return np.vstack([self.mean, self.down.T, self.up.T])


class Head:
    def __init__(self, weight: np.ndarray, bias: np.ndarray | None) -> None:
        self.weights, self._inputs = Bytes.of(weight), weight.shape[1]
        self.bias = np.zeros(len(weight), np.float32) if bias is None else bias

    @functools.cached_property
    def _whole(self) -> PackedLinear:
        return PackedLinear(self.weights, self.bias)

    def __call__(self, states: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(self._whole(states))

    def rows(self, tokens: np.ndarray, scale: float = 1.0) -> np.ndarray:
        """The weights of these tokens, for a model whose embedding they are too."""
        turned = self.weights.rows[tokens] * (self.weights.scales[tokens, None] * np.float32(scale))
        return np.ascontiguousarray(_rotated(turned)[:, : self._inputs])

    def times(self, matrix: np.ndarray, every: int = 1) -> Iterator[np.ndarray]:
        """The weights, or only `every` so many of their rows, times a (D, n) matrix: (V, n) in parts."""
        turned = torch.from_numpy(_rotated(np.ascontiguousarray(matrix.T, np.float32))).T
        parts = (torch.from_numpy(array[::every]).split(_CHUNK) for array in self.weights)
        return ((rows.float() @ turned).mul_(scales[:, None]).numpy() for rows, scales in zip(*parts, strict=True))


class Screen:
    def __init__(self, head: Head, sketch: Sketch) -> None:
        self.head, self._size = head, blocks(len(head.bias))  # Padded with tokens that never come up.
        up = Bytes(np.zeros((self._size, blocks(sketch.up.shape[1])), np.int8), np.zeros(self._size, np.float32))
        bias = np.pad(head.bias, (0, self._size - len(head.bias)), constant_values=-1e30)
        for number, part in enumerate(head.times(np.column_stack([sketch.mean, sketch.up]))):
            own = slice(number * _CHUNK, number * _CHUNK + len(part))
            up.rows[own], up.scales[own] = Bytes.of(part[:, 1:])
            bias[own] += part[:, 0]
        self._down, self._up = PackedLinear(Bytes.of(sketch.down.T), -sketch.mean @ sketch.down), PackedLinear(up, bias)

    def __call__(self, states: np.ndarray) -> "Screened":
        rows, turned = len(states), _rotated(states)
        top, tokens = np.full((rows, _KEPT), -np.inf, np.float32), np.zeros((rows, _KEPT), np.int64)
        rest, small = np.empty(rows, np.float32), self._down(states)
        arrays = turned, *self.head.weights, self.head.bias, top, tokens, rest
        if rows * self._size <= _ESTIMATES:  # Then the threads share the weights, and not the rows.
            _try(self._up(small), 0, *arrays)
        else:
            parallel.run(_screen, _screen_parallel, rows, self._size, small, *self._up.arrays, *arrays)
        return Screened(self.head, states, turned, top, tokens, rest)


@dataclass(frozen=True)
class Screened:
    """The logits of R rows, of which few have been computed."""

    head: Head
    states: np.ndarray
    turned: np.ndarray
    top: np.ndarray  # (R, _KEPT) descending
    tokens: np.ndarray
    rest: np.ndarray  # (R,) the log-sum-exp of all others, most of them estimated
    banned: Sequence[int] = ()

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.top), len(self.head.bias)

    def __getitem__(self, rows: slice | np.ndarray) -> "Screened":
        arrays = self.states, self.turned, self.top, self.tokens, self.rest
        return Screened(self.head, *(array[rows] for array in arrays), self.banned)  # type: ignore[call-arg, arg-type]

    def summary(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return _norms(self.top, self.rest), self.top[:, :count], self.tokens[:, :count].copy()

    def at(self, tokens: np.ndarray) -> np.ndarray:
        found = _at(self.turned, *self.head.weights, self.head.bias, np.ascontiguousarray(tokens))
        return np.where(np.isin(tokens, self.banned), -np.inf, found) if self.banned else found

    def without(self, banned: Sequence[int]) -> tuple[Self, np.ndarray]:
        """These logits with some at -inf, and the log-sum-exp that has gone."""
        gone = np.isin(self.tokens, banned)
        top, order = np.where(gone, -np.inf, self.top), np.argsort(gone, 1, kind="stable")
        top, tokens = np.take_along_axis(top, order, 1), np.take_along_axis(self.tokens, order, 1)
        removed = np.logaddexp.reduce(np.where(gone, self.top, -np.inf), 1)
        return replace(self, top=top, tokens=tokens, banned=banned), removed

    def dense(self) -> torch.Tensor:
        logits = self.head(self.states)
        logits[:, list(self.banned)] = -torch.inf
        return logits


@kernel
def _rotated(x: np.ndarray) -> np.ndarray:
    turned = np.empty((len(x), blocks(x.shape[1])), np.float32)
    for r in range(len(x)):
        rotate(x, r, turned[r])
    return turned


@kernel(inline="always")
def _logit(turned: np.ndarray, r: int, rows: np.ndarray, scales: np.ndarray, bias: np.ndarray, token: int) -> float:
    size, sums = turned.shape[1], splat(0)
    for c in range(0, size, BLOCK):
        sums = fma(load(turned, r * size + c), load(rows, token * size + c), sums)
    return total(sums) * scales[token] + bias[token]


@kernel
def _at(turned: np.ndarray, rows: np.ndarray, scales: np.ndarray, bias: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    logits = np.empty(tokens.shape, np.float32)
    for r in range(len(tokens)):
        for i in range(tokens.shape[1]):
            again = i and tokens[r, i] == tokens[r, i - 1]
            logits[r, i] = logits[r, i - 1] if again else _logit(turned, r, rows, scales, bias, max(tokens[r, i], 0))
    return logits


@kernel
def _norms(top: np.ndarray, rest: np.ndarray) -> np.ndarray:
    norms = np.empty_like(rest)
    for r in range(len(top)):
        peak = max(top[r, 0], rest[r])
        mass = math.exp(rest[r] - peak)
        for value in top[r]:
            mass += math.exp(value - peak)
        norms[r] = peak + math.log(mass)
    return norms


@kernel
def _threshold(estimates: np.ndarray, start: int) -> float:
    hands = splat(-np.inf)
    for first in range(start, start + estimates.shape[1], BLOCK):
        hands = maximum(hands, load(estimates, first))
    high, low = highest(hands), -highest(sub(splat(0), hands))
    wanted = min(max(simd.count(below(splat(high - _SPAN), hands)), _FEWEST_HANDS), _MOST_HANDS)
    for _ in range(12):
        middle = (low + high) / np.float32(2)
        low, high = (middle, high) if simd.count(below(splat(middle), hands)) >= wanted else (low, middle)
    return low


@kernel
def _try(
    estimates: np.ndarray,  # Of the rows from `first` on.
    first: int,
    turned: np.ndarray,
    rows: np.ndarray,
    scales: np.ndarray,
    bias: np.ndarray,
    top: np.ndarray,
    tokens: np.ndarray,
    rest: np.ndarray,
) -> None:
    size = estimates.shape[1]
    tried, logits = np.empty(size, np.int64), np.empty(size, np.float32)
    for r in range(first, first + len(estimates)):
        start, count, masses = (r - first) * size, 0, splat(0)
        floor = _threshold(estimates, start)
        for at in range(start, start + size, BLOCK):
            found = below(splat(floor), load(estimates, at))
            while found:
                token, found = at - start + lowest_bit(found), found & found - 1
                tried[count], estimates[r - first, token], count = token, -np.inf, count + 1
                for c in range(0, rows.shape[1], 64):
                    prefetch(rows, token * rows.shape[1] + c)
            masses = add(masses, rough_exp(sub(load(estimates, at), splat(floor))))
        for i in range(count):
            logits[i] = _logit(turned, r, rows, scales, bias, tried[i])
            rank(top, tokens, r, logits[i], tried[i])
        mass = np.float64(total(masses))
        for i in range(count if count > top.shape[1] else 0):
            mass += math.exp(logits[i] - floor) if logits[i] < top[r, -1] else 0
        rest[r] = floor + math.log(mass)


@kernel
def _screen(
    part: int, parts: int, size: int, small: np.ndarray, panels: np.ndarray, columns: np.ndarray, *arrays: np.ndarray
) -> None:
    block, stop = max(12, _ESTIMATES // size // 12 * 12), len(small) * (part + 1) // parts
    estimates = np.empty((block, size), np.float32)
    for first in range(len(small) * part // parts, stop, block):
        own = estimates[: min(block, stop - first)]
        multiply(small[first : first + len(own)], panels, columns, own)
        _try(own, first, *arrays)


@kernel(parallel=True)
def _screen_parallel(parts: int, size: int, *arrays: np.ndarray) -> None:
    for part in prange(parts):
        _screen(np.int64(part), parts, size, *arrays)
