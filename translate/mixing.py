"""Mixing the memory's distribution into the model's. Only the k neighbours' entries of a row are touched."""

import math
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

    @classmethod
    def of(cls, distances: torch.Tensor, values: torch.Tensor, scores: Scores) -> "Evidence":
        return cls(distances.cpu().numpy(), values.cpu().numpy(), scores.at(values), scores.top[:, 0].copy())


class Mixture(NamedTuple):
    weight: np.ndarray  # (R,) lambda
    values: np.ndarray  # (R, k)
    memory: (
        np.ndarray
    )  # (R, k) the memory's probability of each value, summed over the neighbours that have it
    mixed: np.ndarray  # (R, k) log-probability of each value; -inf for padding and banned tokens
    keep: np.ndarray  # (R,) log(1 - lambda), which every other token's log-probability gains

    def candidates(self, tokens: np.ndarray, top: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The neighbours' values, then the model's best tokens: the mixture's best are among them."""
        return np.concatenate([self.values, tokens], 1), np.concatenate(
            [self.mixed, top + self.keep[:, None]], 1
        )

    def log_probability(self, tokens: np.ndarray, model: np.ndarray) -> np.ndarray:
        """Of one token a row, given the model's log-probability of it."""
        return np.maximum(
            np.where(self.values == tokens[:, None], self.mixed, -np.inf).max(1), model + self.keep
        )

    def dense(self, scores: Scores) -> torch.Tensor:
        """(R, V) log-probabilities."""
        shift, values, mixed = (
            torch.from_numpy(x).to(scores.logits.device)
            for x in (self.keep - scores.norms, self.values, self.mixed)
        )
        return (scores.logits + shift[:, None]).scatter_reduce_(1, values.clamp(min=0), mixed, "amax")


PRIOR = (-2.5, 0.0, -3.0, -1.5, 0.0, 1.0, 0.0, 0.0)


@dataclass(frozen=True)
class Mixer:
    scale: float = 1.0
    coefficients: tuple[float, ...] = PRIOR
    weight: float | None = None
    temperature: float | None = None

    def __call__(self, evidence: Evidence) -> Mixture:
        weight = -1.0 if self.weight is None else float(self.weight)
        terms = np.array(self.coefficients)
        weights, memory, mixed, keep = _mix(
            *evidence, terms, float(self.scale), weight, float(self.temperature or 0)
        )
        return Mixture(weights, evidence.values, memory, mixed, keep)


@njit(nogil=True, cache=True)
def _mix(distances, values, model, confidence, terms, scale, fixed, temperature):
    rows, k = values.shape
    weights, keep = np.zeros(rows, np.float32), np.zeros(rows, np.float32)
    memory, mixed = np.zeros((rows, k), np.float32), np.full((rows, k), -np.inf, np.float32)
    votes = np.zeros(values.max() + 2 if values.size else 0)
    tau = temperature or scale * math.exp(terms[0])
    trust = 0.0 if temperature else terms[1]
    for r in range(rows):
        nearest, mass = np.inf, 0.0
        for i in range(k):
            if values[r, i] >= 0 and model[r, i] > -np.inf:
                nearest = min(nearest, distances[r, i])
                vote = math.exp((nearest - distances[r, i]) / tau + trust * max(model[r, i], -30.0))
                votes[values[r, i]] += vote
                mass += vote
        if mass == 0:
            continue
        agreement = support = 0.0
        for i in range(k):
            memory[r, i] = votes[values[r, i]] / mass
            if memory[r, i] > agreement:
                agreement, support = memory[r, i], max(model[r, i], -30.0)
        x = nearest / scale
        odds = (
            terms[2]
            + terms[3] * math.log(x + 1e-3)
            + terms[4] * x
            + terms[5] * agreement
            + terms[6] * math.exp(confidence[r])
            + terms[7] * support
        )
        weight = fixed if fixed >= 0 else 0.999 / (1 + math.exp(-odds))
        weights[r], keep[r] = weight, np.log(1 - weight)
        for i in range(k):
            votes[values[r, i]] = 0
            if memory[r, i] > 0:
                mixed[r, i] = np.log(weight * memory[r, i] + (1 - weight) * math.exp(np.float64(model[r, i])))
    return weights, memory, mixed, keep
