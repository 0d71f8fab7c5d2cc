"""Attention keys and values that are written once and then shared, by row number, among the beams that need them."""

from typing import TYPE_CHECKING

import numpy as np

from kvstore.kernels.compiling import kernel

if TYPE_CHECKING:
    from .operators import TorchOperators


class Cache:
    """G sequences, each a list of rows in one pool. A row that no sequence lists is free."""

    block = 0

    def __init__(self, ops: "TorchOperators", layers: int, width: int) -> None:
        self.table = np.zeros((0, 0), np.int64)  # (G, T); entries past a sequence's length mean nothing.
        self.lengths = np.zeros(0, np.int64)  # (G,)
        self.layers = [ops.pool(0, width) for _ in range(layers)]  # Each (capacity, width)
        self._ops = ops

    def used(self) -> np.ndarray:
        """(capacity,) which rows are taken."""
        return _used(self.table, self.lengths, len(self.layers[0]))

    def open(self, rooms: np.ndarray) -> None:
        """Add empty sequences. With their copies, each is expected to take so many rows."""
        self._reserve(rooms)
        self.table, self.lengths = np.pad(self.table, ((0, len(rooms)), (0, 0))), np.pad(self.lengths, (0, len(rooms)))

    def extend(self, sequences: np.ndarray) -> np.ndarray:
        """Give each of these sequences, which ascend and may repeat, one more row. The caller fills those."""
        rows = self._free(sequences)
        self.table, self.lengths = _extended(self.table, self.lengths, sequences, rows)
        return rows

    def adopt(self, other: "Cache", room: int) -> None:
        """Add another cache's sequences, which may grow by so many rows. It must not be used again."""
        if not (len(self.lengths) or self.block):
            self.table, self.lengths, self.layers = other.table, other.lengths, other.layers
            return
        sequences, places = np.nonzero(np.arange(other.table.shape[1]) < other.lengths[:, None])
        first = len(self.lengths)
        self.open(other.lengths + room)
        ours, theirs = map(self._ops.upload().add, (self.extend(first + sequences), other.table[sequences, places]))
        for pool, source in zip(self.layers, other.layers, strict=True):
            pool[ours()] = source[theirs()]

    def keep(self, sequences: np.ndarray) -> None:
        self.lengths = self.lengths[sequences]
        self.table = self.table[sequences, : self.lengths.max(initial=0)]

    def _reserve(self, rooms: np.ndarray) -> None:
        self._grow(int(rooms.sum()))

    def _free(self, sequences: np.ndarray) -> np.ndarray:
        """The lowest free rows, so that few pages are ever touched. Rows past the capacity count as free."""
        rows = _lowest_free(self.table, self.lengths, len(self.layers[0]), len(sequences))
        self._grow(rows[-1] + 1)
        return rows

    def _grow(self, capacity: int) -> None:
        """A CPU pays only for the rows that get written, so there is room to spare."""
        if capacity > (size := len(self.layers[0])):
            for number, old in enumerate(self.layers):
                self.layers[number] = self._ops.pool(max(capacity + capacity // 2, 2 * size), old.shape[1])
                self.layers[number][:size] = old


class BlockCache(Cache):
    """A sequence and its copies keep to one block of the pool, which torch's attention can then read in place."""

    block = 1  # Rows in each.

    def __init__(self, ops: "TorchOperators", layers: int, width: int) -> None:
        super().__init__(ops, layers, width)
        self._homes = np.zeros(0, np.int64)  # (G,) each sequence's block

    def keep(self, sequences: np.ndarray) -> None:
        super().keep(sequences)
        self._homes = self._homes[sequences]

    def _reserve(self, rooms: np.ndarray) -> None:
        if not len(self._homes):  # The last batch's sentences may have been far longer.
            self.block, self.layers = 1, [self._ops.pool(0, pool.shape[1]) for pool in self.layers]
        homes = np.setdiff1d(np.arange(len(self._homes) + len(rooms)), self._homes)[: len(rooms)]
        self._homes = np.append(self._homes, homes)
        self._resize(homes[-1] + 1, int(rooms.max()))

    def _free(self, sequences: np.ndarray) -> np.ndarray:
        homes = self._homes[sequences]
        turns, used = places_in_runs(homes), self.used().reshape(-1, self.block)
        if (most := int((used.sum(1)[homes] + turns).max())) >= self.block:
            self._resize(len(used), max(2 * self.block, most + 1))
            used = self.used().reshape(-1, self.block)
        return homes * self.block + np.argsort(used, 1, kind="stable")[homes, turns]

    def _resize(self, blocks: int, block: int) -> None:
        old = len(self.layers[0]) // self.block, self.block
        if blocks > old[0] or block > old[1]:
            blocks, self.block = max(blocks, old[0]), max(block, old[1])
            self.table = self.table // old[1] * self.block + self.table % old[1]
            for number, pool in enumerate(self.layers):
                self.layers[number] = self._ops.pool(blocks * self.block, pool.shape[1])
                self.layers[number].unflatten(0, (blocks, self.block))[: old[0], : old[1]] = pool.unflatten(0, old)


def places_in_runs(numbers: np.ndarray) -> np.ndarray:
    """[7, 7, 2, 2, 2] -> [0, 1, 0, 1, 2]"""
    at = np.arange(len(numbers))
    return at - np.maximum.accumulate(at * (np.diff(numbers, prepend=-1) != 0))


@kernel
def _used(table: np.ndarray, lengths: np.ndarray, capacity: int) -> np.ndarray:
    used = np.zeros(capacity, np.bool_)
    for sequence, length in enumerate(lengths):
        for place in range(length):
            used[table[sequence, place]] = True
    return used


@kernel
def _lowest_free(table: np.ndarray, lengths: np.ndarray, capacity: int, count: int) -> np.ndarray:
    used, rows, found, row = _used(table, lengths, capacity + count), np.empty(count, np.int64), 0, 0
    while found < count:
        rows[found] = row
        found, row = found + (not used[row]), row + 1
    return rows


@kernel
def _extended(
    table: np.ndarray, lengths: np.ndarray, sequences: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    longer = lengths.copy()
    wider = np.zeros((len(table), (lengths + np.bincount(sequences, minlength=len(lengths))).max()), np.int64)
    for sequence, length in enumerate(lengths):
        for place in range(length):
            wider[sequence, place] = table[sequence, place]
    for at, sequence in enumerate(sequences):
        wider[sequence, longer[sequence]] = rows[at]
        longer[sequence] += 1
    return wider, longer
