"""Mixing the memory's distribution into the model's. Only the k neighbours' entries of a row are touched."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numba import njit

from .models.rules import Scores


class Evidence(NamedTuple):
    """What the weight is decided from, for R rows."""

    distances: np.ndarray  # (R, k) ascending
    values: np.ndarray  # (R, k); -1 is padding
    model: np.ndarray  # (R, k) the model's log-probability of each value
    confidence: np.ndarray  # (R,) the model's largest log-probability
    coverage: np.ndarray  # (R,) how much of the row's source its nearest stored sources contain


class Mixture(NamedTuple):
    weight: np.ndarray  # (R,) lambda
    values: np.ndarray  # (R, k)
    memory: np.ndarray  # (R, k) the memory's probability of each value, summed over the neighbours that have it
    mixed: np.ndarray  # (R, k) log-probability of each value; -inf for padding and banned tokens
    keep: np.ndarray  # (R,) log(1 - lambda), which every other token's log-probability gains

    def candidates(self, tokens: np.ndarray, top: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The neighbours' values, then the model's best tokens: the mixture's best are among them."""
        return np.concatenate([self.values, tokens], 1), np.concatenate([self.mixed, top + self.keep[:, None]], 1)

    def log_probability(self, tokens: np.ndarray, model: np.ndarray) -> np.ndarray:
        """Of one token a row, given the model's log-probability of it."""
        return np.maximum(np.where(self.values == tokens[:, None], self.mixed, -np.inf).max(1), model + self.keep)

    def dense(self, scores: Scores) -> torch.Tensor:
        """(R, V) log-probabilities."""
        shift, values, mixed = (
            torch.from_numpy(x).to(scores.logits.device) for x in (self.keep - scores.norms, self.values, self.mixed)
        )
        return (scores.logits + shift[:, None]).scatter_reduce_(
            1, values.clamp(0, scores.logits.shape[1] - 1), mixed, "amax"
        )


class Terms(NamedTuple):
    """The adaptive mixer's coefficients; x is the nearest distance over the store's scale.

    The defaults were fitted with t5-small on dev data, in and out of domain. Calibration starts from them.
    """

    # A neighbour's vote is exp(-distance / tau) * p_model(value) ** trust, with tau = scale * e ** heat * x ** growth.
    heat: float = -2.3
    growth: float = 0.5
    trust: float = 0.13
    # The log-odds of lambda: the bias, and each of the others times its feature.
    bias: float = -3.4
    distance: float = -1.3  # log x
    agreement: float = 2.9  # The share of the votes that the leading token has.
    confidence: float = -1.6  # The model's largest probability.
    coverage: float = 1.5  # log of the share of the source that its nearest stored sources contain.


@dataclass(frozen=True)
class Mixer:
    scale: float = 1.0
    terms: Sequence[float] = Terms()
    weight: float | None = None  # Fixes lambda.
    temperature: float | None = None  # Fixes tau, and leaves the votes to distance alone.

    def __call__(self, evidence: Evidence) -> Mixture:
        fixed = -1.0 if self.weight is None else float(self.weight), float(self.temperature or 0)
        weight, memory, mixed, keep = _mix(*evidence, Terms(*map(float, self.terms)), float(self.scale), *fixed)
        return Mixture(weight, evidence.values, memory, mixed, keep)


@njit(nogil=True, cache=True)
def _mix(
    distances: np.ndarray,
    values: np.ndarray,
    model: np.ndarray,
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
        usable = np.flatnonzero((values[r] >= 0) & (model[r] > -np.inf))  # A banned token gets no vote.
        if not len(usable):
            continue
        nearest, mass = distances[r, usable[0]], 0.0
        log_x = math.log(nearest / scale + 1e-4)
        tau = fixed_tau if fixed_tau else scale * math.exp(terms.heat + terms.growth * log_x)
        trust = 0.0 if fixed_tau else terms.trust
        for i in usable:
            votes[values[r, i]] = 0
        for i in usable:
            vote = math.exp((nearest - distances[r, i]) / tau + trust * max(model[r, i], -30.0))
            votes[values[r, i]] += vote
            mass += vote
        for i in usable:
            memory[r, i] = votes[values[r, i]] / mass
        odds = terms.bias + terms.distance * log_x + terms.agreement * memory[r].max()
        odds += terms.confidence * math.exp(confidence[r]) + terms.coverage * math.log(coverage[r] + 0.01)
        weight = fixed_weight if fixed_weight >= 0 else 0.999 / (1 + math.exp(-odds))
        weights[r], keep[r] = weight, np.log(1 - weight)
        for i in usable:
            mixed[r, i] = np.log(weight * memory[r, i] + (1 - weight) * math.exp(np.float64(model[r, i])))
    return weights, memory, mixed, keep
