"""What can be seen to be wrong with a translation from its text alone, in any language."""

import re
import unicodedata
from collections import Counter
from typing import NamedTuple

from .patterns import shadow
from .words import is_word, words

_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_SMALL = re.compile(r"(?<!\d)(?<!\d[.,])\d\d?(?![.,]?\d)")  # Larger numbers are seldom written as words.
_THOUSANDS = re.compile(r"(?<!\d)(?!0)\d{1,3}(?:[ ,.']\d{3}(?!\d))+")
_LONGEST_PERIOD = 24  # Words in a phrase whose repetition is looked for.
_LONG_PHRASE = 5  # From so many words on, saying a phrase twice in a row is a loop. Shorter ones need three times.
_FEW_WORDS = 2  # Up to so many, such as a name or "OK", may well be the same in both languages.


class Gap(NamedTuple):
    """How two texts' numbers differ."""

    missing: int
    extra: int


def number_gap(source: str, output: str) -> Gap:
    """Separators, leading zeros and the digits' script may differ, and a date or a list may be regrouped."""
    texts = [unicodedata.normalize("NFKC", text) for text in (source, output)]
    return min(_gap(*texts), _gap(*(_THOUSANDS.sub(_ungrouped, text) for text in texts)), key=sum)


def wrong_numbers(source: str, output: str) -> int:
    return sum(number_gap(source, output))


def without_worded(source: str, stored_source: str, stored_target: str) -> str:
    """The source less each small number that a stored pair has too, and translates without digits."""
    worded = Counter(_SMALL.findall(stored_source)) - Counter(_SMALL.findall(stored_target))

    def keep(number: re.Match[str]) -> str:
        worded[number[0]] -= 1
        return number[0] if worded[number[0]] < 0 else ""

    return _SMALL.sub(keep, source)


def _ungrouped(number: re.Match[str]) -> str:
    return re.sub(r"\D", "", number[0])


def _gap(source: str, output: str) -> Gap:
    ours, theirs = _numbers(source), _numbers(output)
    ours, theirs = ours - theirs, theirs - ours
    # Two decimals that differ are wrong even if they have the same runs of digits, as 1.5 and 5.1 do.
    strict = all(any(len(number) == 2 for number in side) for side in (ours, theirs))
    ours, theirs = (_in_runs(side, keep_decimals=strict) for side in (ours, theirs))
    return Gap((ours - theirs).total(), (theirs - ours).total())


def _numbers(text: str) -> Counter[tuple[str, ...]]:
    """Each as its runs of digits."""
    plain = re.sub(r"\d", lambda digit: str(int(digit[0])), text)
    found = (re.findall(r"\d+", number) for number in _NUMBER.findall(plain))
    return Counter((first.lstrip("0"), *rest) for first, *rest in found)


def _in_runs(numbers: Counter[tuple[str, ...]], keep_decimals: bool) -> Counter[tuple[str, ...]]:
    whole = Counter[tuple[str, ...]](
        {number: count for number, count in numbers.items() if keep_decimals and len(number) == 2}
    )
    return whole + Counter((run.lstrip("0"),) for number in (numbers - whole).elements() for run in number)


def is_empty(source: str, output: str) -> bool:
    """Whether nothing is left of the source's letters and digits."""
    return not output.strip() or (any(map(str.isalnum, source)) and not any(map(str.isalnum, output)))


def loops(source: str, output: str) -> bool:
    """Whether the output repeats itself well beyond what the source does."""
    excess = _repeated(output, loops_only=True)
    return excess > 0 and excess > 2 * _repeated(source, loops_only=False) + 2


def _repeated(text: str, loops_only: bool) -> int:
    """The most words in a row that repeat the phrase just before them."""
    found, most = [word for word in words(text) if is_word(word)], 0
    for period in range(1, min(_LONGEST_PERIOD, len(found) // 2) + 1):
        run, least = 0, 2 * period if loops_only and period < _LONG_PHRASE else period
        for word, earlier in zip(found[period:], found, strict=False):
            run = run + 1 if word == earlier else 0
            most = max(most, run) if run >= least else most
    return most


def is_untranslated(source: str, output: str) -> bool:
    ours, theirs = ([word for word in words(shadow(text, " ")) if word[0].isalpha()] for text in (source, output))
    return len(ours) > _FEW_WORDS and ours == theirs
