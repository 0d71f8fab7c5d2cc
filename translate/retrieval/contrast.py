"""A guide for further attempts, which steers the beam towards what only the source says."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from translate.decoding.guide import Mixture, Rows
from translate.decoding.scores import Scores
from translate.models.codec import Source
from translate.models.model import Model
from translate.networks.transfers import Upload

from .subsets import Finder, Subsets

_MOST_LEAD = 8.0  # Nats, either way. Without a bound, a beam would write for the reward alone.
_FOREIGN_DIGITS = 10.0  # What digits cost that the source has no more of: more than the memory can add to any token.
_NEVER = -1e4  # Stands for the logarithm of 0.


class Pressure(NamedTuple):
    contrast: float = 0.0  # Nats that a token loses for each by which a rival makes it likelier, and the reverse.
    distrust: float = 0.0  # Where there are rivals, its base log-probability counts this much more.
    owed_digits: float = 0.0  # Nats that digits gain which the source has and the translation still lacks.


class Caution(NamedTuple):
    """What a sentence is to beware of."""

    pressure: Pressure
    rivals: Sequence[Source] = ()  # Stored sources that it must not be taken for.
    numbers_of: str | None = None  # Its digits must be this text's.


class Contrast:
    """Gives the mixture's candidates a bonus, by what their rows' twins make of them."""

    def __init__(self, subsets: Subsets, model: Model, cautions: Sequence[Caution]) -> None:
        self._subsets, self._codec = subsets, model.codec
        self._contrast, self._distrust, self._owed = np.array([caution.pressure for caution in cautions]).T
        self._copies = model.as_targets([caution.numbers_of or "" for caution in cautions])
        # As the network writes them: with the digits of masks, and without those of the placeholders.
        self._texts = [None if c.numbers_of is None else model.piece(c.numbers_of).seen for c in cautions]
        self._counted = np.array([text is not None for text in self._texts])

    def plan(self, sentences: np.ndarray, upload: Upload) -> Finder:
        return self._subsets.plan(sentences, upload)

    def consult(self, rows: Rows) -> Mixture:
        mixture = self._subsets.consult(rows)
        tokens = mixture.candidates(rows.scores)[0]  # (R, C)
        base = np.concatenate([mixture.neighbours.base, rows.scores.top], 1).clip(_NEVER)
        own = rows.sentences[:, None]
        lead = (self._by_rivals(rows, tokens) - base).clip(-_MOST_LEAD, _MOST_LEAD)
        bonus = np.nan_to_num(self._distrust[own] * base - self._contrast[own] * lead).astype(np.float32)
        digits = self._codec.digits.take(tokens, mode="clip") & (tokens >= 0) & self._counted[own]
        for row in np.flatnonzero(digits.any(1)).tolist():
            offered = tokens[row, digits[row]].tolist()
            bonus[row, digits[row]] += self._for_digits(rows.sentences[row], offered, rows.written[row].tolist())
        return mixture._replace(bonus=bonus)

    def origins(self, places: np.ndarray) -> tuple[list[str], np.ndarray]:
        return self._subsets.origins(places)

    def _by_rivals(self, rows: Rows, tokens: np.ndarray) -> np.ndarray:
        """(R, C) each token's largest log-probability given any of its row's rivals; NaN where there is none."""
        found = np.full(tokens.shape, np.nan, np.float32)
        if rows.twins:
            scores = Scores.of(rows.twins.logits, unknown=self._codec.alphabet.unknown)
            np.fmax.at(found, rows.twins.rows, scores.at(tokens[rows.twins.rows]))
        return found

    def _for_digits(self, sentence: int, offered: list[int], written: list[int]) -> list[float]:
        text, runs = self._texts[sentence] or "", self._codec.digit_runs
        # Counted by the digit, because a number may be cut into tokens in more than one way.
        spent = "".join(run for token in written if token in runs for run in runs[token])

        @functools.cache
        def bonus(token: int) -> float:
            own = "".join(runs[token])
            if any(run not in text for run in runs[token]) or any((spent + own).count(d) > text.count(d) for d in own):
                return -_FOREIGN_DIGITS
            return self._owed[sentence] * (self._copies[sentence].count(token) > written.count(token))

        return list(map(bonus, offered))
