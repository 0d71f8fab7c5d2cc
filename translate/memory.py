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

_COVERING, _GRAM = 4, 5
_CHANCE = 1 / 6  # The coverage that unrelated text gets from common words.


class Memory:
    def __init__(self, view: "kvstore.Snapshot", settings: Settings, device: torch.device) -> None:
        if settings.tags and (unknown := set(settings.tags) - set(view.tags())):
            known = ", ".join(sorted(view.tags())) or "none"
            raise InputError(f"No stored pair has the tag {min(unknown)!r}. The store's tags are: {known}.")
        self.view, self.settings, self.device = view, settings, device
        metadata = view.metadata
        self._has_sources = metadata.get("kind") == "translation"
        # The hybrid does without a lexical index that has been detached.
        self._lexical = settings.retrieval == "bm25" or (settings.retrieval != "vectors" and "lexical" in view.indexes)
        self.mixer = Mixer(**metadata.get("mixer", {}), weight=settings.weight, temperature=settings.temperature)
        # A fixed weight asks for the plain mixture and nothing else.
        self.length_ratio: float = metadata.get("length_ratio", 0.0) if settings.weight is None else 0.0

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
        scored = s.weight is None and self._has_sources
        ids: list[list[str]] = [[] for _ in texts]
        if s.retrieval != "full" or scored:
            ids = self.view.nearest(
                None if s.retrieval == "bm25" else vectors,
                n=s.n,
                texts=list(texts) if self._lexical else None,
                tags=s.tags or None,
                exclude=exclude,
            )
        coverage = [self._coverage(text, own) if scored else 1 for text, own in zip(texts, ids, strict=True)]
        subset = None if s.retrieval == "full" else self.view.fetch(ids, device=self.device)
        subset = subset if s.adc or subset is None else subset.decoded()
        return Recall(self, ids, subset, np.array(coverage, np.float32))

    def _coverage(self, text: str, ids: list[str]) -> float:
        """The share of the text's byte n-grams in its nearest sources, less near chance. Bytes suit any script."""
        own = f" {text} ".casefold().encode()
        near = "".join(f" {self.view.get(id).text['source']} " for id in ids[:_COVERING]).casefold().encode()
        grams = range(max(1, len(own) - _GRAM + 1))
        share = sum(own[at : at + _GRAM] in near for at in grams) / len(grams)
        return min(share, max(0, 3 * (share - _CHANCE)))


class Recall:
    """The subsets of one batch. Rows belong to sentences, in ascending order and in any number."""

    def __init__(
        self, memory: Memory, ids: list[list[str]], subset: "kvstore.Subset | None", coverage: np.ndarray
    ) -> None:
        self.ids, self._memory, self._subset, self._coverage = ids, memory, subset, coverage

    def search(self, queries: torch.Tensor, sentences: np.ndarray) -> tuple["kvstore.Hits", Any]:
        """Return the hits of (R, D) queries, and the index that turns their (B, W) into R."""
        k = self._memory.settings.k
        if self._subset is None:
            return self._memory.view.search(queries[None], k=k), 0
        if len(self._subset) == 1:
            return self._subset.search(queries[None], k), 0
        live, first, groups, counts = np.unique(sentences, return_index=True, return_inverse=True, return_counts=True)
        rows = first[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)  # (B, W), padded
        hits = self._subset.select(live).search(queries[rows], k)
        return hits, (groups, np.arange(len(groups)) - first[groups])

    def evidence(self, queries: torch.Tensor, scores: Scores, sentences: np.ndarray) -> Evidence:
        hits, rows = self.search(queries, sentences)
        distances, values = hits.distances.cpu().numpy()[rows], hits.values.cpu().numpy()[rows]
        return Evidence(distances, values, scores.at(values), scores.top[:, 0].copy(), self._coverage[sentences])

    def consult(self, queries: torch.Tensor, scores: Scores, sentences: np.ndarray) -> Mixture:
        return self._memory.mixer(self.evidence(queries, scores, sentences))
