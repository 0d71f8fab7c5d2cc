"""The steps from a text to the sentences that a model gets, for queries and for stored pairs."""

import functools
from collections.abc import Callable

from . import icu, plain
from .cuts import Cut, Languages, Segment, Step
from .splitting import split


def sentences(segment: Segment, languages: Languages, fits: Callable[[str], bool] = lambda _: True) -> Cut:
    cut = split(segment.text, languages.source, fits)
    parts = [segment._replace(text=piece) for piece in cut.pieces]
    return Cut(parts, lambda outputs: cut.join(outputs, languages.target))


STEPS: tuple[Step, ...] = (icu.branches, *plain.LABEL_STEPS, sentences, plain.lowered)


@functools.lru_cache(maxsize=4096)  # The same few stored pairs are near many queries.
def stored_parts(source: str, target: str, source_lang: str, target_lang: str) -> list[tuple[str, str]]:
    """`stored_sentences` with their capitals, to lower which takes a dictionary."""
    languages, found = Languages(source_lang, target_lang), list[tuple[str, str]]()
    for branch in icu.branch_pairs(source, target):
        pair = plain.plain_pair(*branch, languages)
        sources = split(pair[0], source_lang, lambda _: True).pieces
        targets = split(pair[1], target_lang, lambda _: True).pieces if len(sources) > 1 else []
        whole = [(pair[0].strip(), pair[1].strip())]
        found += zip(sources, targets, strict=True) if len(sources) == len(targets) > 0 else whole
    return found


def stored_sentences(source: str, target: str, source_lang: str, target_lang: str) -> list[tuple[str, str]]:
    """A pair after the same steps. A paragraph stays whole unless both sides have equally many sentences."""
    found = []
    for one, other in stored_parts(source, target, source_lang, target_lang):
        ordinary = plain.sentence_case(one, source_lang)
        found.append((ordinary, other if ordinary == one else plain.sentence_case(other, target_lang)))
    return found
