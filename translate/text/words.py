"""Comparing two texts word by word, in any script."""

import functools
from collections.abc import Hashable, Sequence

import regex
from rapidfuzz.distance import LCSseq, Levenshtein

_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff"  # In these scripts each character counts as a word.
_SLOT = regex.compile(r"%(?:\(\w+\)|\d+\$)?[-#0+]?\d*(?:\.\d+)?[hlqz]*[a-zA-Z]|%\d|\{\w*\}")  # The common placeholders.
_WORD = regex.compile(rf"[^\W{_UNSPACED}]+|{_SLOT.pattern}|\S")  # Unlike `re`, it takes vowel signs for parts of words.
_FEW, _SHARED, _CONTAINED = 3, 0.5, 0.8  # Chosen on dev data.


def words(text: str) -> list[str]:
    """Words and punctuation marks, in lower case. A placeholder is one, and all are alike, as they are to a model."""
    found = _WORD.findall(text.lower())
    return ["%" if word[0] in "%{" and word[1:] else word for word in found] if "%" in text or "{" in text else found


def word_spans(text: str) -> list[tuple[int, int]]:
    """Where the `words` are."""
    return [word.span() for word in _WORD.finditer(text)]


def is_word(word: str) -> bool:
    """Whether one of `words` is not a punctuation mark."""
    return word[0].isalnum()


def similarity(one: Sequence[Hashable], other: Sequence[Hashable]) -> float:
    """1 less the edit distance over the longer one's length."""
    return Levenshtein.normalized_similarity(one, other)


def is_variant(one: list[str], other: list[str]) -> bool:
    """Whether one text could be an edit of the other: few words differ, half are shared, or one holds the other."""
    shorter, longer = sorted((len(one), len(other)))
    shared = LCSseq.similarity(one, other)
    return longer - shared <= _FEW or shared >= _SHARED * longer or shared >= max(_CONTAINED * shorter, _FEW)


def reverted(text: str, other: str, omit: bool = False) -> list[str]:
    """For each run of words in which two texts differ, the first with that run as the other has it, or without."""
    found = [list(_WORD.finditer(each)) for each in (text, other)]
    ours, theirs = (
        [word.start() for word in side] + [len(each)] for side, each in zip(found, (text, other), strict=True)
    )
    made, a, b = [], 0, 0
    for same in LCSseq.editops(*([words(word[0])[0] for word in side] for side in found)).as_matching_blocks():
        taken, given = text[ours[a] : ours[same.a]], "" if omit else other[theirs[b] : theirs[same.b]]
        if any(map(str.isalnum, taken + given)):
            made.append(_spliced(text[: ours[a]], given, text[ours[same.a] :]))
        a, b = same.a + same.size, same.b + same.size
    return made


def _spliced(*parts: str) -> str:
    """Joined, with a space wherever two words would run together."""
    return functools.reduce(lambda a, b: a + " " * bool(_WORD.fullmatch(a[-1:] + b[:1]) and a and b) + b, parts).strip()
