"""Mixing the memory's distribution into the base one. Only the k neighbours' entries of a row are touched."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numba import njit

from translate.decoding.guide import Mixture, Neighbours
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


@dataclass(frozen=True)
class Mixer:
    scale: float = 1.0
    terms: Terms = field(default_factory=Terms)
    weight: float | None = None  # Fixes lambda.
    temperature: float | None = None  # Fixes tau, and leaves the votes to distance alone.

    def __call__(self, evidence: Evidence) -> Mixture:
        found = evidence.neighbours
        weight, memory, mixed, keep = _mix(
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
        return Mixture(found, weight, memory, mixed, keep)


@njit(nogil=True, cache=True)
def _mix(
    distances: np.ndarray,
    values: np.ndarray,
    base: np.ndarray,
    confidence: np.ndarray,
    coverage: np.ndarray,
    terms: Terms,
    scale: float,
    fixed_weight: float,
    fixed_tau: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    rows, k = values.shape
    weights, keep = np.zeros(rows, np.float32), np.zeros(rows, np.float32)
    memory, mixed = np.zeros((rows, k), np.float32), np.full((rows, k), -np.inf, np.float32)
    votes = np.empty(values.max() + 1)  # By token. Only the neighbours' entries are ever used.
    for r in range(rows):
        usable = np.flatnonzero((values[r] >= 0) & (base[r] > -np.inf))  # A banned token gets no vote.
        if not len(usable):
            continue
        nearest, mass = distances[r, usable[0]], 0.0
        log_x = math.log(nearest / scale + _NEAREST)
        tau = fixed_tau if fixed_tau else scale * math.exp(terms.heat + terms.growth * log_x)
        trust = 0.0 if fixed_tau else terms.trust
        for i in usable:
            votes[values[r, i]] = 0
        for i in usable:
            vote = math.exp((nearest - distances[r, i]) / tau + trust * max(base[r, i], _LEAST_BASE))
            votes[values[r, i]] += vote
            mass += vote
        for i in usable:
            memory[r, i] = votes[values[r, i]] / mass
        odds = terms.bias + terms.distance * log_x + terms.agreement * memory[r].max()
        odds += terms.confidence * math.exp(confidence[r]) + terms.coverage * math.log(coverage[r] + _LEAST_COVERAGE)
        weight = fixed_weight if fixed_weight >= 0 else _MOST_WEIGHT / (1 + math.exp(-odds))
        weights[r], keep[r] = weight, np.log(1 - weight)
        for i in usable:
            mixed[r, i] = np.log(weight * memory[r, i] + (1 - weight) * math.exp(np.float64(base[r, i])))
    return weights, memory, mixed, keep
