"""Which stored pairs a call may use, and finding pairs among those."""

from collections.abc import Collection, Sequence

import numpy as np
import torch

import kvstore
from translate.errors import InputError
from translate.settings import Settings


class Scope:
    def __init__(self, view: "kvstore.Snapshot", settings: Settings) -> None:
        if settings.tags and (unknown := set(settings.tags) - set(view.tags())):
            known = ", ".join(sorted(view.tags())) or "none"
            raise InputError(f"No stored pair has the tag {min(unknown)!r}. The store's tags are: {known}.")
        self._view, self._tags = view, settings.tags or None

    def exact(self, sources: Sequence[str]) -> list["kvstore.Sentence | None"]:
        """For each source, the newest pair that has it verbatim."""
        found = self._view.match("source", sources, tags=self._tags)
        return [self._view.get(ids[0]) if ids else None for ids in found]

    def nearest(
        self,
        *,
        vectors: np.ndarray | None,
        texts: Sequence[str] | None,
        n: int,
        exclude: Sequence[Collection[str]] | None = None,
    ) -> list[list[str]]:
        """For each query, the ids of at most `n` pairs, best first."""
        return self._view.nearest(vectors, n=n, texts=texts, tags=self._tags, exclude=exclude)

    def search(self, queries: torch.Tensor, k: int) -> "kvstore.Hits":
        """The nearest keys of (B, W, D) queries among all the pairs."""
        return self._view.search(queries, k=k)
