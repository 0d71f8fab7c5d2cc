"""The CPU search: table building, ADC scan and top-k in one Numba kernel.

The queries of a subset all read the same codes, so tables are laid out as [subspace][centroid][query] and one
vector load serves eight queries. Tables are built for one word's subspaces at a time, and stay in L1.
"""

import numpy as np
import torch
from numba import njit, prange

from kvstore.kernels import parallel
from kvstore.kernels.simd import LANES, add, aligned, below, fma, load, splat, store, sub

from .layout import NO_HIT, WORD, Spans

_TILE = 16384  # Keys whose running sums stay in L2.
_TABLE = 256 * LANES


def search(words: torch.Tensor, spans: Spans, centroids: torch.Tensor, queries: torch.Tensor, k: int) -> torch.Tensor:
    """(B, W, d) queries -> (B, W, k) ranks."""
    subsets, width, _ = queries.shape
    ranks = np.full((subsets, width, k), NO_HIT)
    arrays = [x.numpy() for x in (words, spans.starts, spans.lengths, centroids, queries)]
    parallel.run(_search, _search_parallel, subsets * -(-width // LANES), *arrays, ranks)
    return torch.from_numpy(ranks)


@njit(nogil=True, cache=True)
def _fill_tables(tables: np.ndarray, centroids: np.ndarray, lanes: np.ndarray, word: int) -> None:
    subspaces, _, size = centroids.shape
    for slot in range(WORD):
        m = word * WORD + slot
        if m >= subspaces:
            store(tables, slot * _TABLE, splat(0.0))  # A padding subspace has only code 0.
            continue
        for code in range(0, 256, 4):
            s0 = s1 = s2 = s3 = splat(0.0)
            for j in range(size):
                query = load(lanes, (m * size + j) * LANES)
                d0 = sub(query, splat(centroids[m, code, j]))
                d1 = sub(query, splat(centroids[m, code + 1, j]))
                d2 = sub(query, splat(centroids[m, code + 2, j]))
                d3 = sub(query, splat(centroids[m, code + 3, j]))
                s0, s1, s2, s3 = fma(d0, d0, s0), fma(d1, d1, s1), fma(d2, d2, s2), fma(d3, d3, s3)
            at = slot * _TABLE + code * LANES
            store(tables, at, s0)
            store(tables, at + LANES, s1)
            store(tables, at + 2 * LANES, s2)
            store(tables, at + 3 * LANES, s3)


@njit(nogil=True, cache=True)
def _accumulate(sums: np.ndarray, tables: np.ndarray, words: np.ndarray) -> None:
    for i in range(len(words)):
        word = words[i]
        low = add(load(tables, (word & 255) * LANES), load(tables, _TABLE + (word >> 8 & 255) * LANES))
        high = add(
            load(tables, 2 * _TABLE + (word >> 16 & 255) * LANES), load(tables, 3 * _TABLE + (word >> 24 & 255) * LANES)
        )
        store(sums, i * LANES, add(load(sums, i * LANES), add(low, high)))


@njit(nogil=True, cache=True)
def _sift_down(heaps: np.ndarray, lane: int, size: int, rank: int) -> None:
    """Replace the top of a max-heap."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and heaps[lane, child + 1] > heaps[lane, child]:
            child += 1
        if heaps[lane, child] <= rank:
            break
        heaps[lane, at] = heaps[lane, child]
        at = child
    heaps[lane, at] = rank


@njit(nogil=True, cache=True)
def _keep_nearest(heaps: np.ndarray, worst: np.ndarray, sums: np.ndarray, first: int, count: int) -> None:
    bits, worst_bits = sums.view(np.int32), worst.view(np.int32)
    for i in range(count):
        closer = below(load(sums, i * LANES), load(worst, 0))
        if closer:
            for lane in range(len(heaps)):
                if closer >> lane & 1:
                    _sift_down(heaps, lane, heaps.shape[1], np.int64(bits[i * LANES + lane]) << 32 | first + i)
                    worst_bits[lane] = heaps[lane, 0] >> 32


@njit(nogil=True, cache=True)
def _sort(heaps: np.ndarray) -> None:
    for lane in range(len(heaps)):
        for size in range(heaps.shape[1] - 1, 0, -1):
            last, heaps[lane, size] = heaps[lane, size], heaps[lane, 0]
            _sift_down(heaps, lane, size, last)


@njit(nogil=True, cache=True)
def _search(
    part: int,
    parts: int,
    words: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    centroids: np.ndarray,
    queries: np.ndarray,
    ranks: np.ndarray,
) -> None:
    subsets, width, dim = queries.shape
    groups = -(-width // LANES)
    tables, sums = aligned(WORD * _TABLE), aligned(min(_TILE, lengths.max()) * LANES)
    lanes, worst = aligned(dim * LANES), aligned(LANES)
    for item in range(part, subsets * groups, parts):
        b, low = item // groups, item % groups * LANES
        heaps = ranks[b, low : low + LANES]
        for lane in range(LANES):
            worst[lane] = np.inf if lane < len(heaps) else -1.0
            for j in range(dim):
                lanes[j * LANES + lane] = queries[b, min(low + lane, width - 1), j]
        for first in range(starts[b], starts[b] + lengths[b], _TILE):
            count = min(_TILE, starts[b] + lengths[b] - first)
            for i in range(count):
                store(sums, i * LANES, splat(0.0))
            for word in range(len(words)):
                _fill_tables(tables, centroids, lanes, word)
                _accumulate(sums, tables, words[word, first : first + count])
            _keep_nearest(heaps, worst, sums, first, count)
        _sort(heaps)


@njit(nogil=True, cache=True, parallel=True)
def _search_parallel(parts: int, *args: np.ndarray) -> None:
    for part in prange(parts):
        _search(np.int64(part), parts, *args)
