"""One commit of a store, searched under one set of settings."""

import functools
from collections.abc import Callable, Collection, Sequence

import numpy as np
import torch

import kvstore
from translate.metadata import Metadata
from translate.models.model import Model, Piece
from translate.settings import Settings

from .combiner import Combiner
from .features import Features
from .matches import Match, coverage, read_matches, relevance
from .mixing import Mixer
from .scope import Scope
from .subsets import AllKeys, FetchedKeys, Subsets


class Memory:
    """With a `model`, its sentences are pairs, whose sources it compares with the input."""

    def __init__(
        self, view: "kvstore.Snapshot", settings: Settings, device: torch.device, model: Model | None = None
    ) -> None:
        self.view, self.settings, self.device, self._model = view, settings, device, model
        self.scope, self.fitted = Scope(view, settings), Metadata.read(view).calibration
        # The hybrid does without a lexical index that has been detached.
        self._lexical = settings.retrieval == "bm25" or (settings.retrieval != "vectors" and "lexical" in view.indexes)
        self.mixer = Mixer(self.fitted.scale, self.fitted.terms, settings.weight, settings.temperature)
        self.adaptive = settings.weight is None  # A fixed weight asks for the plain mixture and nothing else.
        self.length_ratio = self.fitted.length_ratio if self.adaptive else 0.0

    @functools.cached_property
    def combiner(self) -> Combiner:
        return Combiner.of(self.fitted.combiner)

    @functools.cached_property
    def piece(self) -> Callable[..., Piece]:
        """`Model.piece`, which works on each text once."""
        assert self._model
        return functools.cache(self._model.piece)

    def retrieve(
        self,
        texts: Sequence[str],
        vectors: np.ndarray,
        exclude: Sequence[Collection[str]] | None = None,
        limit: int | None = None,
    ) -> Subsets:
        """Choose and fetch each sentence's subset."""
        s, ids = self.settings, self._nearest(texts, vectors, exclude)
        matches: list[list[Match]] = [[] for _ in texts]
        covered = np.ones(len(texts), np.float32)
        if self._model:
            matches = [read_matches(self.view, text, own) for text, own in zip(texts, ids, strict=True)]
            covered = np.array(list(map(coverage, texts, matches)), np.float32)
        subsets = functools.partial(Subsets, ids=ids, matches=matches, coverage=covered, mixer=self.mixer, k=s.k)
        if s.retrieval == "full":
            return subsets(AllKeys(self.scope))
        subset = self.view.fetch(ids, device=self.device, limit=limit)
        keys = FetchedKeys(subset if s.adc else subset.decoded())
        if not (self._model and self.adaptive and s.temperature is None):
            return subsets(keys)
        features = Features(
            self._model,
            subset,
            pieces=list(map(self.piece, texts)),
            counts=list(map(len, ids)),
            matches=matches,
            coverage=covered,
            fitted=self.fitted,
        )
        return subsets(
            keys, features=features, combiner=self.combiner, relevance=relevance(texts, covered, self.fitted.sentences)
        )

    def _nearest(
        self, texts: Sequence[str], vectors: np.ndarray, exclude: Sequence[Collection[str]] | None
    ) -> list[list[str]]:
        s = self.settings
        if s.retrieval == "full" and not self._model:
            return [[] for _ in texts]
        return self.scope.nearest(
            vectors=None if s.retrieval == "bm25" else vectors,
            texts=list(texts) if self._lexical else None,
            n=s.n,
            exclude=exclude,
        )
