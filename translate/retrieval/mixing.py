"""Mixing the memory's distribution into the base one. Only the k neighbours' entries of a row are touched."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kvstore.kernels.compiling import kernel
from translate.decoding.guide import Mixture
from translate.decoding.scores import Neighbours
from translate.metadata import Terms

_NEAREST = 1e-4  # Of the scale. A smaller distance is rounding, and its logarithm must stay finite.
_LEAST_BASE = -30.0  # Below this, base log-probabilities no longer tell tokens apart.
_LEAST_COVERAGE = 0.01  # Keeps the logarithm finite.
_MOST_WEIGHT = 0.999  # No token that the checkpoint allows ever becomes impossible.


class Evidence(NamedTuple):
    """What the weight is decided from, for R rows."""

    neighbours: Neighbours
    confidence: np.ndarray  # (R,) the largest base log-probability
    coverage: np.ndarray  # (R,) how much of the row's source its nearest stored sources contain


class Ballot(NamedTuple):
    neighbours: Neighbours
    votes: np.ndarray  # (R, k) each neighbour's share of the memory's say
    weight: np.ndarray  # (R,) the memory's share of the mixture

    @property
    def odds(self) -> np.ndarray:
        """(R, k) each neighbour's say against the network's."""
        return self.votes * (self.weight / (1 - self.weight))[:, None]

    def with_odds(self, odds: np.ndarray) -> "Ballot":
        total = odds.sum(1)
        return Ballot(self.neighbours, odds / total.clip(1e-30)[:, None], _MOST_WEIGHT * total / (1 + total))

    def mixture(self) -> Mixture:
        memory, mixed, keep = _blend(self.neighbours.values, self.neighbours.base, self.votes, self.weight)
        return Mixture(self.neighbours, self.weight.astype(np.float32), memory, mixed, keep)


@dataclass(frozen=True)
class Mixer:
    """Votes by distance, and a weight that is fixed or follows from a few coefficients."""

    scale: float = 1.0
    terms: Terms = field(default_factory=Terms)
    weight: float | None = None  # Fixes lambda.
    temperature: float | None = None  # Fixes tau, and leaves the votes to distance alone.

    def __call__(self, evidence: Evidence) -> Ballot:
        found = evidence.neighbours
        votes, weight = _vote(
            distances=found.distances,
            values=found.values,
            base=found.base,
            confidence=evidence.confidence,
            coverage=evidence.coverage,
            terms=Terms._make(map(float, self.terms)),
            scale=float(self.scale),
            fixed_weight=-1.0 if self.weight is None else float(self.weight),
            fixed_tau=float(self.temperature or 0),
        )
        return Ballot(found, votes, weight)


@kernel
def shares(values: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """(R, k) for each neighbour, the votes of all that have its value."""
    summed, by_token = np.empty_like(votes), np.empty(values.max() + 2)  # Padding takes the last entry.
    for r in range(len(values)):
        for value in values[r]:
            by_token[value] = 0
        for i, value in enumerate(values[r]):
            by_token[value] += votes[r, i]
        for i, value in enumerate(values[r]):
            summed[r, i] = by_token[value]
    return summed


@kernel
def _vote(
    distances: np.ndarray,
    values: np.ndarray,
    base: np.ndarray,
    confidence: np.ndarray,
    coverage: np.ndarray,
    terms: Terms,
    scale: float,
    fixed_weight: float,
    fixed_tau: float,
) -> tuple[np.ndarray, np.ndarray]:
    votes, weights, log_x = np.zeros(values.shape), np.zeros(len(values)), np.full(len(values), np.nan)
    for r in range(len(values)):
        usable = np.flatnonzero((values[r] >= 0) & (base[r] > -np.inf))  # A banned token gets no vote.
        if not len(usable):
            continue
        nearest = distances[r, usable[0]]
        log_x[r] = math.log(nearest / scale + _NEAREST)
        tau = fixed_tau if fixed_tau else scale * math.exp(terms.heat + terms.growth * log_x[r])
        trust = 0.0 if fixed_tau else terms.trust
        for i in usable:
            votes[r, i] = math.exp((nearest - distances[r, i]) / tau + trust * max(base[r, i], _LEAST_BASE))
        votes[r] /= votes[r].sum()
    summed = shares(values, votes)
    for r in range(len(values)):
        if np.isnan(log_x[r]):
            continue
        odds = terms.bias + terms.distance * log_x[r] + terms.agreement * summed[r].max()
        odds += terms.confidence * math.exp(confidence[r]) + terms.coverage * math.log(coverage[r] + _LEAST_COVERAGE)
        weights[r] = fixed_weight if fixed_weight >= 0 else _MOST_WEIGHT / (1 + math.exp(-odds))
    return votes, weights


@kernel
def _blend(
    values: np.ndarray, base: np.ndarray, votes: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    memory, mixed = shares(values, votes).astype(np.float32), np.full(values.shape, -np.inf, np.float32)
    for r, weight in enumerate(weights):
        for i in range(values.shape[1]):
            if values[r, i] >= 0:
                mixed[r, i] = np.log(weight * memory[r, i] + (1 - weight) * math.exp(np.float64(base[r, i])))
    return memory, mixed, np.log(1 - weights).astype(np.float32)
