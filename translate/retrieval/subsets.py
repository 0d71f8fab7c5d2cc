"""The stored sentences that one batch searches, and each row's neighbours among their tokens."""

import bisect
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch

import kvstore
from translate.decoding.guide import Mixture, Rows
from translate.decoding.scores import Found
from translate.networks.transfers import Upload

from .combiner import Combiner
from .features import Features
from .matches import Choice
from .mixing import Ballot, Evidence, Mixer
from .scope import Scope

# Nats. Likelihood overrates the memory for a beam search, where a copied token vouches for the next. Chosen on dev.
_RESTRAINT = 0.5
Finder = Callable[[torch.Tensor], Found]


class Keys(Protocol):
    def plan(self, sentences: np.ndarray, k: int, upload: Upload | None) -> Finder: ...

    def origins(self, places: np.ndarray) -> tuple[list[str], np.ndarray]: ...


class FetchedKeys(NamedTuple):
    """A subset for each sentence. A place is a row of the fetch."""

    subset: "kvstore.Subset"
    sift: bool = False

    def plan(self, sentences: np.ndarray, k: int, upload: Upload | None) -> Finder:
        remote = upload and self.subset.device.type != "cpu"
        placed = [upload.add(part) for part in self.subset.padding(sentences)] if upload and remote else None

        def find(queries: torch.Tensor) -> Found:
            within = tuple(part() for part in placed) if placed else sentences
            hits = self.subset.search(queries, k, within=within, sift=self.sift)
            return hits.distances, hits.values, hits.rows

        return find

    def origins(self, places: np.ndarray) -> tuple[list[str], np.ndarray]:
        ids, positions = self.subset.locate(places)
        return ids.tolist(), positions


class AllKeys:
    """The whole store for every sentence. Places count the hits so far, which are traced only if asked for."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._starts = scope, [0]
        self._hits: list[kvstore.Hits] = []

    def plan(self, sentences: np.ndarray, k: int, upload: Upload | None) -> Finder:
        return functools.partial(self._search, k=k)

    def _search(self, queries: torch.Tensor, k: int) -> Found:
        self._hits.append(hits := self._scope.search(queries[None], k))
        places = self._starts[-1] + np.arange(len(queries) * k).reshape(-1, k)
        self._starts.append(self._starts[-1] + places.size)
        return hits.distances[0], hits.values[0], places

    def origins(self, places: np.ndarray) -> tuple[list[str], np.ndarray]:
        ids, positions = [], []
        for place in places.tolist():
            search = bisect.bisect_right(self._starts, place) - 1
            id, position = (column.flat[place - self._starts[search]] for column in self._hits[search].origins)
            ids.append(id)
            positions.append(position)
        return ids, np.array(positions)


class Correction(NamedTuple):
    features: Features
    combiner: Combiner
    relevance: np.ndarray  # (B,) scales the odds that the combiner gives.

    def __call__(self, rows: Rows, plain: Ballot) -> Ballot:
        changes = self.combiner(torch.from_numpy(self.features(rows, plain))).numpy()
        return plain.with_odds(plain.odds * np.exp(changes - _RESTRAINT) * self.relevance[rows.sentences, None])


@dataclass(frozen=True)
class Subsets:
    """The decoder's guide for one batch."""

    keys: Keys
    choices: Sequence[Choice]
    coverage: np.ndarray  # (B,)
    mixer: Mixer
    k: int
    correction: Correction | None = None

    def plan(self, sentences: np.ndarray, upload: Upload | None = None) -> Finder:
        return self.keys.plan(sentences, self.k, upload)

    def evidence(self, rows: Rows) -> Evidence:
        neighbours = rows.scores.neighbours or rows.scores.of_found(self.plan(rows.sentences)(rows.queries))
        return Evidence(neighbours, rows.scores.top[:, 0].copy(), self.coverage[rows.sentences])

    def plain_ballot(self, rows: Rows) -> Ballot:
        return self.mixer(self.evidence(rows))

    def consult(self, rows: Rows) -> Mixture:
        plain = self.plain_ballot(rows)
        return (self.correction(rows, plain) if self.correction else plain).mixture()

    def origins(self, places: np.ndarray) -> tuple[list[str], np.ndarray]:
        return self.keys.origins(places)
