"""One commit of a store, searched under one set of settings."""

from collections.abc import Collection, Sequence

import numpy as np
import torch

import kvstore
from translate.metadata import Metadata
from translate.settings import Settings

from .mixing import Mixer
from .scope import Scope
from .subsets import AllKeys, FetchedKeys, Keys, Subsets

_COVERING = 4  # The two best sources of each ranking. More would cover any text by chance.
_GRAM = 5  # Bytes: about a word, or two characters of Chinese.
_CHANCE = 1 / 6  # The coverage that unrelated text gets from common words.


class Memory:
    def __init__(self, view: "kvstore.Snapshot", settings: Settings, device: torch.device) -> None:
        self.scope = Scope(view, settings)
        self.view, self.settings, self.device = view, settings, device
        metadata = Metadata.read(view)
        fitted = metadata.calibration
        self._has_sources = metadata.kind == "translation"
        # The hybrid does without a lexical index that has been detached.
        self._lexical = settings.retrieval == "bm25" or (settings.retrieval != "vectors" and "lexical" in view.indexes)
        self.mixer = Mixer(fitted.scale, fitted.terms, weight=settings.weight, temperature=settings.temperature)
        # A fixed weight asks for the plain mixture and nothing else.
        self.length_ratio = fitted.length_ratio if settings.weight is None else 0.0

    def stored(self, sources: Sequence[str]) -> list["kvstore.Sentence | None"]:
        """For each source, the newest pair that has it verbatim."""
        if self.settings.weight == 0 or not self.settings.exact:
            return [None] * len(sources)
        return self.scope.exact(sources)

    def retrieve(
        self, texts: Sequence[str], vectors: np.ndarray, exclude: Sequence[Collection[str]] | None = None
    ) -> Subsets:
        """Choose and fetch each sentence's subset."""
        s = self.settings
        scored = s.weight is None and self._has_sources
        ids: list[list[str]] = [[] for _ in texts]
        if s.retrieval != "full" or scored:
            ids = self.scope.nearest(
                vectors=None if s.retrieval == "bm25" else vectors,
                n=s.n,
                texts=list(texts) if self._lexical else None,
                exclude=exclude,
            )
        coverage = [self._coverage(text, own) if scored else 1 for text, own in zip(texts, ids, strict=True)]
        return Subsets(ids, self._keys(ids), np.array(coverage, np.float32), self.mixer, s.k)

    def _keys(self, ids: list[list[str]]) -> Keys:
        if self.settings.retrieval == "full":
            return AllKeys(self.scope)
        subset = self.view.fetch(ids, device=self.device)
        return FetchedKeys(subset if self.settings.adc else subset.decoded())

    def _coverage(self, text: str, ids: list[str]) -> float:
        """The share of the text's byte n-grams in its nearest sources, less near chance. Bytes suit any script."""
        own = f" {text} ".casefold().encode()
        near = "".join(f" {self.view.get(id).text['source']} " for id in ids[:_COVERING]).casefold().encode()
        grams = range(max(1, len(own) - _GRAM + 1))
        share = sum(own[at : at + _GRAM] in near for at in grams) / len(grams)
        return min(share, max(0, 3 * (share - _CHANCE)))
