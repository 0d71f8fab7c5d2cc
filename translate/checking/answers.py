"""What became of each sentence, as users get it."""

from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from translate.result import FLAGS, Nearest, Result

from .confidence import confidence

if TYPE_CHECKING:  # A stored translation needs none of the decoder.
    from translate.decoding.hypotheses import Hypothesis

    from .ladder import Case


class Answer(NamedTuple):
    source: str
    result: Result
    case: "Case | None" = None  # None for a stored translation, and for a text without words.

    @classmethod
    def of(cls, case: "Case", *, plain: bool) -> Self:
        """The `plain` mixture's output is delivered whatever its faults, as long as it has the placeholders."""
        source, best, first = case.piece.text, case.best, case.attempts[0].decoded
        match, nearest = 0, None
        if found := max(first.matches, key=lambda one: (one.similarity, one.source == source), default=None):
            match = 100 if found.source == source else min(99, round(100 * found.similarity))
            nearest = Nearest(found.id, found.source, found.target)
        if best.text is None or (best.unusable and not plain):
            flags = _ordered(best.flags - {"numbers", "meaning"} | {"untranslated"})
            return cls(source, Result(source, "source", match, nearest, 0.0, flags), case)
        trust, flags = confidence(best, first), _ordered(best.flags)
        result = Result(best.text, "adapted" if _is_adapted(best.hypothesis) else "model", match, nearest, trust, flags)
        return cls(source, result, case)


def _ordered(flags: frozenset[str]) -> tuple[str, ...]:
    return tuple(flag for flag in FLAGS if flag in flags)


def _is_adapted(found: "Hypothesis") -> bool:
    """Whether the memory at least doubled the probability of some token."""
    return bool((found.mixed - found.base).max() > np.log(2))
