"""How good a translation is likely to be: an estimate of its chrF against a human's, from 0 to 1."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from translate.text import similarity

if TYPE_CHECKING:
    from translate.decoding.scheduling import Decoded

    from .attempt import Attempt

_LEAST = -10.0  # Log-probabilities count down to this.


class Signs(NamedTuple):
    bias: float
    mean: float  # The tokens' mean log-probability by the mixture,
    lowest: float  # their lowest,
    base: float  # and their mean by the network alone.
    sure: float  # The share of tokens that the mixture gives over 90%.
    recalled: float  # The memory's mean probability of them.
    weight: float  # Its mean share.
    match: float  # The nearest source's similarity.
    coverage: float
    size: float  # log of the number of tokens.
    copied: float  # The share of the tokens that the source has too.
    agreement: float  # Similarity to the beam's other hypotheses.
    flagged: float


# Of the log-odds. `python -m benchmarks.prior confidence` fits them, on dev data in and out of domain.
WEIGHTS = Signs(
    bias=-0.59,
    mean=1.84,
    lowest=0.02,
    base=0.23,
    sure=0.6,
    recalled=0.07,
    weight=0.86,
    match=0.37,
    coverage=0.08,
    size=0.09,
    copied=-0.26,
    agreement=0.57,
    flagged=-0.88,
)


def signs(attempt: "Attempt", decoded: "Decoded") -> Signs:
    """`decoded` is what the piece's first attempt found in the memory."""
    found, source = attempt.hypothesis, attempt.piece.source
    mixed, own = found.mixed.clip(_LEAST), set(source.tokens)
    others = [similarity(found.tokens, other.tokens) for other in attempt.decoded.hypotheses if other is not found]
    return Signs(
        bias=1.0,
        mean=mixed.mean(),
        lowest=mixed.min(),
        base=found.base.clip(_LEAST).mean(),
        sure=(mixed > math.log(0.9)).mean(),
        recalled=found.memory.mean(),
        weight=found.weight.mean(),
        match=max((match.similarity for match in decoded.matches), default=0.0),
        coverage=decoded.coverage,
        size=math.log(len(found.tokens)),
        copied=sum(token in own for token in found.tokens) / len(found.tokens),
        agreement=max(others, default=1.0),
        flagged=bool(attempt.flags),
    )


def confidence(attempt: "Attempt", decoded: "Decoded") -> float:
    return round(1 / (1 + math.exp(-np.dot(WEIGHTS, signs(attempt, decoded)))), 3)
