"""Finished translations as tokens, with the evidence for each."""

from typing import NamedTuple

import numpy as np

from kvstore.kernels.compiling import kernel
from translate.networks.interface import Tokens

from .guide import Guide, Mixture
from .scores import Scores
from .selection import COLUMN, ROW, TOKEN

# One token of a beam. `place` is that of the nearest neighbour with this value, or -1.
_FLOATS = "base", "mixed", "memory", "weight", "distance", "favourite_base"
TRACE = np.dtype([*((name, "i8") for name in ("token", "place", "favourite")), *((name, "f4") for name in _FLOATS)])


class Hypothesis(NamedTuple):
    """Every array has an entry for each token. A token that the checkpoint forces has probability 1."""

    score: float  # By which the beam ranks it: its log-probability over length ** length_penalty.
    tokens: Tokens  # After the forced prefix, and with the end token if there is one.
    cut: bool  # It reached the length limit.
    base: np.ndarray  # Log-probability by the network alone
    mixed: np.ndarray  # Log-probability by the mixture
    memory: np.ndarray  # Probability by the memory alone
    weight: np.ndarray  # The memory's share
    favourites: np.ndarray  # The token that the network alone would have taken,
    favourite_base: np.ndarray  # and its log-probability.
    # The nearest neighbour that has this token, if any has: its pair's id, its position there, and its distance.
    pairs: list[str | None]
    positions: np.ndarray
    distances: np.ndarray

    @classmethod
    def of(cls, score: float, trace: np.ndarray, cut: bool, guide: Guide | None) -> "Hypothesis":
        found = trace["place"] >= 0
        pairs, positions = np.full(len(trace), None), np.full(len(trace), -1)
        if guide and found.any():
            pairs[found], positions[found] = guide.origins(trace["place"][found])
        return cls(
            score=score,
            tokens=trace["token"].tolist(),
            cut=cut,
            base=trace["base"],
            mixed=trace["mixed"],
            memory=trace["memory"],
            weight=trace["weight"],
            favourites=trace["favourite"],
            favourite_base=trace["favourite_base"],
            pairs=pairs.tolist(),
            positions=positions,
            distances=trace["distance"],
        )


def traced(past: np.ndarray, picks: np.ndarray, mixture: Mixture, scores: Scores) -> np.ndarray:
    """(R, T) traces -> (P, T + 1): for each pick among `mixture.candidates`, its row's trace and its own evidence."""
    trace = np.empty((len(picks), past.shape[1] + 1), TRACE)
    _trace(
        trace,
        past,
        picks,
        scores.top,
        scores.tokens,
        *mixture.neighbours,
        mixture.weight,
        mixture.memory,
        mixture.mixed,
        mixture.keep,
    )
    return trace


@kernel
def _trace(
    trace: np.ndarray,
    past: np.ndarray,
    picks: np.ndarray,
    top: np.ndarray,
    top_tokens: np.ndarray,
    distances: np.ndarray,
    values: np.ndarray,
    places: np.ndarray,
    base: np.ndarray,
    weight: np.ndarray,
    memory: np.ndarray,
    mixed: np.ndarray,
    keep: np.ndarray,
) -> None:
    k = values.shape[1]
    for at in range(len(picks)):
        row, column, last = picks[at, ROW], picks[at, COLUMN], trace[at, -1]
        for step in range(past.shape[1]):
            trace[at, step] = past[row, step]
        last.token, last.place = picks[at, TOKEN], -1
        last.favourite, last.favourite_base = top_tokens[row, 0], top[row, 0]
        last.base = last.mixed = last.memory = last.weight = last.distance = 0
        if column >= k:
            last.base, last.weight = top[row, column - k], weight[row]
            last.mixed = last.base + keep[row]
        elif column >= 0:
            last.base, last.mixed, last.memory = base[row, column], mixed[row, column], memory[row, column]
            last.weight, last.place, last.distance = weight[row], places[row, column], distances[row, column]
