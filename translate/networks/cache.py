"""Attention keys and values that are written once and then shared, by row number, among the beams that need them."""

import numpy as np

from kvstore.kernels.compiling import kernel

from .operators import TorchOperators


class Cache:
    """G sequences, each a list of rows in one pool. A row that no sequence lists is free."""

    def __init__(self, ops: TorchOperators, layers: int, width: int) -> None:
        self.table = np.zeros((0, 0), np.int64)  # (G, T); entries past a sequence's length mean nothing.
        self.lengths = np.zeros(0, np.int64)  # (G,)
        self.layers = [ops.pool(0, width) for _ in range(layers)]  # Each (capacity, width)
        self._ops = ops

    def used(self) -> np.ndarray:
        """(capacity,) which rows are taken."""
        return _used(self.table, self.lengths, len(self.layers[0]))

    def open(self, count: int) -> None:
        """Add empty sequences."""
        self.table, self.lengths = np.pad(self.table, ((0, count), (0, 0))), np.pad(self.lengths, (0, count))

    def extend(self, sequences: np.ndarray) -> np.ndarray:
        """Give each of these sequences, which may repeat, one more row. Returns the rows, for the caller to fill."""
        self.table, self.lengths, rows = _extended(self.table, self.lengths, len(self.layers[0]), sequences)
        if rows[-1] >= len(self.layers[0]):
            self.reserve(max(2 * len(self.layers[0]), rows[-1] + 1))
        return rows

    def adopt(self, other: "Cache") -> None:
        """Add copies of another cache's sequences, which go on sharing their rows."""
        if not len(self.lengths):
            self.table, self.lengths, self.layers = other.table, other.lengths, other.layers
            return
        theirs = np.flatnonzero(other.used())
        self.reserve(int(self.used().sum()) + len(theirs))
        renamed = np.zeros(len(other.layers[0]), np.int64)
        renamed[theirs] = ours = np.flatnonzero(~self.used())[: len(theirs)]
        for pool, source in zip(self.layers, other.layers, strict=True):
            pool[self._ops.indices(ours)] = source[self._ops.indices(theirs)]
        longest, tables = max(self.table.shape[1], other.table.shape[1]), (self.table, renamed[other.table])
        self.table = np.concatenate([np.pad(table, ((0, 0), (0, longest - table.shape[1]))) for table in tables])
        self.lengths = np.append(self.lengths, other.lengths)

    def keep(self, sequences: np.ndarray) -> None:
        self.lengths = self.lengths[sequences]
        self.table = self.table[sequences, : self.lengths.max(initial=0)]

    def reserve(self, capacity: int) -> None:
        """Have at least so many rows. A CPU pays only for those that get written."""
        if capacity > (size := len(self.layers[0])):
            for number, old in enumerate(self.layers):
                self.layers[number] = self._ops.pool(capacity, old.shape[1])
                self.layers[number][:size] = old


@kernel
def _used(table: np.ndarray, lengths: np.ndarray, capacity: int) -> np.ndarray:
    used = np.zeros(capacity, np.bool_)
    for sequence, length in enumerate(lengths):
        for place in range(length):
            used[table[sequence, place]] = True
    return used


@kernel
def _extended(
    table: np.ndarray, lengths: np.ndarray, capacity: int, sequences: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Takes the lowest free rows, so that few pages are ever touched. Rows past the capacity count as free."""
    rows = np.flatnonzero(~_used(table, lengths, capacity + len(sequences)))[: len(sequences)]
    longer = lengths.copy()
    wider = np.zeros((len(table), (lengths + np.bincount(sequences, minlength=len(lengths))).max()), np.int64)
    wider[:, : table.shape[1]] = table
    for at, sequence in enumerate(sequences):
        wider[sequence, longer[sequence]] = rows[at]
        longer[sequence] += 1
    return wider, longer, rows
