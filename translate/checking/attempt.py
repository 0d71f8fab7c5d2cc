"""One try at translating a piece, and the faults that show in it."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np

from translate.decoding.hypotheses import Hypothesis
from translate.decoding.scheduling import Decoded
from translate.models.model import Model, Piece
from translate.retrieval.memory import Memory
from translate.text import MASK, checks, is_spaced_script

# Usual lengths lie within this factor of the expected one, once both are padded by a few tokens for short texts.
_LENGTH_FACTOR, _LENGTH_PADDING = 1.8, 6
_UNLIKELY = -2.0  # A log-probability. On dev data, one retried sentence in 40 has such a token inside a word.


@dataclass(frozen=True)
class Attempt:
    piece: Piece
    decoded: Decoded
    hypothesis: Hypothesis
    text: str | None  # None if its placeholders cannot be repaired.
    flags: frozenset[str]
    wrong_numbers: int
    unusable: bool  # Empty, looping, cut off or beyond repair.
    suspect: bool = False  # It may be the translation of a stored source.
    coins: bool = False  # Pressure has made it build a word that neither the network nor the memory knows.

    @classmethod
    def of(cls, model: Model, memory: Memory, piece: Piece, decoded: Decoded, hypothesis: Hypothesis) -> Self:
        seen = piece.masked.text if piece.masked else piece.text
        output = model.codec.decode(hypothesis.tokens, attested=(match.target for match in decoded.matches))
        text = piece.masked.repair(output) if piece.masked else output
        wrong = checks.wrong_numbers(piece.text, text) if text else 0
        short, looping = hypothesis.cut or checks.is_empty(seen, output), checks.loops(seen, output)
        expected = (memory.fitted.length_ratio or 1) * piece.source.size
        ratio = (len(hypothesis.tokens) + _LENGTH_PADDING) / (expected + _LENGTH_PADDING)
        failed = {
            "numbers": wrong > 0,
            "placeholders": text is None or bool(piece.masked and _masks(output) != _masks(seen)),
            "length": short or not 1 / _LENGTH_FACTOR < ratio < _LENGTH_FACTOR,
            "repetition": looping,
            "untranslated": checks.is_untranslated(piece.text, text or ""),
        }
        flags = frozenset(name for name, found in failed.items() if found)
        return cls(piece, decoded, hypothesis, text, flags, wrong, unusable=short or looping or text is None)

    @property
    def faults(self) -> tuple[int, int, int, int]:
        """The gravest first. Text that stays as it is may well be right, so that is only reported."""
        return (
            self.unusable,
            self.suspect,
            self.wrong_numbers,
            len(self.flags - {"untranslated", "numbers"}) + self.coins,
        )


def coins(model: Model, found: Hypothesis) -> bool:
    """Whether a word goes on with a token that is unlikely by the mixture, and is not the network's favourite."""
    for at in np.flatnonzero((found.mixed < _UNLIKELY) & (found.favourites != found.tokens)):
        before, after = (model.codec.decode(found.tokens[:end]) for end in (at, at + 1))
        if is_spaced_script(before[-1:]) and re.fullmatch(r"[^\W\d]([^\W\d]|-)", after[len(before) - 1 :][:2]):
            return True
    return False


def _masks(text: str) -> Counter[str]:
    return Counter(MASK.findall(text))
