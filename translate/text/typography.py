"""How a memory sets its punctuation, which a model's tokenizer cannot tell apart or the model does not know."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from .cuts import spliced
from .patterns import shadow

_SPACE = "[ \u00a0\u202f\u2009]"
_WORD_END, _WORD_START = r"[\w\ufffc)\]»”\"']", r"[\w\ufffc(\[]"
# Each group is a choice that a house style makes. They are applied in this order.
_CHOICES = {
    name: re.compile(pattern)
    for name, pattern in {
        "quotes": rf"(?<![\w\ufffc])([\"„“»«](?={_WORD_START})|«{_SPACE})[^\"„“”»«\n]{{1,200}}?(?<!\s)"
        rf"([\"“”«»]|{_SPACE}»)(?!\w)",
        "colon": rf"(?<={_WORD_END})({_SPACE}?):(?=\s|$)",
        "tall marks": rf"(?<={_WORD_END})({_SPACE}?)[;!?](?=\s|$)",
        "percent": rf"(?<=\d)({_SPACE}?)%(?=[\s.,)]|$)",
        "unit": rf"(?<=\d)({_SPACE})(?=[€$£°]|[kKMGTmcµ]i?[Bogml]\b)",
        "apostrophe": r"(?<=[^\W\d])(['’])(?=[^\W\d]|\ufffc)",
        "ellipsis": r"(?<=[\w\ufffc\s])(\.\.\.|…)(?=\s|$)",
        "space before an ellipsis": rf"(?<=[\w\ufffc])({_SPACE}?)(?:\.\.\.|…)$",
    }.items()
}
_AGREEING = 0.7  # The share of its cases that makes a way of writing a habit.

Habits = Mapping[str, tuple[str, ...] | None]  # None where the texts disagree.


@functools.lru_cache(maxsize=1 << 14)  # Every commit of a store has its texts read again.
def _ways(text: str) -> tuple[tuple[str, tuple[str, ...]], ...]:
    prose = shadow(text)
    return tuple((name, found.groups()) for name, choice in _CHOICES.items() for found in choice.finditer(prose))


def has_choices(text: str) -> bool:
    return bool(_ways(text))


def habits(texts: Iterable[str]) -> Habits:
    counts: dict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
    for text in texts:
        for name, way in _ways(text):
            counts[name][way] += 1
    usual = {name: (own.most_common(1)[0], own.total()) for name, own in counts.items() if own}
    return {name: way if count >= _AGREEING * total else None for name, ((way, count), total) in usual.items()}


def typeset(text: str, styles: Sequence[Habits]) -> str:
    """Each choice follows the first of the styles that has met it."""
    prose = shadow(text)
    for name, choice in _CHOICES.items():
        if way := next((style[name] for style in styles if name in style), None):
            edits = [(found.span(at), new) for found in choice.finditer(prose) for at, new in enumerate(way, 1)]
            text, prose = spliced(text, edits), spliced(prose, edits)
    return text
