"""Attention keys and values that are written once and then shared, by row number, among the beams that need them."""

import numpy as np
import torch

from .operators import TorchOperators


class Cache:
    """G sequences, each a list of rows in one pool. A row that no sequence lists is free."""

    def __init__(self, ops: TorchOperators, layers: int, width: int) -> None:
        self.table = np.zeros((0, 0), np.int64)  # (G, T); entries past a sequence's length are 0.
        self.lengths = np.zeros(0, np.int64)  # (G,)
        self.layers = [ops.empty(0, width) for _ in range(layers)]  # Each (capacity, width)
        self._ops = ops

    def used(self) -> np.ndarray:
        """(capacity,) which rows are taken."""
        used = np.zeros(len(self.layers[0]), bool)
        used[self.table[np.arange(self.table.shape[1]) < self.lengths[:, None]]] = True
        return used

    def open(self, count: int) -> None:
        """Add empty sequences."""
        self.table, self.lengths = np.pad(self.table, ((0, count), (0, 0))), np.pad(self.lengths, (0, count))

    def extend(self, sequences: np.ndarray, places: np.ndarray) -> torch.Tensor:
        """Take a free row for each of these next places of sequences. Returns the rows, for the caller to fill."""
        rows = self._claim(len(sequences))
        if (more := places.max() + 1 - self.table.shape[1]) > 0:
            self.table = np.concatenate([self.table, np.zeros((len(self.table), more), np.int64)], axis=1)
        self.table[sequences, places] = rows
        self.lengths = self.lengths + np.bincount(sequences, minlength=len(self.lengths))
        return self._ops.tensor(rows)

    def keep(self, sequences: np.ndarray) -> None:
        self.lengths = self.lengths[sequences]
        self.table = self.table[sequences, : self.lengths.max(initial=0)]

    def reserve(self, capacity: int) -> None:
        """Have at least so many rows. A CPU pays only for those that get written."""
        if capacity > (size := len(self.layers[0])):
            for number, old in enumerate(self.layers):
                self.layers[number] = self._ops.empty(capacity, old.shape[1])
                self.layers[number][:size] = old

    def _claim(self, count: int) -> np.ndarray:
        """The lowest free rows, so that few pages are ever touched."""
        free, size = np.flatnonzero(~self.used())[:count], len(self.layers[0])
        if len(free) < count:
            self.reserve(max(2 * size, size + count))
            free = np.append(free, size + np.arange(count - len(free)))
        return free
