"""One commit of a store, searched under one set of settings."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch

import kvstore

from .errors import InputError
from .mixing import Evidence, Mixer, Mixture
from .models.rules import Scores
from .settings import Settings


class Memory:
    def __init__(self, view: "kvstore.Snapshot", settings: Settings, device: torch.device) -> None:
        if settings.tags and (unknown := set(settings.tags) - set(view.tags())):
            known = ", ".join(sorted(view.tags())) or "none"
            raise InputError(f"No stored pair has the tag {min(unknown)!r}. The store's tags are: {known}.")
        self.view, self.settings, self.device = view, settings, device
        fitted = view.metadata.get("mixer", {})
        self.mixer = Mixer(**fitted, weight=settings.weight, temperature=settings.temperature)

    def stored(self, sources: Sequence[str]) -> list["kvstore.Sentence | None"]:
        """For each source, the newest pair that has it verbatim."""
        if self.settings.weight == 0 or not self.settings.exact:
            return [None] * len(sources)
        found = self.view.match("source", sources, tags=self.settings.tags or None)
        return [self.view.get(ids[0]) if ids else None for ids in found]

    def retrieve(
        self, texts: Sequence[str], vectors: np.ndarray, exclude: Sequence[Collection[str]] | None = None
    ) -> "Recall":
        """Choose and fetch each sentence's subset."""
        s = self.settings
        if s.retrieval == "full":
            return Recall(self, [[] for _ in texts], None)
        ids = self.view.nearest(
            None if s.retrieval == "bm25" else vectors,
            n=s.n,
            texts=None if s.retrieval == "vectors" else list(texts),
            tags=s.tags or None,
            exclude=exclude,
        )
        subset = self.view.fetch(ids, device=self.device)
        return Recall(self, ids, subset if s.adc else subset.decoded())


class Recall:
    """The subsets of one batch. Rows belong to sentences, in ascending order and in any number."""

    def __init__(self, memory: Memory, ids: list[list[str]], subset: "kvstore.Subset | None") -> None:
        self.ids, self._memory, self._subset = ids, memory, subset

    def search(self, queries: torch.Tensor, sentences: np.ndarray) -> tuple["kvstore.Hits", Any]:
        """Return the hits of (R, D) queries, and the index that turns their (B, W) into R."""
        k = self._memory.settings.k
        if self._subset is None:
            return self._memory.view.search(queries[None], k=k), 0
        if len(self._subset) == 1:
            return self._subset.search(queries[None], k), 0
        live, first, groups, counts = np.unique(
            sentences, return_index=True, return_inverse=True, return_counts=True
        )
        rows = first[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)  # (B, W), padded
        hits = self._subset.select(live).search(queries[rows], k)
        return hits, (groups, np.arange(len(groups)) - first[groups])

    def evidence(self, queries: torch.Tensor, scores: Scores, sentences: np.ndarray) -> Evidence:
        hits, rows = self.search(queries, sentences)
        return Evidence.of(hits.distances[rows], hits.values[rows], scores)

    def consult(self, queries: torch.Tensor, scores: Scores, sentences: np.ndarray) -> Mixture:
        return self._memory.mixer(self.evidence(queries, scores, sentences))
