"""One commit of a store, searched under one set of settings."""

import functools
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import astuple, replace

import numpy as np
import torch

import kvstore
from translate.metadata import Metadata, Precision
from translate.models.model import Model, Piece
from translate.networks.interface import Network
from translate.settings import Settings

from .combiner import Combiner
from .features import Features
from .matches import Choice, coverage, read_matches, relevance
from .mixing import Mixer
from .scope import Scope
from .subsets import AllKeys, Correction, FetchedKeys, Subsets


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

    @property
    def model(self) -> Model:
        assert self._model
        return self._model

    @functools.cached_property
    def kind(self) -> Hashable:
        """Equal for memories whose sentences can share a batch: they differ at most in which pairs they may choose."""
        s = self.settings
        alike = s if s.retrieval == "full" else replace(s, tags=(), all_tags=False)
        return self.view.cached(Memory, object), self._model, astuple(alike)

    @functools.cached_property
    def without(self) -> "Memory":
        """The model alone, as a last resort: in the same precision, and in no hurry."""
        settings = replace(self.settings, weight=0, fast=False, precision=self._precision)
        return Memory(self.view, settings, self.device, self._model)

    @functools.cached_property
    def network(self) -> Network:
        return self.model.network(self._precision, self.fitted.sketch)

    @property
    def _precision(self) -> Precision | None:
        unmeasured = self.settings.fast and not self.model.recipe.precision
        return self.settings.precision or ("int8" if unmeasured else None)

    @functools.cached_property
    def combiner(self) -> Combiner:
        return Combiner.of(self.fitted.combiner)

    @functools.cached_property
    def piece(self) -> Callable[..., Piece]:
        """`Model.piece`, which works on each text once."""
        assert self._model
        return functools.cache(self._model.piece)

    def retrieve(
        self, texts: Sequence[str], vectors: np.ndarray, exclude: Sequence[Collection[str]] | None = None
    ) -> Subsets:
        return self.fetch(self.choose(texts, vectors, exclude), list(map(self.piece, texts)) if self._model else [])

    def choose(
        self, texts: Sequence[str], vectors: np.ndarray, exclude: Sequence[Collection[str]] | None = None
    ) -> list[Choice]:
        ids = self._nearest(texts, vectors, exclude)
        if not self._model:
            return [Choice(own, [], 1.0) for own in ids]
        matches = read_matches(self.view, texts, ids)
        return list(map(Choice, ids, matches, map(coverage, texts, matches)))

    def fetch(self, choices: Sequence[Choice], pieces: Sequence[Piece], limit: int | None = None) -> Subsets:
        """The choices may be those of any memory of this `kind`."""
        s, covered = self.settings, np.array([choice.coverage for choice in choices], np.float32)
        subsets = functools.partial(Subsets, choices=choices, coverage=covered, mixer=self.mixer, k=s.k)
        if s.retrieval == "full":
            return subsets(AllKeys(self.scope))
        subset = self.view.fetch([choice.ids for choice in choices], device=self.device, limit=limit)
        keys = FetchedKeys(
            subset if s.adc else subset.decoded(), sift=self.adaptive and s.precision != "float32" and bool(self._model)
        )
        if not (self._model and self.adaptive and s.temperature is None):
            return subsets(keys)
        features = Features(self._model, subset, pieces=pieces, choices=choices, fitted=self.fitted)
        say = relevance([piece.text for piece in pieces], covered, self.fitted.sentences)
        return subsets(keys, correction=Correction(features, self.combiner, say))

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
