"""Finished translations as tokens, with the evidence for each."""

from typing import NamedTuple

import numpy as np

from translate.networks.interface import Tokens

from .guide import Guide, Mixture
from .scores import Scores

# One token of a beam. `place` is that of the nearest neighbour with this value, or -1.
TRACE = np.dtype(
    [("token", "i8"), ("place", "i8"), *((name, "f4") for name in ("base", "mixed", "memory", "weight", "distance"))],
    align=True,
)


class Hypothesis(NamedTuple):
    """Every array has an entry for each token. A token that the checkpoint forces has probability 1."""

    score: float  # By which the beam ranks it: its log-probability over length ** length_penalty.
    tokens: Tokens  # After the forced prefix, and with the end token if there is one.
    cut: bool  # It reached the length limit.
    base: np.ndarray  # Log-probability by the network alone
    mixed: np.ndarray  # Log-probability by the mixture
    memory: np.ndarray  # Probability by the memory alone
    weight: np.ndarray  # The memory's share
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
            pairs=pairs.tolist(),
            positions=positions,
            distances=trace["distance"],
        )


def traced(mixture: Mixture, scores: Scores, rows: np.ndarray, columns: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """The evidence for chosen entries of `mixture.candidates`. Column -1 is a forced token."""
    trace, neighbours = np.zeros(len(rows), TRACE), mixture.neighbours
    trace["token"], trace["place"] = tokens, -1
    k = neighbours.values.shape[1]
    at = np.flatnonzero(columns >= k)
    trace["base"][at] = scores.top[rows[at], columns[at] - k]
    trace["mixed"][at] = trace["base"][at] + mixture.keep[rows[at]]
    trace["weight"] = mixture.weight[rows] * (columns >= 0)
    at = np.flatnonzero((columns >= 0) & (columns < k))
    cells = rows[at], columns[at]
    recalled = {"place": neighbours.places, "distance": neighbours.distances, "base": neighbours.base}
    for name, array in (recalled | {"mixed": mixture.mixed, "memory": mixture.memory}).items():
        trace[name][at] = array[cells]
    return trace
