"""A guide for further attempts, which steers the beam towards what only the source says."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from translate.decoding.guide import Mixture, Rows
from translate.decoding.scores import Scores
from translate.models.codec import Source
from translate.models.model import Model
from translate.networks.interface import Network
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
    """Steps the network on the rivals too, with the same tokens, and gives the mixture's candidates a bonus."""

    def __init__(self, subsets: Subsets, model: Model, network: Network, cautions: Sequence[Caution]) -> None:
        self._subsets, self._codec = subsets, model.codec
        self._contrast, self._distrust, self._owed = np.array([caution.pressure for caution in cautions]).T
        self._copies = model.as_targets([caution.numbers_of or "" for caution in cautions])
        # As the network writes them: with the digits of masks, and without those of the placeholders.
        self._texts = [None if c.numbers_of is None else model.piece(c.numbers_of).seen for c in cautions]
        rivals = [rival for caution in cautions for rival in caution.rivals]
        self._sentences = np.repeat(np.arange(len(cautions)), [len(caution.rivals) for caution in cautions])
        self._starts = np.array([rival.prefix[-1] for rival in rivals])
        self._stepper = network.stepper()
        self._twins = {(at, b""): at for at in range(len(rivals))}  # The stepper's rows, by rival and tokens written.
        if rivals:
            self._stepper.admit(network.read([rival.tokens for rival in rivals]))
            for forced in np.array([rival.prefix[:-1] for rival in rivals]).T:
                self._stepper.step(forced.copy())

    def plan(self, sentences: np.ndarray, upload: Upload) -> Finder:
        return self._subsets.plan(sentences, upload)

    def consult(self, rows: Rows) -> Mixture:
        mixture = self._subsets.consult(rows)
        tokens = mixture.candidates(rows.scores)[0]  # (R, C)
        base = np.concatenate([mixture.neighbours.base, rows.scores.top], 1).clip(_NEVER)
        own = rows.sentences[:, None]
        lead = (self._by_rivals(rows, tokens) - base).clip(-_MOST_LEAD, _MOST_LEAD)
        bonus = np.nan_to_num(self._distrust[own] * base - self._contrast[own] * lead).astype(np.float32)
        for row, column in np.argwhere(self._codec.digits.take(tokens, mode="clip") & (tokens >= 0)).tolist():
            bonus[row, column] += self._for_digits(rows.sentences[row], tokens[row, column], rows.written[row])
        return mixture._replace(bonus=bonus)

    def origins(self, places: np.ndarray) -> tuple[list[str], np.ndarray]:
        return self._subsets.origins(places)

    def _by_rivals(self, rows: Rows, tokens: np.ndarray) -> np.ndarray:
        """(R, C) each token's largest log-probability given any of its row's rivals; NaN where there is none."""
        found = np.full(tokens.shape, np.nan, np.float32)
        rivals, own = np.nonzero(self._sentences[:, None] == rows.sentences)  # A twin row for each of these.
        if len(rivals):
            written = rows.written[own]
            twins = list(zip(rivals.tolist(), written, strict=True))
            self._stepper.keep(np.array([self._twins[rival, past[:-1].tobytes()] for rival, past in twins]))
            self._twins = {(rival, past.tobytes()): at for at, (rival, past) in enumerate(twins)}
            last = self._codec.alphabet.fed(written[:, -1]) if written.size else self._starts[rivals]
            scores = Scores.of(self._stepper.step(last)[1], unknown=self._codec.alphabet.unknown)
            np.fmax.at(found, own, scores.at(tokens[own]))
        return found

    def _for_digits(self, sentence: int, token: int, written: np.ndarray) -> float:
        text = self._texts[sentence]
        if text is None:
            return 0.0
        # Counted by the digit, because a number may be cut into tokens in more than one way.
        runs = [run for value in [*written.tolist(), token] for run in self._codec.digit_runs.get(value, ())]
        excess = Counter("".join(runs)) - Counter(text)
        own = self._codec.digit_runs[token]
        if any(run not in text or not excess.keys().isdisjoint(run) for run in own):
            return -_FOREIGN_DIGITS
        return self._owed[sentence] * (self._copies[sentence].count(token) > np.count_nonzero(written == token))
