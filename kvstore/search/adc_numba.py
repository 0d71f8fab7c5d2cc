"""The CPU search: table building, ADC scan and top-k in one Numba kernel.

The queries of a subset all read the same codes, so tables are laid out as [subspace][centroid][query] and one
vector load serves eight queries. Subsets with fewer share their tables.
Tables are built for one word's subspaces at a time, and stay in L1.
"""

import numpy as np
import torch
from numba import prange

from kvstore.kernels import parallel
from kvstore.kernels.compiling import kernel
from kvstore.kernels.simd import LANES, add, aligned, at, below, capped, fma, load, lowest_bit, splat, store, sub

from .layout import NO_HIT, WORD, Spans

_TILE = 16384  # Keys whose running sums stay in L2.
_TABLE = 256 * LANES
# Sifting: after a fifth of the subspaces, a tenth of the keys go on, and at least so many for each of the k.
_SIFTED_AFTER, _SHARE, _FOR_EACH = 5, 10, 5
_SAMPLED = 4  # That cut is placed by one key in so many.


def search(words: torch.Tensor, spans: Spans, centroids: torch.Tensor, queries: torch.Tensor, k: int) -> torch.Tensor:
    """(B, W, d) queries -> (B, W, k) ranks."""
    subsets, width, _ = queries.shape
    within = np.repeat(np.arange(subsets), width)
    return ragged(words, spans, centroids, queries.flatten(0, 1), within, k).view(subsets, width, k)


def ragged(
    words: torch.Tensor,
    spans: Spans,
    centroids: torch.Tensor,
    queries: torch.Tensor,
    within: np.ndarray,
    k: int,
    sift: bool = False,
) -> torch.Tensor:
    """(R, d) queries, and the subset of each -> (R, k) ranks."""
    ranks, lengths = np.full((len(within), k), NO_HIT), spans.lengths.numpy()[within]
    starts, arrays = spans.starts.numpy()[within], [x.numpy() for x in (words, centroids, queries)]
    groups = _groups(starts, lengths)
    parallel.run(
        _search,
        _search_parallel,
        len(groups) - 1,
        len(words) // _SIFTED_AFTER * sift,
        groups,
        starts,
        lengths,
        *arrays,
        ranks,
    )
    return torch.from_numpy(ranks)


@kernel
def _run(starts: np.ndarray, lengths: np.ndarray, first: int, stop: int) -> int:
    """Where the queries end that have the same keys as the first."""
    end = first + 1
    while end < stop and starts[end] == starts[first] and lengths[end] == lengths[first]:
        end += 1
    return end


