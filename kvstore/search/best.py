"""The k nearest keys so far of many queries, as heaps that candidates stream into."""

from collections.abc import Sequence

import numpy as np

from kvstore.arguments import POSITION_BITS
from kvstore.kernels.compiling import kernel

# A *place* is a serial above a position, so places sort in write order.
_NOWHERE = np.iinfo(np.int64).max


@kernel
def _sink(distances: np.ndarray, places: np.ndarray, values: np.ndarray, size: int, new: tuple) -> None:
    """Replace the farthest of a heap's first `size` entries. Of equally near ones, the later place is farther."""
    distance, place, value = new
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and (distances[child + 1], places[child + 1]) > (distances[child], places[child]):
            child += 1
        if (distances[child], places[child]) <= (distance, place):
            break
        distances[at], places[at], values[at] = distances[child], places[child], values[child]
        at = child
    distances[at], places[at], values[at] = distance, place, value


@kernel
def _offer(heaps: tuple, found: tuple, excluded: np.ndarray, bounds: np.ndarray) -> None:
    for query in range(len(found[0])):
        distances, places, values = heaps[0][query], heaps[1][query], heaps[2][query]
        row, own = found[0][query], query if len(found[1]) > 1 else 0
        barred, limit = excluded[bounds[query, 0] : bounds[query, 1]], distances[0]
        for at in range(len(row)):
            if row[at] > limit:
                continue
            distance, place = np.float32(max(row[at], 0)), found[1][own, at]
            if place < 0 or (distance, place) >= (distances[0], places[0]):
                continue
            serial = place >> POSITION_BITS
            if len(barred) and barred[min(np.searchsorted(barred, serial), len(barred) - 1)] == serial:
                continue
            _sink(distances, places, values, len(distances), (distance, place, found[2][own, at]))
            limit = distances[0]


@kernel
def _sort(heaps: tuple) -> None:
    for query in range(len(heaps[0])):
        distances, places, values = heaps[0][query], heaps[1][query], heaps[2][query]
        for last in range(len(distances) - 1, 0, -1):
            moved = distances[last], places[last], values[last]
            distances[last], places[last], values[last] = distances[0], places[0], values[0]
            _sink(distances, places, values, last, moved)
        for at in range(len(places)):
            if places[at] == _NOWHERE:
                places[at] = -1


class Best:
    """`groups` gives, for each of Q queries, which of the `excluded` arrays of serials it must not find."""

    def __init__(self, k: int, excluded: Sequence[np.ndarray], groups: np.ndarray) -> None:
        shape = len(groups), k
        self.k = k
        self._heaps = np.full(shape, np.inf, np.float32), np.full(shape, _NOWHERE), np.full(shape, -1)
        self._excluded = np.concatenate([np.sort(serials) for serials in excluded])
        edges = np.cumsum([0, *map(len, excluded)])
        self._bounds = np.stack([edges[groups], edges[groups + 1]], axis=1)

    def offer(self, first: int, distances: np.ndarray, places: np.ndarray, values: np.ndarray) -> None:
        """(q, T) candidates of the queries from `first` on. Places and values are (q, T), or (1, T) for all."""
        span = slice(first, first + len(distances))
        found = (
            np.ascontiguousarray(distances, np.float32),
            *(np.ascontiguousarray(x, np.int64) for x in (places, values)),
        )
        _offer(tuple(heap[span] for heap in self._heaps), found, self._excluded, self._bounds[span])

    def finish(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(Q, k) distances, places and values, nearest first. Padding is inf, -1 and -1."""
        _sort(self._heaps)
        return self._heaps
