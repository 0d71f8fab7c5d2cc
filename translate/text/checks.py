"""What can be seen to be wrong with a translation from its text alone, in any language."""

import re
from collections import Counter

from .patterns import PROTECTED
from .words import words

_THOUSANDS = re.compile(r"(?<=\d)[ ,.'\u00a0\u2009\u202f](?=\d{3}(?!\d))")
_LONGEST_PERIOD = 24  # Words in a phrase whose repetition is looked for.
_LONG_PHRASE = 5  # From so many words on, saying a phrase twice in a row is a loop. Shorter ones need three times.
_FEW_WORDS = 2  # Up to so many, such as a name or "OK", may well be the same in both languages.


def wrong_numbers(source: str, output: str) -> int:
    """How many numbers one has and the other lacks. Separators, leading zeros and the digits' script may differ."""

    def gap(one: str, other: str) -> int:
        ours, theirs = (Counter(map(_value, re.findall(r"\d+", text))) for text in (one, other))
        return (ours - theirs).total() + (theirs - ours).total()

    return min(gap(source, output), gap(_THOUSANDS.sub("", source), _THOUSANDS.sub("", output)))


def _value(digits: str) -> str:
    return "".join(str(int(digit)) for digit in digits).lstrip("0")


def is_empty(source: str, output: str) -> bool:
    """Whether nothing is left of the source's letters and digits."""
    return not output.strip() or (any(map(str.isalnum, source)) and not any(map(str.isalnum, output)))


def loops(source: str, output: str) -> bool:
    """Whether the output repeats itself well beyond what the source does."""
    excess = _repeated(output, loops_only=True)
    return excess > 0 and excess > 2 * _repeated(source, loops_only=False) + 2


def _repeated(text: str, loops_only: bool) -> int:
    """The most words in a row that repeat the phrase just before them."""
    found, most = [word for word in words(text) if word.isalnum()], 0
    for period in range(1, min(_LONGEST_PERIOD, len(found) // 2) + 1):
        run, least = 0, 2 * period if loops_only and period < _LONG_PHRASE else period
        for word, earlier in zip(found[period:], found, strict=False):
            run = run + 1 if word == earlier else 0
            most = max(most, run) if run >= least else most
    return most


def is_untranslated(source: str, output: str) -> bool:
    ours, theirs = ([word for word in words(PROTECTED.sub(" ", text)) if word.isalpha()] for text in (source, output))
    return len(ours) > _FEW_WORDS and ours == theirs