@kernel
def _groups(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The bounds of groups of queries that share their tables: whole runs, while they fit the lanes and a tile."""
    bounds, first, keys = [0], 0, 0
    while first < len(starts):
        end = _run(starts, lengths, first, min(first + LANES, len(starts)))
        if first and (end - bounds[-1] > LANES or keys + lengths[first] > _TILE):
            bounds.append(first)
            keys = 0
        first, keys = end, keys + lengths[first]
    bounds.append(first)
    return np.array(bounds)


@kernel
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
            to = slot * _TABLE + code * LANES
            store(tables, to, s0)
            store(tables, to + LANES, s1)
            store(tables, to + 2 * LANES, s2)
            store(tables, to + 3 * LANES, s3)


@kernel
def _accumulate(sums: np.ndarray, tables: np.ndarray, words: np.ndarray, kept: np.ndarray, sifted: bool) -> None:
    for i in range(len(kept)):
        word = at(words, at(kept, i) if sifted else i)
        low = add(load(tables, (word & 255) * LANES), load(tables, _TABLE + (word >> 8 & 255) * LANES))
        high = add(
            load(tables, 2 * _TABLE + (word >> 16 & 255) * LANES), load(tables, 3 * _TABLE + (word >> 24 & 255) * LANES)
        )
        store(sums, i * LANES, add(load(sums, i * LANES), add(low, high)))


@kernel
def _limit(sample: np.ndarray, wanted: float) -> np.float32:
    """A distance below which at least so many of the sample's lie, and not many more."""
    bits, least, most = sample.view(np.int32), 0x7F800000, 0  # They order as the distances do.
    for i in range(len(bits)):
        least, most = min(least, at(bits, i)), max(most, at(bits, i) if at(bits, i) < 0x7F800000 else 0)
    most += 1
    for _ in range(9):
        middle, nearer = (least + most) // 2, np.int32(0)
        for i in range(len(bits)):
            nearer = np.int32(nearer + (at(bits, i) < np.int32(middle)))
        least, most = (least, middle) if nearer >= wanted else (middle, most)
    return np.int32(most).view(np.float32)


@kernel
def _sift(sums: np.ndarray, kept: np.ndarray, low: int, high: int, wanted: int, step: int) -> int:
    """Move the `wanted` nearest keys of each of these lanes to the front, as judged by every `step`th, and perhaps a
    few more. Returns how many those are."""
    count, limits = len(kept), np.full(LANES, -1, np.float32)
    sample = np.empty(count // step, np.float32)
    for lane in range(low, high):
        for i in range(len(sample)):
            sample[i] = at(sums, i * step * LANES + lane)
        limits[lane] = _limit(sample, wanted / step)
    staying = 0
    for i in range(count):
        partial = load(sums, i * LANES)
        store(sums, staying * LANES, capped(partial, load(limits, 0)))  # No lane gains by another's keys.
        kept[np.uint64(staying)] = at(kept, i)
        staying += below(partial, load(limits, 0)) != 0
    return staying


@kernel
def _sink(heaps: np.ndarray, lane: int, size: int, rank: int) -> None:
    """Replace the top of a max-heap."""
    node = 0
    while 2 * node + 1 < size:
        child = 2 * node + 1
        child += child + 1 < size and heaps[lane, child + 1] > heaps[lane, child]
        if heaps[lane, child] <= rank:
            break
        heaps[lane, node] = heaps[lane, child]
        node = child
    heaps[lane, node] = rank


@kernel
def _keep_nearest(heaps: np.ndarray, low: int, high: int, sums: np.ndarray, first: int, kept: np.ndarray) -> None:
    """For the lanes from `low` to `high`."""
    worst = np.full(LANES, -1, np.float32)
    bits, worst_bits = sums.view(np.int32), worst.view(np.int32)
    for lane in range(low, high):
        worst_bits[lane] = heaps[lane, 0] >> 32
    for i in range(len(kept)):
        closer = below(load(sums, i * LANES), load(worst, 0))
        while closer:
            lane, closer = lowest_bit(closer), closer & closer - 1
            _sink(heaps, lane, heaps.shape[1], np.int64(bits[i * LANES + lane]) << 32 | first + kept[i])
            worst_bits[lane] = heaps[lane, 0] >> 32


@kernel
def _sort(heaps: np.ndarray) -> None:
    for lane in range(len(heaps)):
        for size in range(heaps.shape[1] - 1, 0, -1):
            last, heaps[lane, size] = heaps[lane, size], heaps[lane, 0]
            _sink(heaps, lane, size, last)


@kernel
def _search(
    part: int,
    parts: int,
    early: int,  # The words that are summed before sifting, or 0.
    groups: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    words: np.ndarray,
    centroids: np.ndarray,
    queries: np.ndarray,
    ranks: np.ndarray,
) -> None:
    tables, lanes = aligned(WORD * _TABLE), aligned(queries.shape[1] * LANES)
    kept, left = np.empty(min(_TILE, lengths.sum()), np.int32), np.empty(LANES, np.int64)
    sums = aligned(len(kept) * LANES)
    for group in range(part, len(groups) - 1, parts):
        low, high = groups[group], groups[group + 1]
        for lane in range(LANES):
            for j in range(queries.shape[1]):
                lanes[j * LANES + lane] = queries[min(low + lane, high - 1), j]
        for done in range(0, lengths[low:high].max(), _TILE):
            for word in range(len(words)):
                _fill_tables(tables, centroids, lanes, word)
                row, used = low, 0
                while row < high:
                    first, count = starts[row] + done, min(_TILE, lengths[row] - done)
                    end, own, keys = _run(starts, lengths, row, high), sums[used * LANES :], kept[used : used + count]
                    if not word:
                        for i in range(count):
                            store(own, i * LANES, splat(0.0))
                            keys[i] = i
                        left[row - low] = count
                    wanted = max(count // _SHARE, _FOR_EACH * ranks.shape[1])
                    if word == early and early and 2 * wanted < count:
                        left[row - low] = _sift(own, keys, row - low, end - low, wanted, _SAMPLED)
                    sifted, keys = 0 < early <= word and 2 * wanted < count, keys[: left[row - low]]
                    _accumulate(own, tables, words[word, first : first + count], keys, sifted)
                    if word == len(words) - 1:
                        keys = keys[: _sift(own, keys, row - low, end - low, ranks.shape[1], 1)]  # Spares the heaps.
                        _keep_nearest(ranks[low:high], row - low, end - low, own, first, keys)
                    row, used = end, used + count
        _sort(ranks[low:high])


@kernel(parallel=True)
def _search_parallel(parts: int, early: int, *args: np.ndarray) -> None:
    for part in prange(parts):
        _search(np.int64(part), parts, early, *args)
