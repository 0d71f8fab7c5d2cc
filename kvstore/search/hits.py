"""What a search returns."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from kvstore.errors import InvalidArgument

Origins = tuple[np.ndarray, np.ndarray]  # Sentence ids (objects) and positions.
MAX_K = 2**20


def checked_k(k: Any) -> int:
    if not isinstance(k, int | np.integer) or not 1 <= k <= MAX_K:
        raise InvalidArgument(f"k must be a whole number from 1 to {MAX_K:,}, not {k!r}.")
    return int(k)


@dataclass(frozen=True, eq=False)
class Hits:
    """The k nearest keys of each query, nearest first. Padding has distance inf and value -1.

    Shapes are the queries', with k in place of D.
    """

    distances: torch.Tensor  # (B, W, k) float32, squared L2
    values: torch.Tensor  # (B, W, k) int64
    locate: Callable[[], Origins] = field(repr=False)
    rows: torch.Tensor | None = None  # (B, W, k) in the `Subset` that was searched; None for the whole store

    @property
    def sentence_ids(self) -> list[Any]:
        """(B, W, k) nested lists; None for padding."""
        return self.origins[0].tolist()

    @property
    def positions(self) -> torch.Tensor:
        """(B, W, k): each key's place in its sentence; -1 for padding."""
        return torch.from_numpy(self.origins[1])

    @functools.cached_property
    def origins(self) -> Origins:
        """`sentence_ids` and `positions` as two (B, W, k) arrays."""
        return self.locate()

    def __reduce__(self) -> tuple[Any, ...]:
        """Hits pickle as data, with nothing of the store that they came from."""
        return type(self), (self.distances, self.values, functools.partial(tuple, self.origins), self.rows)
