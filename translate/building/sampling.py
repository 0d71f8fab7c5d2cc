"""Seeded samples of streams, and the quantizer that a sample of keys supports."""

import random
from typing import Generic, TypeVar

import numpy as np

import kvstore

T = TypeVar("T")
AUTO = "auto"
SAMPLE_KEYS = 32_768  # 128 for each centroid.
_ENOUGH_KEYS = 39 * 256  # Fewer train poor centroids, and float16 keys cost little.


class Reservoir(Generic[T]):
    """Keeps a uniform sample, in random order, of whatever it is offered."""

    def __init__(self, size: int) -> None:
        self.items: list[T] = []
        self._size, self.seen, self._random = size, 0, random.Random(0)

    def offer(self, item: T) -> None:
        self.seen += 1
        at = self._random.randrange(self.seen)
        if len(self.items) < self._size:
            self.items.append(item)
            self.items[at], self.items[-1] = item, self.items[at]
        elif at < self._size:
            self.items[at] = item


def quantizer_spec(wanted: str | None, dim: int) -> str | None:
    """Resolve "auto" and "none", and refuse a bad spec before any work is done."""
    if wanted is None or wanted.lower() == "none":
        return None
    if wanted != AUTO:
        kvstore.Quantizer.parse(wanted, dim)
        return wanted
    subspaces = min(64, max(1, dim // 2))
    return f"PCA{min(256, dim // subspaces * subspaces)},PQ{subspaces}"


def enough_keys(wanted: str | None) -> int:
    """A spec that was named is trained as soon as there is a key for each centroid."""
    return _ENOUGH_KEYS if wanted == AUTO else 256


def train_quantizer(keys: np.ndarray, wanted: str | None) -> kvstore.Quantizer | None:
    """None, which keeps float16 keys, where the sample is too small."""
    spec = quantizer_spec(wanted, keys.shape[1])
    if spec is None or len(keys) < enough_keys(wanted):
        return None
    return kvstore.Quantizer.train(keys, spec)
