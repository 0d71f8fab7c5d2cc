"""One try at translating a piece, and the faults that show in it."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from translate.decoding.hypotheses import Hypothesis
from translate.decoding.scheduling import Decoded
from translate.models.model import Model, Piece
from translate.retrieval.memory import Memory
from translate.text import checks, is_spaced_script

# Usual lengths lie within this factor of the expected one, once both are padded by a few tokens for short texts.
_LENGTH_FACTOR, _LENGTH_PADDING = 1.8, 6
_OPPOSED = -0.3  # Nats. A token that the mixture makes so much less likely was written against the memory.
_WORD = re.compile(r"[^\W\d]+(?:-[^\W\d]*)*")


@dataclass(frozen=True)
class Attempt:
    piece: Piece
    decoded: Decoded
    hypothesis: Hypothesis
    text: str | None  # None if its placeholders cannot be repaired.
    flags: frozenset[str]
    wrong_numbers: int
    unusable: bool  # Empty, looping, cut off or beyond repair.
    coins: bool = False  # Pressure has made it build a word that neither the network nor the memory knows.

    @classmethod
    def of(
        cls, model: Model, memory: Memory, piece: Piece, decoded: Decoded, hypothesis: Hypothesis, counted: str
    ) -> Self:
        """Its numbers are counted against those of `counted`, and flagged against the source's."""
        seen = piece.seen
        output = model.codec.decode(hypothesis.tokens, attested=(match.target for match in decoded.matches))
        output = model.respelled(output, ((match.source, match.target) for match in decoded.matches), seen)
        text = piece.masked.repair(output) if piece.masked else output
        wrong = checks.wrong_numbers(counted, text) if text else 0
        short, looping = hypothesis.cut or checks.is_empty(seen, output), checks.loops(seen, output)
        expected = (memory.fitted.length_ratio or 1) * piece.source.size
        ratio = (len(hypothesis.tokens) + _LENGTH_PADDING) / (expected + _LENGTH_PADDING)
        failed = {
            "numbers": bool(wrong if counted == piece.text else text and checks.wrong_numbers(piece.text, text)),
            "placeholders": text is None or bool(piece.masked and not piece.masked.has_masks(output)),
            "length": short or not 1 / _LENGTH_FACTOR < ratio < _LENGTH_FACTOR,
            "repetition": looping,
            "untranslated": checks.is_untranslated(piece.text, text or ""),
        }
        flags = frozenset(name for name, found in failed.items() if found)
        return cls(piece, decoded, hypothesis, text, flags, wrong, unusable=short or looping or text is None)

    @property
    def suspect(self) -> bool:
        """Whether it may be the translation of a stored source."""
        return "meaning" in self.flags

    @property
    def faults(self) -> tuple[int, int, int, int]:
        """The gravest first. Text that stays as it is may well be right, so that is only reported."""
        return (
            self.unusable,
            self.suspect,
            self.wrong_numbers,
            len(self.flags - {"untranslated", "numbers", "meaning"}) + self.coins,
        )


def coins(model: Model, attempt: Attempt) -> bool:
    """Whether a word that the memory lacks begins against the memory, and goes on against the network."""
    found, text = attempt.hypothesis, model.codec.decode(attempt.hypothesis.tokens)
    ends = np.array([len(model.codec.decode(found.tokens[: at + 1])) for at in range(len(found.tokens))])
    known = " ".join([attempt.piece.text, *(match.target for match in attempt.decoded.matches)])
    for word in _WORD.finditer(text):
        own = slice(*np.searchsorted(ends, [word.start() + 1, word.end()]) + np.array([0, 1]))
        gains, odd = found.mixed[own] - found.base[own], (found.favourites[own] != found.tokens[own])[1:]
        spliced = gains[0] < _OPPOSED and odd.any()
        if spliced and is_spaced_script(word[0][0]) and word[0] not in known:
            return True
    return False
